"""Reading through a cache."""

import contextlib
from collections.abc import Iterable
from typing import Any, SupportsIndex

from tensorstash import _core, _keys, _metadata, _slices
from tensorstash._batching import path_of
from tensorstash._dataset import Dataset
from tensorstash._errors import DataLoss, InvalidArgument, NotFound, Unavailable
from tensorstash._shelf import Shelf
from tensorstash._sources import Indexed, Stream
from tensorstash._types import field_at
from tensorstash._view import View
from tensorstash._waiting import Pauses

_CLAIMED_AT_ONCE = 2048


class Cache(View):
    """A source's elements, each computed once among all who use the daemon; from `Stash.cache`.

    A map-style dataset: thread-safe, fork-safe, and picklable if its source is.
    """

    def __init__(self, shelf: Shelf, source: Indexed | Stream, length: int) -> None:
        self._shelf = shelf
        self._source = source
        self._length = length
        self._version = shelf.version
        self._damage_noted: set[bool] = set()
        """Whether it was sealed, at each time that damage was logged."""

    @property
    def name(self) -> str:
        return self._shelf.place.name

    @property
    def key(self) -> str:
        return self._shelf.place.key.text

    def info(self) -> dict[str, Any]:
        """As `Dataset.info`. Until the cache is sealed, "length" counts the elements that are stored so far."""
        connection = self._shelf.place.connection
        if not self._version:
            raise NotFound(f"cache {self.name!r} could not be stored")
        counted = connection.version_progress(self._version, [])[0]["length"]
        info = _core.Dataset(connection, self._version, True).info()
        return _metadata.decoded_in(info if info["sealed"] else info | {"length": counted})

    def __len__(self) -> int:
        return self._length

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        positions = self._positions(indices)
        if self._shelf.is_sealed:
            return self._read_stored(positions)
        distinct = list(dict.fromkeys(positions))
        found: dict[int, Any] = {}
        for start in range(0, len(distinct), _CLAIMED_AT_ONCE):
            self._gather(distinct[start : start + _CLAIMED_AT_ONCE], found)
        given: dict[int, Any] = {}
        return [_core.Copy(given[i]).take() if i in given else given.setdefault(i, found[i]) for i in positions]

    def slice(self, index: SupportsIndex, field: str | int, region: object) -> Any:
        """As `Dataset.slice`. Until the cache is sealed, the whole element is read or computed."""
        if (dataset := self._sealed()) is not None:
            with contextlib.suppress(DataLoss):
                return dataset.slice(index, field, region)
        parts = _slices.parse(region)
        array = field_at(self[index], path_of(field), is_batch=False)
        if array is None:
            raise NotFound(f"element {index} has no field {path_of(field)!r}")
        if not hasattr(array, "ndim") or array.ndim < len(parts):
            raise InvalidArgument(f"field {path_of(field)!r} of element {index} is not an array with {len(parts)} axes")
        taken = [slice(None)] * array.ndim
        for part in parts:
            taken[part.axis] = part.taken
        return _slices.finish(array[tuple(taken)], parts, region)

    def _gather(self, wanted: list[int], found: dict[int, Any]) -> None:
        """It holds no claim while it waits, so workers cannot wait for one another."""
        pauses = Pauses()
        with self._shelf.filler() as filler:
            while wanted:
                mine, awaited = filler.claim(wanted)
                for index in sorted(mine) if isinstance(self._source, Stream) else mine:
                    copy = self._source.compute(index)
                    filler.put(index, copy)
                    found[index] = copy.take()
                if mine:
                    filler.push()
                absent = {*mine, *awaited}
                if stored := [index for index in wanted if index not in absent]:
                    found.update(zip(stored, self._read_stored(stored), strict=True))
                if awaited and not mine:
                    pauses.sleep()
                wanted = awaited

    def _read_stored(self, positions: list[int]) -> list[Any]:
        if (dataset := self._shelf.dataset()) is not None:
            try:
                return dataset.__getitems__(positions)
            except DataLoss as error:
                if len(positions) > 1:
                    half = len(positions) // 2
                    return self._read_stored(positions[:half]) + self._read_stored(positions[half:])
                self._note_damage(error)
            except (NotFound, Unavailable) as error:
                self._shelf.lose(error)
        return [self._source.compute(index).take() for index in positions]

    def _note_damage(self, error: DataLoss) -> None:
        """An unfinished cache is left to be finished, since those who fill it would lose all of it."""
        sealed = self._shelf.is_sealed
        if sealed in self._damage_noted:
            return
        self._damage_noted.add(sealed)
        remedy = ", and the cache is filled afresh when it is next opened" if sealed and self._shelf.discard() else ""
        _keys.log.warning("%s; it is computed at each read%s", error, remedy)

    def _sealed(self) -> Dataset | None:
        self._shelf.stored([])
        return self._shelf.dataset() if self._shelf.is_sealed else None

    def _identity(self) -> str:
        """A run may go on from a cache that was filled again, or on another host."""
        return f"cache {_keys.digest(self.name, self.key)}"

    def __tensorstash_key__(self) -> object:
        """What was computed from a stale fill is stale too."""
        return self._identity(), self._version

    def __repr__(self) -> str:
        return f"<tensorstash.Cache {self.name!r}: {len(self):,} elements, key {self.key[:8]}>"
