"""What every sequence of elements can do: datasets, caches, and the views that are made from them."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex

from tensorstash import _core, _find, _randomness, _tensorflow
from tensorstash._batching import BatchOptions, Pads, Paths, path_of
from tensorstash._errors import DataLoss
from tensorstash._loader import Loader

if TYPE_CHECKING:
    from tensorstash._dataset import Dataset

_READ_AHEAD_BYTES = 16 << 20
_READ_AHEAD_ELEMENTS = 64
_EXPORTED_AT_ONCE = 8
_BATCHERS_KEPT = 16
_NONE = ()


def elements_ahead(element_bytes: int) -> int:
    """How many elements of this size an iteration reads at once."""
    return max(1, min(_READ_AHEAD_BYTES // max(element_bytes, 1), _READ_AHEAD_ELEMENTS))


class Pick(NamedTuple):
    """One read of one element."""

    position: int
    epoch: int
    """Decides what a mix holds."""
    seed: int
    """Decides what a mapped function draws."""


class View:
    """A sequence of elements: a map-style dataset that can be batched, and from which further views are made.

    A subclass supplies `__len__`, `__getitems__` and `_identity`, and perhaps `_sealed`. It has no `__init__` to call.
    """

    _open_layout = True
    """Whether batches stack every array and refuse a mismatch, rather than go by what all the elements hold."""
    _holds_mix = False
    _rotates = False
    """Whether a mix in it has other elements in each epoch, and not just another order."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """A list of whole elements. `_positions` checks the indices."""
        raise NotImplementedError

    def _identity(self) -> str:
        """Names the elements and their order, alike in every process. A loader refuses state that has another."""
        raise NotImplementedError

    def _sealed(self) -> "Dataset | None":
        """A dataset with the same elements, if there is one by now; the same object each time.

        It is asked for at each epoch and each `batch`. Reads then bypass `__getitems__`, except those that find damage.
        """
        return None

    def __tensorstash_key__(self) -> object:
        """What stands for this view in the fingerprint of a source that holds it."""
        return self._identity()

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        """An element, or for a slice a view."""
        if isinstance(index, slice):
            from tensorstash._views import Selected

            return Selected(self, range(len(self))[index])
        return self._elements([index], self._epoch)[0]

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(self._epoch)

    def batch(
        self,
        indices: Iterable[SupportsIndex],
        *,
        fields: Paths | None = None,
        ragged: Paths = (),
        pad: Pads = (),
        as_torch: bool = False,
    ) -> Any:
        """Reads elements into one batch with their structure.

        Numeric fields are stacked, those in `pad` after padding. Any other field, any in `ragged`, and in a sealed
        dataset any whose shape varies, is a list, with None where an element lacks it. `fields` reads only those paths,
        and all that is below them.
        """
        batcher = self._batcher(fields, ragged, pad, as_torch)
        native = self._native()
        if native is not None and not self._open_layout:
            return batcher.read(native, indices, self._epoch)
        positions = self._positions(indices)
        if native is not None:
            try:
                return batcher.read(native, positions, self._epoch)
            except DataLoss:
                pass  # A cache computes the element again.
        return batcher.collate(self._to_collate(positions, self._epoch, self._fresh_seed()), positions)

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = True,
        window: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        last: Literal["short", "drop"] = "short",
        workers: int = 0,
        fields: Paths | None = None,
        ragged: Paths = (),
        pad: Pads = (),
        as_torch: bool = False,
        pin_memory: bool = False,
    ) -> Loader:
        """Batches as from `batch`, in an order that `seed` and the epoch fix, shared among `world_size` ranks.

        Rank and world size default to torch.distributed's or torchrun's. `last="short"` gives each element once, and
        `last="drop"` gives full batches only. Python code, such as a mapped function, runs in `workers` processes.
        `pin_memory` gives torch tensors in page-locked memory.

        `shuffle="blocks"` is for data in a remote that is larger than the local disk. Each rank downloads its own share
        of it, and shuffles within a `window` of so many stored bytes; it needs room for two. The default is a
        sixteenth of a rank's share, but from 16 to 512 MiB.
        """
        options = BatchOptions.of(fields, ragged, pad, self._open_layout, as_torch or pin_memory)
        return Loader(self, options, batch_size, shuffle, window, seed, rank, world_size, last, workers, pin_memory)

    def select(self, indices: Iterable[SupportsIndex]) -> "View":
        """A view of these elements, in this order."""
        from tensorstash._views import Selected

        return Selected(self, _core.positions(indices, len(self)))

    def map(self, function: Callable[[Any], Any]) -> "View":
        """A view that calls `function` on each element, at every read.

        For the call, the generators of Python, NumPy and torch are seeded from the loader's seed, the epoch and the
        index. Reads that come from no `loader` draw afresh each time.
        """
        from tensorstash._views import Mapped

        return Mapped(self, function)

    def pack(
        self,
        field: str | int,
        length: int,
        *,
        separator: float | None = None,
        boundaries: bool | str = False,
        positions: bool | str = False,
    ) -> "View":
        """A view that joins one field of all the elements, in order, and cuts it into rows of `length`.

        `separator` follows each document. `boundaries` adds "document_ids", which numbers the documents within a row,
        and `positions` adds "position_ids", which counts within each of them; a str gives another name. What does not
        fill a last row is left out.
        """
        from tensorstash._views import Packed

        boundaries_name = "document_ids" if boundaries is True else boundaries or ""
        positions_name = "position_ids" if positions is True else positions or ""
        return Packed(self, path_of(field), length, separator, boundaries_name, positions_name)

    def find(self, field: str | int, value: object) -> list[int]:
        """The indices of the elements whose `field` equals `value`. The first search of a field reads all of it."""
        key = ("find", path_of(field), len(self), self._epoch)
        if key not in self._memo:
            self._memo[key] = _find.Table(self, path_of(field))
        table: _find.Table = self._memo[key]
        return table.indices_of(self, value)

    def to_tf(self, batch_size: int | None = None, **options: Any) -> Any:
        """A `tf.data.Dataset` of the elements in order or, with `batch_size`, of a loader's batches.

        `options` are the loader's. Each pass over it is the next epoch.
        """
        return _tensorflow.to_tf(self, batch_size, options)

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, *, force: bool = False, progress: bool = True
    ) -> None:
        """Writes the elements to a file or a folder, which appears whole or not at all.

        Without `format`, the path's extension tells. Only `force` replaces what is there. `progress` shows a bar if
        standard error is a terminal.
        """
        # Some formats read twice, and must see the same random draws.
        seed, length = self._fresh_seed(), len(self)

        def read(first: int) -> list[Any]:
            return self._read_at(range(first, min(first + _EXPORTED_AT_ONCE, length)), self._epoch, seed)

        native = None if self._open_layout else self._native()
        target = os.fsencode(os.path.expanduser(path))
        source = read if native is None else native
        _core.export_files(source, length, self._epoch, target, format or "", bool(force), bool(progress))

    def set_epoch(self, epoch: int) -> None:
        """Chooses which epoch of a mix is read by index, in torch's workers too. A `loader` has its own epoch.

        Until this is called, each pass of torch's DataLoader reads the next epoch.
        """
        _core.count(epoch, "the epoch")

    def _chosen_epoch(self) -> int | None:
        return None

    @property
    def _epoch(self) -> int:
        return self._chosen_epoch() or 0

    def _positions(self, indices: Iterable[SupportsIndex]) -> list[int]:
        """Counts negative indices from the end. Raises IndexError or TypeError."""
        positions: list[int] = _core.positions(indices, len(self)).tolist()
        return positions

    def _native(self) -> _core.View | None:
        """This view in the C++ library, if reading it takes no Python code."""
        sealed = self._sealed()
        return None if sealed is None else sealed._native()

    def _leaves(self) -> list["View"]:
        """The datasets, caches and followers that it reads."""
        return [self]

    def _stored(self) -> _core.View | None:
        """What its elements are made from, index for index, if all of that is sealed."""
        return self._native()

    def _unrolled(self) -> "View":
        """What a block shuffle's indices refer to, as in C++."""
        return self

    def _elements(self, indices: Iterable[SupportsIndex], epoch: int) -> list[Any]:
        return self.__getitems__(indices)

    def _reaches(self, index: int) -> bool:
        """Whether there is such an element. A view of a growing dataset waits to find out."""
        return index < len(self)

    def _iterate(self, epoch: int) -> Iterator[Any]:
        native = self._native()
        step = 1 if native is None else elements_ahead(native.element_bytes())
        start = 0
        while self._reaches(start):
            indices = range(len(self))[start : start + step]
            start += len(indices)
            elements: Iterable[Any]
            try:
                elements = self._elements(indices, epoch)
            except DataLoss:
                elements = (self._elements([i], epoch)[0] for i in indices)  # Those before the damage are still good.
            yield from elements

    def _read(self, picks: Sequence[Pick]) -> list[Any]:
        return self.__getitems__([pick.position for pick in picks])

    def _read_at(self, positions: Iterable[int], epoch: int, seed: int) -> list[Any]:
        return self._read([Pick(i, epoch, _randomness.derive(seed, epoch, i)) for i in positions])

    def _to_collate(self, positions: Sequence[int], epoch: int, seed: int) -> list[Any]:
        """An empty batch takes its structure from the first element."""
        return self._read_at(positions or range(len(self))[:1], epoch, seed)

    def _fresh_seed(self) -> int:
        """For a read that comes from no loader."""
        reads = self._memo["reads"] = self._memo.get("reads", 0) + 1
        return _randomness.derive(_randomness.worker_seed(), reads)

    def _batcher(self, fields: Paths | None, ragged: Paths, pad: Pads, as_torch: bool) -> _core.Batcher:
        batchers: dict[object, _core.Batcher] = self._memo.setdefault("batchers", {})
        plain = fields is None and ragged is _NONE and pad is _NONE
        key = as_torch if plain else BatchOptions.of(fields, ragged, pad, self._open_layout, as_torch)
        batcher = batchers.get(key)
        if batcher is None:
            if len(batchers) >= _BATCHERS_KEPT:
                batchers.clear()
            options = key if isinstance(key, BatchOptions) else BatchOptions(None, (), (), self._open_layout, bool(key))
            batcher = batchers[key] = _core.Batcher(*options, None)
        return batcher

    @functools.cached_property
    def _memo(self) -> dict[object, Any]:
        """What can be made again, and is left out of pickles."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}
