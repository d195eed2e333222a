"""Reading a dataset."""

import dataclasses
from collections.abc import Iterable
from typing import Any, SupportsIndex

from tensorstash import _core, _keys, _metadata, _slices
from tensorstash._batching import path_of
from tensorstash._connection import Connection
from tensorstash._view import View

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


def _field_text(path: str, field: dict[str, Any]) -> str:
    shape = ", ".join("?" if size is None else str(size) for size in field["shape"] or ())
    return (f"{path!r}: " if path else "") + str(field["dtype"]) + (f"[{shape}]" if shape else "")


class Dataset(View):
    """One sealed version of a dataset; from `Stash.dataset`. It never changes, even if the name is written again.

    A map-style dataset: picklable, thread-safe and fork-safe.
    """

    _open_layout = False

    def __init__(self, connection: Connection, key: str, by_version: bool = False) -> None:
        self._connection = connection
        self._handle = _core.Dataset(connection, key, by_version)
        self._whole = _core.View(self._handle)
        self._element = self._handle.element
        self._length = len(self._handle)
        info = self._handle.info()
        self._version = str(info["version"])
        self._recipe = info["origin"] and _keys.digest(info["origin"].hex(), self._length, info["raw_bytes"])

    @property
    def name(self) -> str:
        return str(self._handle.info()["name"])

    @property
    def version(self) -> str:
        return self._version

    @property
    def metadata(self) -> Any:
        """What the writer gave, or else `{}`."""
        return _metadata.decode(self._handle.info()["metadata"])

    def info(self) -> dict[str, Any]:
        """The version's length and sizes, and under "fields" each field's dtype, shape, sizes and filters."""
        return _metadata.decoded_in(self._handle.info())

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if type(index) is slice else self._element(index)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """A list of whole elements, decoded in parallel."""
        return self._handle.elements(indices)

    def slice(self, index: SupportsIndex, field: str | int, region: object) -> Any:
        """Part of one element's array. Only the chunks that hold some of it are decoded.

        `region` is what would index the array: slices, integers and an ellipsis. Or it is text such as "-:0,10:-", with
        "start,length" or "-" for each axis. An element that is itself an array has the field "".
        """
        parts = _slices.parse(region)
        return _slices.finish(self._handle.slice(index, path_of(field), parts), parts, region)

    def verify(self) -> Verification:
        """Decodes every element and checks the version's files."""
        return Verification(*self._handle.verify())

    def _identity(self) -> str:
        """A run may go on from the same build made again, or on another host."""
        return f"build {self._recipe}" if self._recipe else self._version

    def __tensorstash_key__(self) -> object:
        """What was computed from an earlier build may be stale."""
        return self._version

    def _sealed(self) -> "Dataset":
        return self

    def _native(self) -> _core.View:
        return self._whole

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._connection, self.version, True)

    def __repr__(self) -> str:
        info = self._handle.info()
        fields = [_field_text(*item) for item in info["fields"].items()]
        if len(fields) > _FIELDS_SHOWN:
            fields[_FIELDS_SHOWN:] = [f"and {len(fields) - _FIELDS_SHOWN} more"]
        sizes = f"{_core.size_text(info['raw_bytes'])} raw, {_core.size_text(info['disk_bytes'])} on disk"
        return f"<tensorstash.Dataset {info['name']!r}: {len(self):,} elements, {sizes}, {{{', '.join(fields)}}}>"
