"""The options that shape a batch, and padding."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorstash import _core
from tensorstash._errors import InvalidArgument, OutOfRange


@dataclasses.dataclass(frozen=True)
class Pad:
    """How a batch pads one field: with `value`, at the end of each axis, to the largest in the batch.

    `to` fixes the size of `axis`, or as a tuple the sizes from `axis` on; a larger value is an error, and is never cut.
    `lengths` names a new field, beside the padded one, with each row's size on `axis` before padding.
    """

    value: float = 0
    to: int | tuple[int | None, ...] | None = None
    lengths: str | None = None
    axis: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.to, Iterable):
            object.__setattr__(self, "to", tuple(self.to))
        if not isinstance(self.lengths, str | None):
            raise TypeError(f"lengths must name a field, and cannot be {self.lengths!r}")
        if abs(operator.index(self.axis)) >= 2**31:
            raise InvalidArgument(f"no array has an axis {self.axis}")


Paths = str | int | Iterable[str | int]
Pads = Paths | Mapping[Any, Pad | float]


def path_of(path: str | int) -> str:
    """An integer names a position in a tuple or a list, or an integer key."""
    return str(path) if isinstance(path, int) else path


def _paths(paths: Paths) -> tuple[str, ...]:
    return (path_of(paths),) if isinstance(paths, str | int) else tuple(map(path_of, paths))


def _pads(pads: Pads) -> tuple[tuple[str, Pad], ...]:
    if isinstance(pads, Mapping):
        return tuple((path_of(path), pad if isinstance(pad, Pad) else Pad(pad)) for path, pad in pads.items())
    return tuple((path, Pad()) for path in _paths(pads))


class BatchOptions(NamedTuple):
    """The first arguments of `_core.Batcher`."""

    fields: tuple[str, ...] | None
    ragged: tuple[str, ...]
    pad: tuple[tuple[str, Pad], ...]
    open_layout: bool
    as_torch: bool

    @classmethod
    def of(cls, fields: Paths | None, ragged: Paths, pad: Pads, open_layout: bool, as_torch: bool) -> "BatchOptions":
        return cls(None if fields is None else _paths(fields), _paths(ragged), _pads(pad), open_layout, bool(as_torch))


def pad(array: Any, paddings: Any, value: float = 0) -> Any:
    """A copy of an array or a CPU tensor with `value` around it. `paddings` has a [before, after] for each axis.

    As in NumPy, one pair or one number serves all axes. Sizes are checked before anything is allocated.
    """
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    rank = len(array.shape)
    table = np.array(paddings.tolist() if hasattr(paddings, "tolist") else paddings, object)
    if table.shape != (rank, 2):
        if table.shape not in ((), (2,)) and (rank > 0 or table.size > 0):
            raise InvalidArgument(f"an array of {rank} axes takes {rank} pairs [before, after], not {paddings!r}")
        table = np.broadcast_to(table if table.size else 0, (rank, 2))
    pairs = [(operator.index(before), operator.index(after)) for before, after in table.tolist()]
    for pair in pairs:
        if min(pair) < 0:
            raise InvalidArgument(f"the padding {list(pair)} is negative")
    if any(max(pair) >= 2**63 for pair in pairs):
        raise OutOfRange(f"the paddings {pairs} overflow 64 bits")
    return _core.pad(array, pairs, value)
