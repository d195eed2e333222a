"""A kind's elements at the size of a run, kept on disk between runs."""

import dataclasses
import hashlib
import math
import os
import pickle
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import variations, workloads
from .workloads import Element, raw_bytes

KINDS = workloads.KINDS | variations.KINDS
SOURCE_SIZES = workloads.SOURCE_SIZES | variations.SOURCE_SIZES
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensorstash-bench"

# Elements below this come in large batches, and count as this much towards a dataset's size, since their time goes by
# their number. At the default size that is just under the 60,000 pictures of Fashion-MNIST.
SMALL_ELEMENT_BYTES = 2240

Batch = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Field:
    """What a user would know of a field before setting a store up for it."""

    name: str
    python_type: type
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # starts with -1 where the length varies
    bytes_mean: float
    bytes_max: int

    @property
    def ragged(self) -> bool:
        return self.shape[:1] == (-1,)


@dataclasses.dataclass(frozen=True)
class Sample:
    kind: str
    elements: list[Element]
    distinct_count: int  # from here on the kind's source repeats
    raw_bytes: int
    fields: list[Field]
    fingerprints: list[int]

    @classmethod
    def of(cls, kind: str, elements: list[Element], distinct_count: int) -> "Sample":
        fields = [_describe(name, [element[name] for element in elements]) for name in elements[0]]
        total = sum(map(raw_bytes, elements))
        return cls(kind, elements, distinct_count, total, fields, [fingerprint(element) for element in elements])

    def __len__(self) -> int:
        return len(self.elements)

    @property
    def element_bytes(self) -> float:
        return self.raw_bytes / len(self)

    @property
    def batch_size(self) -> int:
        return 256 if self.element_bytes < SMALL_ELEMENT_BYTES else 32

    def without_repeats(self) -> "Sample":
        if self.distinct_count == len(self):
            return self
        return Sample.of(self.kind, self.elements[: self.distinct_count], self.distinct_count)


def _describe(name: str, values: list[Any]) -> Field:
    first = values[0]
    sizes = [raw_bytes({name: value}) for value in values]
    if not isinstance(first, np.ndarray):
        return Field(name, type(first), np.dtype(np.uint8), (-1,), sum(sizes) / len(sizes), max(sizes))
    if any(value.shape[1:] != first.shape[1:] for value in values):
        raise ValueError(f"{name}: only the first dimension may vary")
    shape = first.shape if min(sizes) == max(sizes) else (-1, *first.shape[1:])
    return Field(name, np.ndarray, first.dtype, shape, sum(sizes) / len(sizes), max(sizes))


def fingerprint(element: Mapping[str, Any]) -> int:
    """A checksum of an element's names, types, shapes and bits."""
    crc = 0
    for name, value in sorted(element.items()):
        if isinstance(value, bytes | str):
            form, payload = type(value).__name__, value.encode() if isinstance(value, str) else value
        else:
            form, payload = f"{value.dtype.str}{value.shape}", value.tobytes()
        crc = zlib.crc32(payload, zlib.crc32(f"{name} {form}".encode(), crc))
    return crc


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def unbatch(batch: Batch) -> Iterator[dict[str, Any]]:
    for i in range(batch_length(batch)):
        yield {name: values[i] if isinstance(values, list) else values[i, ...] for name, values in batch.items()}


def generate(kind: str, mebibytes: float, seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    halves = [KINDS[kind], variations.SECOND_HALVES[kind]] if kind in variations.SECOND_HALVES else [KINDS[kind]]
    elements: list[Element] = []
    for half in halves:
        source, room = half(rng), mebibytes * 2**20 / len(halves)
        while room > 0:
            elements.append(next(source))
            room -= max(raw_bytes(elements[-1]), SMALL_ELEMENT_BYTES)
    distinct_count = min(len(elements), SOURCE_SIZES[kind]() if kind in SOURCE_SIZES else math.inf)
    return Sample.of(kind, elements, int(distinct_count))


def cache_path(kind: str, mebibytes: float, seed: int) -> Path:
    """Where `save` puts a sample. The name changes with the generators' code."""
    code = b"".join(Path(str(path)).read_bytes() for path in (workloads.__file__, variations.__file__, __file__))
    return CACHE / f"{kind}-{mebibytes:g}MiB-seed{seed}-{hashlib.sha256(code).hexdigest()[:8]}.pickle"


def save(sample: Sample, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    with partial.open("wb") as file:
        pickle.dump(sample, file, protocol=4)
        os.fsync(file.fileno())  # or it would be written back during a timed write
    partial.replace(path)


def load(path: Path) -> Sample:
    with path.open("rb") as file:
        sample: Sample = pickle.load(file)
    return sample
