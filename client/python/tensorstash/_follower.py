"""Reading a dataset while it is being written."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._errors import Incomplete
from tensorstash._view import View, elements_ahead
from tensorstash._waiting import Pauses

_ASKED_AT_ONCE = 65_536


class Follower(View):
    """One version that may still be filling; from `Stash.dataset(name, follow=True)`.

    Reads wait until their elements are durable, and iteration ends when the version is sealed. They raise Incomplete
    if the writer has gone, and NotFound if the version was deleted or started again.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._info, self._writing, _ = connection.progress(name)
        self._snapshot = Dataset(connection, self._info["version"], by_version=True)
        self._is_sealed = bool(self._info["sealed"])

    @property
    def name(self) -> str:
        return self._snapshot.name

    @property
    def version(self) -> str:
        return self._snapshot.version

    @property
    def metadata(self) -> Any:
        return self._snapshot.metadata

    def info(self) -> dict[str, Any]:
        """As `Dataset.info`, of what is durable by now."""
        self._refresh()
        info = Dataset(self._connection, self.version, by_version=True).info()
        return info if info["sealed"] else info | {"length": self._info["length"]}

    def __len__(self) -> int:
        """The writer's `length`, or else the elements that are durable by now."""
        if self._appends:
            self._refresh()
        return len(self._snapshot)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        positions = self._positions(indices)
        return self._snapshot.__getitems__(positions)

    @property
    def _appends(self) -> bool:
        return not self._is_sealed and self._info["expected_length"] is None

    def _positions(self, indices: Iterable[SupportsIndex]) -> list[int]:
        """Also waits for the elements."""
        if self._appends:
            indices = list(indices)
            if indices:
                self._reaches(max(map(operator.index, indices)))
            return self._snapshot._positions(indices)
        positions = self._snapshot._positions(indices)
        for start in range(0, 0 if self._is_sealed else len(positions), _ASKED_AT_ONCE):
            self._wait_for(positions[start : start + _ASKED_AT_ONCE])
        return positions

    def _reaches(self, index: int) -> bool:
        pauses = Pauses()
        while self._appends and not 0 <= index < len(self._snapshot):
            self._refresh()
            if index < len(self._snapshot) or self._is_sealed:
                break
            self._check_writing()
            pauses.sleep()
        return index < len(self._snapshot)

    def _wait_for(self, positions: Sequence[int]) -> None:
        pauses = Pauses()
        while positions := [i for i, stored in zip(positions, self._refresh(positions), strict=True) if not stored]:
            self._check_writing()
            pauses.sleep()

    def _iterate(self, epoch: int) -> Iterator[Any]:
        start = 0
        while self._reaches(start):
            step = elements_ahead(self._info["raw_bytes"] // max(self._info["length"], 1))
            indices = range(len(self._snapshot))[start : start + step]
            if not self._appends:
                self._wait_for(indices[:1])
                indices = indices[: max(1, [*self._refresh(indices), False].index(False))]
            yield from self._snapshot.__getitems__(indices)
            start += len(indices)

    def _refresh(self, positions: Sequence[int] = ()) -> list[bool]:
        """Says which of the elements are stored."""
        if self._is_sealed:
            return [True] * len(positions)
        info, writing, stored = self._connection.version_progress(self.version, positions)
        if info["sealed"] or (self._appends and info["length"] > len(self._snapshot)):
            self._snapshot = Dataset(self._connection, info["version"], by_version=True)
        # In this order, so that another thread never takes the seal for the writer's death.
        if info["sealed"]:
            self._info, self._is_sealed = info, True
            return [True] * len(positions)
        self._info, self._writing = info, writing
        return stored

    def _check_writing(self) -> None:
        if not self._writing:
            raise Incomplete(
                f"the writer of {self.name!r} has gone, after {self._info['length']} elements and before sealing it; "
                'a writer with mode="resume" can finish it'
            )

    def _sealed(self) -> Dataset | None:
        self._refresh()
        return self._snapshot if self._is_sealed else None

    def _identity(self) -> str:
        return self.version

    def __repr__(self) -> str:
        return f"<tensorstash.Follower of {self.name!r}, {'sealed' if self._is_sealed else 'filling'}>"
