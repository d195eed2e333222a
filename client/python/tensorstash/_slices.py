"""The two ways to name part of an array: Python's, and TensorFlow's "start,length:-"."""

import operator
import re
from typing import Any, NamedTuple

from tensorstash._errors import InvalidArgument


class Part(NamedTuple):
    """Of one axis."""

    axis: int
    taken: slice
    size: int | None = None
    """If set, the part must lie wholly within the axis."""
    drops_axis: bool = False


def _parse_text(text: str) -> list[Part]:
    parts = []
    for axis, word in enumerate(text.split(":") if text.strip() else ()):
        if word.strip() == "-":
            parts.append(Part(axis, slice(None)))
        elif match := re.fullmatch(r"\s*([0-9]{1,19})\s*,\s*([0-9]{1,19})\s*", word):
            start, length = map(int, match.groups())
            parts.append(Part(axis, slice(start, start + length), length))
        else:
            raise InvalidArgument(f'each axis in {text!r} must be "start,length" or "-", with colons between them')
    return parts


def parse(region: Any) -> list[Part]:
    if isinstance(region, str):
        return _parse_text(region)
    items = tuple(region) if isinstance(region, tuple | list) else (region,)
    parts = []
    offset = 0
    for position, item in enumerate(items):
        if item is Ellipsis and offset == 0:
            offset = -len(items)
        elif isinstance(item, slice):
            if item.step == 0:
                raise InvalidArgument("a slice's step cannot be 0")
            parts.append(Part(position + offset, item))
        elif hasattr(item, "__index__") and not isinstance(item, bool):
            index = operator.index(item)
            parts.append(Part(position + offset, slice(index, index + 1 or None), 1, True))
        else:
            raise TypeError(f"part of an array is named by slices, integers and one ellipsis, not by {item!r}")
    return parts


def finish(array: Any, parts: list[Part], region: object) -> Any:
    """Checks what was read for `parts`, and drops the axes that integers named."""
    index: list[int | slice] = [slice(None)] * array.ndim
    for part in parts:
        if part.size is not None and array.shape[part.axis] != part.size:
            raise IndexError(f"{region!r} is out of bounds on axis {part.axis % array.ndim}")
        if part.drops_axis:
            index[part.axis] = 0
    return array[tuple(index)] if 0 in index else array
