"""Reading a dataset."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Literal, SupportsIndex

from tensorstash import _core, _metadata
from tensorstash._connection import Connection
from tensorstash._errors import DataLoss
from tensorstash._loader import Loader

Paths = str | Iterable[str | int]

_READ_AHEAD_BYTES = 16 << 20
_READ_AHEAD_ELEMENTS = 64
_LAYOUTS_KEPT = 16
_FIELDS_SHOWN = 8


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `Dataset.verify` found. True if that was no damage."""

    bad_elements: dict[int, str]
    """What is wrong, by index."""
    bad_files: list[str]
    """Damage that costs no element by itself."""

    @property
    def ok(self) -> bool:
        return not self.bad_elements and not self.bad_files

    def __bool__(self) -> bool:
        return self.ok


def _paths(paths: Paths) -> tuple[str, ...]:
    """An integer names a position in a tuple or a list, or an integer key."""
    if isinstance(paths, str):
        return (paths,)
    return tuple([str(path) if isinstance(path, int) else path for path in paths])


def _size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def _field_text(path: str, field: dict[str, Any]) -> str:
    shape = ", ".join("?" if size is None else str(size) for size in field["shape"] or ())
    return (f"{path!r}: " if path else "") + str(field["dtype"]) + (f"[{shape}]" if shape else "")


class Dataset(_core.Dataset):
    """One sealed version of a dataset; from `Stash.dataset`. It never changes, even if the name is written again.

    A map-style dataset: picklable, thread-safe and fork-safe.
    """

    def __init__(self, connection: Connection, key: str, by_version: bool = False) -> None:
        super().__init__(connection, key, by_version)
        self._connection = connection
        self._layouts: dict[object, _core.Layout] = {}

    @property
    def name(self) -> str:
        return str(self._info()["name"])

    @property
    def version(self) -> str:
        return str(self._info()["version"])

    @property
    def metadata(self) -> Any:
        """What the writer gave, or else `{}`."""
        return _metadata.decode(self._info()["metadata"])

    def info(self) -> dict[str, Any]:
        """The version's length and sizes, and under "fields" each field's dtype, shape, sizes and filters."""
        return _metadata.decoded_in(self._info())

    def batch(self, indices: Iterable[SupportsIndex], *, fields: Paths | None = None, ragged: Paths = ()) -> Any:
        """Reads elements into one batch with their structure.

        A numeric field with one shape throughout the dataset is stacked. Any other, and any named in `ragged`, is a
        list, with None where an element lacks it. `fields` reads only those paths, and all that is below them.
        """
        return self._batch(indices, self._layout(fields, ragged))

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        last: Literal["short", "drop"] = "short",
        fields: Paths | None = None,
        ragged: Paths = (),
    ) -> Loader:
        """Batches as from `batch`, in an order that `seed` and the epoch fix, shared among `world_size` ranks.

        Rank and world size default to torch.distributed's or torchrun's. `last="short"` gives each element once, and
        `last="drop"` gives full batches only.
        """
        return Loader(self, self._layout(fields, ragged), batch_size, shuffle, seed, rank, world_size, last)

    def verify(self) -> Verification:
        """Decodes every element and checks the version's files."""
        return Verification(*self._verify())

    def _layout(self, fields: Paths | None, ragged: Paths) -> _core.Layout:
        options = (None if fields is None else _paths(fields), _paths(ragged))
        layout = self._layouts.get(options)
        if layout is None:
            if len(self._layouts) >= _LAYOUTS_KEPT:
                self._layouts.clear()
            layout = self._layouts[options] = _core.Layout(self, *options)
        return layout

    def __iter__(self) -> Iterator[Any]:
        everything = range(len(self))
        fit = _READ_AHEAD_BYTES * len(self) // max(self._info()["raw_bytes"], 1)
        step = max(1, min(fit, _READ_AHEAD_ELEMENTS))
        for start in everything[::step]:
            indices = everything[start : start + step]
            elements: Iterable[Any]
            try:
                elements = self.__getitems__(indices)
            except DataLoss:
                elements = map(self.__getitem__, indices)  # Those before the damage are still good.
            yield from elements

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._connection, self.version, True)

    def __repr__(self) -> str:
        info = self._info()
        fields = [_field_text(*item) for item in info["fields"].items()]
        if len(fields) > _FIELDS_SHOWN:
            fields[_FIELDS_SHOWN:] = [f"and {len(fields) - _FIELDS_SHOWN} more"]
        sizes = f"{_size_text(info['raw_bytes'])} raw, {_size_text(info['disk_bytes'])} on disk"
        return f"<tensorstash.Dataset {info['name']!r}: {len(self):,} elements, {sizes}, {{{', '.join(fields)}}}>"
