"""Views that are made from other views. Over sealed datasets, the C++ library reads all but the mapped ones."""

import collections
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np
import xxhash

from tensorstash import _core, _randomness
from tensorstash._errors import DataLoss, InvalidArgument
from tensorstash._passes import Passes
from tensorstash._view import Pick, View

_DOCUMENTS_AT_ONCE = 64


def _digest(numbers: np.ndarray[Any, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(numbers.astype("<i8", copy=False).data)


class Derived(View):
    def __init__(self, *sources: View) -> None:
        """A subclass calls this once it has its length."""
        self._sources = sources
        self._open_layout = any(source._open_layout for source in sources)
        self._holds_mix |= any(source._holds_mix for source in sources)
        self._rotates |= any(source._rotates for source in sources)
        self._passes = Passes(self._holds_mix, len(self) if self._rotates else 0)

    def _settings(self) -> tuple[object, ...]:
        """With the sources, what decides the elements and their order."""
        raise NotImplementedError

    def _derive_native(self, sources: list[_core.View]) -> _core.View | None:
        raise NotImplementedError

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """Only torch's DataLoader and its like call this, so a pass over it is an epoch."""
        positions, chosen = self._positions(indices), self._chosen_epoch()
        return self._elements(positions, self._passes.count(positions) if chosen is None else chosen)

    def set_epoch(self, epoch: int) -> None:
        self._passes.choose(_core.count(epoch, "the epoch"))

    def _chosen_epoch(self) -> int | None:
        """`mixed.set_epoch` reaches `mixed.map(fn)` too."""
        own = self._passes.chosen
        return self._sources[0]._chosen_epoch() if own is None and len(self._sources) == 1 else own

    def _elements(self, indices: Iterable[SupportsIndex], epoch: int) -> list[Any]:
        positions = self._positions(indices)
        if (native := self._native()) is not None:
            try:
                return native.elements(positions, epoch)
            except DataLoss:
                if not self._open_layout:
                    raise
        return self._read_at(positions, epoch, self._fresh_seed())

    def _native(self) -> _core.View | None:
        return self._derive("native", (source._native() for source in self._sources))

    def _stored(self) -> _core.View | None:
        return self._native() or self._derive("stored", (source._stored() for source in self._sources))

    def _derive(self, purpose: str, natives: Iterable[_core.View | None]) -> _core.View | None:
        sources = []
        for native in natives:
            if native is None:
                return None
            sources.append(native)
        made: tuple[list[_core.View], _core.View | None] | None = self._memo.get(purpose)
        if made is None or made[0] != sources:
            made = self._memo[purpose] = sources, self._derive_native(sources)
        return made[1]

    def _leaves(self) -> list[View]:
        return [leaf for source in self._sources for leaf in source._leaves()]

    def _identity(self) -> str:
        parts = type(self).__name__, self._settings(), [source._identity() for source in self._sources]
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())

    def __tensorstash_key__(self) -> object:
        return self._settings(), self._sources, self._epoch

    def __repr__(self) -> str:
        sources = ", ".join(map(repr, self._sources))
        return f"<tensorstash.View: {len(self):,} elements, {type(self).__name__.lower()} from {sources}>"


class Selected(Derived):
    def __init__(self, source: View, indices: range | np.ndarray[Any, Any]) -> None:
        if isinstance(indices, range) and len(indices) <= 1:
            indices = np.array(indices[:1], np.int64) if indices else range(0)
        self._indices = indices
        super().__init__(source)

    def __len__(self) -> int:
        return len(self._indices)

    def _settings(self) -> tuple[object, ...]:
        if isinstance(self._indices, range):
            return self._indices.start, len(self), self._indices.step
        if "digest" not in self._memo:
            self._memo["digest"] = _digest(self._indices)
        return (self._memo["digest"],)

    def _derive_native(self, sources: list[_core.View]) -> _core.View:
        if isinstance(self._indices, range):
            return sources[0].slice(self._indices.start, len(self), self._indices.step)
        return sources[0].select(self._indices)

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        return self._sources[0]._read([Pick(int(self._indices[i]), epoch, seed) for i, epoch, seed in picks])


class Mapped(Derived):
    def __init__(self, source: View, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(f"map takes a function, not {type(function).__name__}")
        super().__init__(source)
        self._open_layout = True
        self._function = function

    def __len__(self) -> int:
        return len(self._sources[0])

    def _reaches(self, index: int) -> bool:
        return self._sources[0]._reaches(index)

    def _identity(self) -> str:
        """A run may go on with its augmentation changed."""
        return self._sources[0]._identity()

    def _settings(self) -> tuple[object, ...]:
        return (self._function,)

    def _native(self) -> None:
        return None

    def _stored(self) -> _core.View | None:
        return self._sources[0]._stored()

    def _unrolled(self) -> View:
        source = self._sources[0]._unrolled()
        return self if source is self._sources[0] else Mapped(source, self._function)

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        elements = self._sources[0]._read([Pick(i, epoch, _randomness.derive(seed)) for i, epoch, seed in picks])
        return _randomness.call_each(self._function, elements, [pick.seed for pick in picks])


class Packed(Derived):
    def __init__(
        self, source: View, field: str, length: int, separator: float | None, boundaries: str, positions: str
    ) -> None:
        if _core.count(length, "length") == 0:
            raise InvalidArgument("the length of a packed row must be at least 1")
        separator = getattr(separator, "item", lambda: separator)()
        self._options = field, operator.index(length), separator, boundaries, positions
        self._sources = (source,)
        self._prepare(self._measure(field))
        super().__init__(source)

    def _prepare(self, documents: _core.Documents) -> None:
        self._packing = _core.Packing(documents, *self._options)
        self._lengths_digest = _digest(documents.lengths())

    def _measure(self, field: str) -> _core.Documents:
        source = self._sources[0]
        if (native := source._native()) is not None:
            try:
                return native.documents(field)
            except DataLoss:
                if not source._open_layout:
                    raise
        documents = _core.Documents()
        everything = range(len(source))
        for start in everything[::_DOCUMENTS_AT_ONCE]:
            documents.add(self._read_documents(everything[start : start + _DOCUMENTS_AT_ONCE]), field)
        return documents

    def _read_documents(self, positions: Iterable[int]) -> list[Any]:
        """Always in the same epoch and with the same draws, so that their lengths hold."""
        return self._sources[0]._read_at(positions, 0, 0)

    def __len__(self) -> int:
        return len(self._packing)

    def _settings(self) -> tuple[object, ...]:
        return *self._options, self._lengths_digest

    def _derive_native(self, sources: list[_core.View]) -> _core.View | None:
        return None if sources[0].holds_packed_rows() else sources[0].packed(self._packing)

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        positions = [pick.position for pick in picks]
        if not self._open_layout and (native := self._native()) is not None:
            return native.elements(positions, 0)
        return self._packing.rows(positions, self._read_documents)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packing": self._packing.documents()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare(state["_packing"])


def _read_drawn(
    draws: _core.Mixture | _core.UnrolledMixture, sources: Sequence[View], picks: Sequence[Pick]
) -> list[Any]:
    by_source: dict[int, dict[int, Pick]] = collections.defaultdict(dict)
    for row, (position, epoch, seed) in enumerate(picks):
        source, index, cycle = draws.draw(position, epoch)
        by_source[source][row] = Pick(index, cycle, seed)
    elements: dict[int, Any] = {}
    for source, own in by_source.items():
        elements.update(zip(own, sources[source]._read(list(own.values())), strict=True))
    return [elements[row] for row in range(len(picks))]


class Mixed(Derived):
    _holds_mix = True

    def __init__(self, sources: Sequence[View], weights: list[float], length: int | None, seed: int) -> None:
        lengths = [len(source) for source in sources]
        self._options = lengths, weights, length, seed
        self._mixture = _core.Mixture(*self._options)
        self._rotates = any(count and count % size for count, size in zip(self._mixture.counts(), lengths, strict=True))
        super().__init__(*sources)

    def __len__(self) -> int:
        return len(self._mixture)

    def _settings(self) -> tuple[object, ...]:
        return self._mixture.counts(), self._options[-1]

    def _derive_native(self, sources: list[_core.View]) -> _core.View:
        return _core.View.mix(sources, self._mixture)

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        return _read_drawn(self._mixture, self._sources, picks)

    def _unrolled(self) -> View:
        return Unrolled(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_mixture": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._mixture = _core.Mixture(*self._options)


class Unrolled(View):
    """All that an epoch of a mix could draw. Only a loader reads it."""

    def __init__(self, mixed: Mixed) -> None:
        self._options = mixed._options
        self._sources = [source._unrolled() for source in mixed._sources]

    def _draws(self) -> _core.UnrolledMixture:
        if "draws" not in self._memo:
            self._memo["draws"] = _core.Mixture(*self._options).unrolled([len(source) for source in self._sources])
        draws: _core.UnrolledMixture = self._memo["draws"]
        return draws

    def __len__(self) -> int:
        return len(self._draws())

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        return _read_drawn(self._draws(), self._sources, picks)


def mix(
    sources: Iterable[View], weights: Iterable[float] | None = None, length: int | None = None, seed: int = 0
) -> View:
    """A view whose every epoch has `length` elements, taken from the sources in exactly the proportions of `weights`.

    By default the weights are the sources' lengths, and `length` is their sum. No element of a source comes again
    before all the others have come, in this epoch or in later ones. `seed` fixes that order.
    """
    if isinstance(sources, View):
        raise TypeError("mix takes a list of datasets or views")
    sources = list(sources)
    for source in sources:
        if not isinstance(source, View):
            raise TypeError(f"mix takes tensorstash's datasets and views, not {type(source).__name__}")
    shares = [] if weights is None else [float(weight) for weight in weights]
    if weights is not None and len(shares) != len(sources):
        raise InvalidArgument(f"there are {len(shares)} weights for {len(sources)} sources")
    return Mixed(sources, shares, length, operator.index(seed) % 2**64)
