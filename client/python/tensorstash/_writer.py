"""Writing a dataset."""

from collections.abc import Iterable

from tensorstash import _checks, _core


class Writer(_core.Writer):
    """Streams elements to the daemon; from `Stash.writer`. Threads may share it, but processes may not."""

    def __init__(
        self,
        stash: _core.Stash,
        name: str,
        mode: str,
        codec: str,
        filters: bool,
        metadata: str | None,
        length: int | None,
        checks: Iterable[_checks.Check] | None = None,
        check_percent: int | None = None,
        part: tuple[int, int, str] | None = None,
    ) -> None:
        encoded = None if checks is None else _checks.encode(checks)
        percent = None if check_percent is None else _checks.whole_percent(check_percent)
        super().__init__(
            stash, name, mode, codec, filters, metadata, length, checks=encoded, check_percent=percent, part=part
        )
        self.name = name
        self.mode = mode

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *exception: object) -> None:
        if exception_type is None:
            self.close()
        else:
            self.abandon()

    # Neither of these two may take the length: a resumed writer counts that as the program knowing where to go on.
    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<tensorstash.Writer {self.name!r}, mode={self.mode!r}>"
