"""Looking elements up by a field's value."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorstash._errors import InvalidArgument, NotFound
from tensorstash._types import field_at

if TYPE_CHECKING:
    from tensorstash._view import View

_ELEMENTS_AT_ONCE = 256


def _comparable(value: Any) -> object:
    """Arrays, tensors and lists compare by their items."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(_comparable, value)) if isinstance(value, list | tuple) else value


class Table:
    """The hashes of one field's values, sorted: 16 bytes for each element."""

    def __init__(self, view: "View", path: str) -> None:
        self._path = path
        self._seen = False
        hashes = np.fromiter(map(hash, self._values(view, range(len(view)))), np.int64, len(view))
        if len(view) > 0 and not self._seen:
            raise NotFound(f"there is no field {path!r}")
        self._order = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def indices_of(self, view: "View", value: object) -> list[int]:
        wanted = _comparable(value)
        start, end = (self._hashes.searchsorted(hash(wanted), side) for side in ("left", "right"))
        candidates = self._order[start:end].tolist()
        return [i for i, found in zip(candidates, self._values(view, candidates), strict=True) if found == wanted]

    def _values(self, view: "View", indices: Sequence[int]) -> Iterator[object]:
        for start in range(0, len(indices), _ELEMENTS_AT_ONCE):
            some = indices[start : start + _ELEMENTS_AT_ONCE]
            column = field_at(view.batch(some, fields=self._path, ragged=self._path), self._path, is_batch=True)
            if column is not None and type(column) is not list:
                raise InvalidArgument(f"{self._path!r} holds several fields; name one of them")
            self._seen |= column is not None
            yield from map(_comparable, column or [None] * len(some))
