"""Building a dataset from a function of many inputs."""

import collections
import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Generator, Iterable, Sequence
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
_HINT_SECONDS = 120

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
    inputs = _as_sequence(given_inputs)
    if len(inputs) == 0 and mode == "create" and (_keys.info_if_any(connection, name) or {}).get("length"):
        raise InvalidArgument(
            f"there are no inputs to build {name!r} from, which would leave it empty; check the folder or pattern that "
            'gave them, or build with mode="replace"'
        )
    part = _own_part(connection, given_part)
    encoded_checks = None if checks is None else _checks.encode(checks)
    key = _key_of(connection, function, inputs, version).with_part("metadata", settings[2])
    if encoded_checks:
        key = key.with_part("checks", encoded_checks)
    job = _Build(connection, name, function, inputs, workers, key, settings, encoded_checks, part, progress)

    # The ranks on one host make one call each, and only the first builds, even with mode="replace".
    _calls[name] += 1
    task = _keys.digest(_hosts.job(), _calls[name], key.text, part) if "WORLD_SIZE" in os.environ or part else ""
    with _keys.turn(connection, f"build {_keys.digest(name)}", task, _core.process_age_ms() if task else 0) as first:
        if part is None:
            job.run(mode if first else "create")
            return Dataset(connection, name)
        if first:
            job.run(mode)
    # In a turn of its own, so that this host can make another part meanwhile.
    with _keys.turn(connection, f"await {_keys.digest(name)}"):
        job.await_parts(part)
    return Dataset(connection, name)


def _own_part(connection: Connection, given: tuple[int, int] | None) -> _hosts.Part | None:
    if connection.status()["remote"] is not None:
        return _hosts.part(given)
    if given is not None and _hosts.part(given) is not None:
        raise InvalidArgument("a build in parts needs a remote to join them in; give serve() a remote=")
    return None


@dataclasses.dataclass
class _Build:
    """What this host does of a build."""

    connection: Connection
    name: str
    function: Function
    inputs: Sequence[Any]
    workers: int
    key: _keys.Key
    settings: tuple[str, bool, str | None]
    checks: list[_checks.Encoded] | None
    part: _hosts.Part | None
    progress: bool

    def run(self, mode: str) -> None:
        previous = _keys.info_if_any(self.connection, self.name)
        for restarts_left in range(_RESTARTS_MAX, -1, -1):
            writer = self._open_writer(mode)
            try:
                if not writer._opened()["sealed"]:
                    self._fill(writer, previous)
                return
            except Unavailable:
                if writer._is_open() or not restarts_left:
                    raise
            finally:
                writer.abandon()
            # The daemon went away.
            mode, previous = "resume", None

    def await_parts(self, part: _hosts.Part) -> None:
        hint = (
            "%r waits for other hosts' parts; each of the %d hosts must call build, or give part=(0, 1) to build alone"
        )
        timer = threading.Timer(_HINT_SECONDS, _keys.log.warning, (hint, self.name, part.of))
        timer.start()
        try:
            self.connection.await_parts(self.name, self.key.text, part, self.progress)
        finally:
            timer.cancel()
            timer.join()

    def _open_writer(self, mode: str) -> _core.Writer:
        return _core.Writer(
            self.connection,
            self.name,
            mode,
            *self.settings,
            None,
            build_key=self.key.text,
            origin=self.key.origin,
            checks=self.checks,
            part=self.part,
        )

    def _fill(self, writer: _core.Writer, previous: dict[str, Any] | None) -> None:
        number, count = (0, 1) if self.part is None else self.part[:2]
        start, end = (len(self.inputs) * boundary // count for boundary in (number, number + 1))
        done = max(writer._opened()["checkpoint"], start)
        if previous and previous["origin"] not in (b"", self.key.origin.encode()) and done == start:
            _keys.log.warning("%r is built afresh: %s", self.name, self.key.change_from(previous))
        len(writer)  # A resumed writer must have been asked for it.
        with ProgressBar(self.name, done, end, self.progress) as bar:
            _append(writer, _pieces(self.function, _First(self.inputs, end), done, self.workers), bar)
            if self.part is not None:
                # A part is not sealed, and is opened again if its upload fails.
                writer._checkpoint(end)
            writer.close()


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


def _append(writer: _core.Writer, pieces: Generator[Piece | None, None, None], bar: ProgressBar) -> None:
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
