"""Building a dataset from a function of many inputs."""

import contextlib
import os
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from tensorstash import _build_pool, _core, _keys
from tensorstash._build_work import Function, Piece, pieces_of
from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._errors import Error, InvalidArgument, Unavailable
from tensorstash._progress_bar import ProgressBar

_CHECKPOINT_SECONDS = 0.5
_RESTARTS_MAX = 3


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

    restarts = 0
    while True:
        with _keys.turn(connection, f"build {_keys.digest(name)}"):
            writer = _core.Writer(connection, name, mode, *settings, None, build_key=key.text, origin=key.origin)
            opened = writer._opened()
            try:
                if not opened["sealed"]:
                    if previous and previous["origin"] not in (b"", key.origin.encode()) and not opened["checkpoint"]:
                        _keys.log.warning("%r is built afresh: %s", name, key.change_from(previous))
                    with ProgressBar(name, opened["checkpoint"], len(inputs), progress) as bar:
                        _fill(writer, _pieces(function, inputs, opened["checkpoint"], workers), bar)
                return Dataset(connection, name)
            except Unavailable:
                if writer._is_open() or restarts == _RESTARTS_MAX:
                    raise
            finally:
                writer.abandon()
        # The daemon went away.
        restarts, mode, previous = restarts + 1, "create", None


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
