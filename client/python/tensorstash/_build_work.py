"""Turning a run of a build's inputs into pieces of flattened elements."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorstash import _core

Function = Callable[[Any], Iterable[object]]

_PIECE_BYTES = 256 << 10
_PIECE_SECONDS = 0.05
_INPUT_HELD_BYTES = 4 << 20


class Piece(NamedTuple):
    flat: bytes
    done: int | None
    """How many of all the inputs are complete with it. None if it ends in the middle of one."""


def pieces_of(function: Function, inputs: Sequence[Any], positions: range) -> Iterator[Piece]:
    """Before an exception, it gives all the inputs that were complete."""
    complete: list[bytes] = []
    complete_bytes = 0
    due = time.monotonic() + _PIECE_SECONDS
    for position in positions:
        current: list[bytes] = []
        current_bytes = 0
        try:
            for element in _elements_in(function(inputs[position])):
                current.append(_core.flatten(element))
                current_bytes += len(current[-1])
                if current_bytes >= _INPUT_HELD_BYTES:
                    if complete:
                        yield Piece(b"".join(complete), position)
                    yield Piece(b"".join(current), None)
                    complete, complete_bytes, current, current_bytes, due = [], 0, [], 0, 0
        except Exception:
            if complete:
                yield Piece(b"".join(complete), position)
            raise
        complete += current
        complete_bytes += current_bytes
        if complete_bytes >= _PIECE_BYTES or position == positions[-1] or time.monotonic() >= due:
            yield Piece(b"".join(complete), position + 1)
            complete, complete_bytes, due = [], 0, time.monotonic() + _PIECE_SECONDS


def _elements_in(result: Any) -> Iterable[object]:
    """Refuses what is surely one element, whose keys or rows would be stored in its place."""
    is_element = isinstance(result, Mapping | str | bytes | tuple) or hasattr(result, "shape")
    if is_element or not isinstance(result, Iterable):
        raise TypeError(
            f"a build's function must yield its elements or return a list of them, not a {type(result).__name__}"
        )
    return result
