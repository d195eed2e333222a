"""Sparse checks, which a writer runs on its elements. Fields are named by their paths, such as "user/ids"."""

import dataclasses
import numbers
from collections.abc import Iterable

from tensorstash import _core
from tensorstash._errors import InvalidArgument


@dataclasses.dataclass(frozen=True)
class SparseLengthsSum:
    """Indices lie in [0, table_height), no length is negative, and the lengths add up to the number of indices.

    Weights, if named, are as many as the indices.
    """

    indices: str | int
    lengths: str | int
    weights: str | int | None = None
    table_height: int = dataclasses.field(kw_only=True)


@dataclasses.dataclass(frozen=True)
class EmbeddingBag:
    """Indices lie in [0, table_height), and offsets start at 0, never fall, and end at the number of indices.

    Without `include_last_offset` they may end before it. Offsets that are all 0 pass. Weights, if named, are as many
    as the indices.
    """

    indices: str | int
    offsets: str | int
    weights: str | int | None = None
    table_height: int = dataclasses.field(kw_only=True)
    include_last_offset: bool = dataclasses.field(default=True, kw_only=True)


Check = SparseLengthsSum | EmbeddingBag
Encoded = tuple[int, str, str, str | None, int, bool]


def encode(checks: Iterable[Check]) -> list[Encoded]:
    return [_encode_one(check) for check in (checks if isinstance(checks, Iterable) else [checks])]


def _encode_one(check: object) -> Encoded:
    if isinstance(check, SparseLengthsSum):
        kind, bags, include_last_offset = 0, check.lengths, True
    elif isinstance(check, EmbeddingBag):
        kind, bags, include_last_offset = 1, check.offsets, bool(check.include_last_offset)
    else:
        raise TypeError(f"a check must be a ts.SparseLengthsSum or a ts.EmbeddingBag, not {type(check).__name__}")
    weights = None if check.weights is None else _path(check.weights)
    height = _core.count(check.table_height, "table_height")
    return kind, _path(check.indices), _path(bags), weights, height, include_last_offset


def _path(field: object) -> str:
    if not isinstance(field, str | int):
        raise TypeError(f"a check takes the names of fields, not {type(field).__name__}")
    return str(field)


def whole_percent(percent: int) -> int:
    if not isinstance(percent, numbers.Real):
        raise TypeError(f"check_percent must be a number, not {type(percent).__name__}")
    if isinstance(percent, bool) or percent not in range(101):
        raise InvalidArgument(f"check_percent must be a whole number from 0 to 100, not {percent}")
    return int(percent)
