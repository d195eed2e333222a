"""Building a dataset from a function of many inputs."""

import collections
import contextlib
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from tensorstash import _build_pool, _checks, _core, _hosts, _keys
from tensorstash._build_work import Function, Piece, pieces_of
from tensorstash._checks import Check
from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._errors import Error, InvalidArgument, Unavailable
from tensorstash._progress_bar import ProgressBar

_CHECKPOINT_SECONDS = 0.5
_RESTARTS_MAX = 3

_calls: collections.Counter[str] = collections.Counter()


def build(
    connection: Connection,
    name: str,
    function: Function,
    given_inputs: Iterable[Any],
    workers: int | None,
    version: str | None,
    mode: str,
    settings: tuple[str, bool, str | None],
    progress: bool,
    checks: list[Check] | None,
    given_part: tuple[int, int] | None,
) -> Dataset:
    """`settings` are the writer's codec, filters and metadata."""
    if not callable(function):
        raise TypeError(f"build takes a function, not {type(function).__name__}")
    if mode not in ("create", "replace"):
        raise InvalidArgument(f'a build\'s mode must be "create" or "replace", not {mode!r}')
    workers = len(os.sched_getaffinity(0)) if workers is None else _core.count(workers, "workers")
    previous = _keys.info_if_any(connection, name)
    inputs = _as_sequence(given_inputs)
    key = _key_of(connection, function, inputs, version).with_part("metadata", settings[2])

    part = _hosts.part(given_part)
    if part is not None and connection.status()["remote"] is None:
        if given_part is not None:
            raise InvalidArgument("a build in parts needs a remote to join them in; give serve() a remote=")
        part = None
    encoded_checks = None if checks is None else _checks.encode(checks)
    if encoded_checks:
        key = key.with_part("checks", encoded_checks)

    def open_writer(mode: str) -> _core.Writer:
        return _core.Writer(
            connection,
            name,
            mode,
            *settings,
            None,
            build_key=key.text,
            origin=key.origin,
            checks=encoded_checks,
            part=part,
        )

    share = range(len(inputs))
    if part is not None:
        share = range(len(inputs) * part.number // part.of, len(inputs) * (part.number + 1) // part.of)

    def fill(writer: _core.Writer) -> None:
        nonlocal previous
        done = max(writer._opened()["checkpoint"], share.start)
        if previous and previous["origin"] not in (b"", key.origin.encode()) and done == share.start:
            _keys.log.warning("%r is built afresh: %s", name, key.change_from(previous))
        previous = None
        with ProgressBar(name, done, share.stop, progress) as bar:
            _fill(writer, _pieces(function, _First(inputs, share.stop), done, workers), bar)

    # The ranks on one host make one call each, and only the first builds, even with mode="replace".
    _calls[name] += 1
    task = _keys.digest(_hosts.job(), _calls[name], key.text, part) if "WORLD_SIZE" in os.environ or part else ""
    with _keys.turn(connection, f"build {_keys.digest(name)}", task, _core.process_age_ms() if task else 0) as first:
        _run(open_writer, mode if first else "create", fill)
        if part is None:
            return Dataset(connection, name)
    with _keys.turn(connection, f"await {_keys.digest(name)}"):
        connection.await_parts(name, key.text, part, progress)
    return Dataset(connection, name)


def _run(open_writer: Callable[[str], _core.Writer], mode: str, fill: Callable[[_core.Writer], None]) -> None:
    for restarts_left in range(_RESTARTS_MAX, -1, -1):
        writer = open_writer(mode)
        try:
            return None if writer._opened()["sealed"] else fill(writer)
        except Unavailable:
            if writer._is_open() or not restarts_left:
                raise
        finally:
            writer.abandon()
        # The daemon went away.
        mode = "create"
    return None


class _First(Sequence[Any]):
    """The inputs before `count`."""

    def __init__(self, inputs: Sequence[Any], count: int) -> None:
        self._inputs = inputs
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._inputs[index]


def _as_sequence(inputs: Any) -> Sequence[Any]:
    if isinstance(inputs, str | bytes | os.PathLike):
        raise TypeError(f"inputs must be an iterable of inputs, not the name {inputs!r}")
    # A mapping or a table is indexed by other things than it iterates over.
    by_position = hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__") and not hasattr(inputs, "keys")
    streams = any(kind.__name__ == "IterableDataset" for kind in type(inputs).__mro__)
    return inputs if by_position and not streams else list(inputs)


def _key_of(connection: Connection, function: Function, inputs: Sequence[Any], version: str | None) -> _keys.Key:
    """`version` stands in for the function, and for the inputs only if they have no fingerprint."""
    if version is None:
        return _keys.of_things(connection, function, inputs)
    key = _keys.of_version(version).with_part("length", len(inputs))
    try:
        return key.with_part("inputs", _keys.of_things(connection, inputs).text)
    except InvalidArgument:
        return key


def _pieces(function: Function, inputs: Sequence[Any], first: int, workers: int) -> Generator[Piece | None, None, None]:
    if workers == 0:
        yield from pieces_of(function, inputs, range(first, len(inputs)))
    else:
        yield from _build_pool.pieces(function, inputs, first, workers)


def _fill(writer: _core.Writer, pieces: Generator[Piece | None, None, None], bar: ProgressBar) -> None:
    """Checkpoints lie between inputs, so no input's elements ever come from two runs."""
    unsaved: int | None = None
    due = time.monotonic() + _CHECKPOINT_SECONDS
    try:
        with contextlib.closing(pieces):
            for piece in pieces:
                if piece is not None:
                    if piece.done is None and unsaved is not None:
                        writer._checkpoint(unsaved)
                    unsaved = None
                    writer._append_flat(piece.flat)
                    unsaved = piece.done
                if unsaved is not None:
                    bar.show(unsaved)
                    if time.monotonic() >= due:
                        writer._checkpoint(unsaved)
                        unsaved, due = None, time.monotonic() + _CHECKPOINT_SECONDS
    except BaseException:
        if unsaved is not None:
            with contextlib.suppress(Error):
                writer._checkpoint(unsaved)
        raise
    writer.close()
