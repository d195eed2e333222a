"""The record format that peers which store only bytes are given: as lean as one made for a single dataset can be.

A record is a head of fixed size, then a body for each remaining field. The head holds the small fields of fixed shape
and the bodies' lengths, so that NumPy parses a whole batch of heads at once. Names, dtypes and shapes are not stored,
and there is no checksum. Each body is decompressed straight into its place in the batch.
"""

import itertools
import mmap
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..samples import Batch, Field, Sample
from ..workloads import Array, Element

# A field smaller than this gains less from compression than the call costs.
COMPRESSED_BYTES_MIN = 128

Record = bytes | memoryview


class Codec(NamedTuple):
    compress: Callable[[Any, int], Any]  # (buffer, size of its items) -> buffer
    decompress_into: Callable[[Any, Any], Any]  # (buffer, destination)
    decompress: Callable[[Any], bytes]


def _copy_into(source: Record, destination: memoryview) -> None:
    destination[:] = source


UNCOMPRESSED = Codec(lambda buffer, _: buffer, _copy_into, bytes)


class Format:
    def __init__(self, sample: Sample, codec: Codec) -> None:
        small = [f for f in sample.fields if not f.ragged and f.bytes_max < COMPRESSED_BYTES_MIN]
        self.small = sorted(small, key=lambda field: -field.dtype.itemsize)  # keeps them aligned
        self.bodies = [
            (f, codec if f.bytes_mean >= COMPRESSED_BYTES_MIN else UNCOMPRESSED)
            for f in sample.fields
            if f not in small
        ]
        self.small_starts = list(itertools.accumulate((field.bytes_max for field in self.small), initial=0))
        # Each body has its raw size, if that varies, and its stored size, unless it is the last.
        count = sum(field.ragged for field, _ in self.bodies) + len(self.bodies) - 1
        self.length_code = "H" if sum(field.bytes_max for field in sample.fields) < 50_000 else "I"
        self.lengths = struct.Struct(f"={count}{self.length_code}")
        self.head_bytes = self.small_starts[-1] + self.lengths.size

    def encode(self, element: Element) -> bytes:
        value: Any
        lengths, bodies = [], []
        for field, codec in self.bodies:
            value = element[field.name]
            if field.python_type is str:
                value = value.encode()
            elif field.dtype.kind == "V":  # bfloat16 does not offer the buffer protocol
                value = value.view(np.uint8)
            body = codec.compress(value, field.dtype.itemsize)
            if field.ragged:
                lengths.append(value.nbytes if field.python_type is np.ndarray else len(value))
            lengths.append(body.nbytes if type(body) is np.ndarray else len(body))
            bodies.append(body)
        small: list[Any] = [element[field.name] for field in self.small]
        return b"".join([*small, self.lengths.pack(*lengths[:-1]), *bodies])

    def decode(self, record: Record) -> dict[str, Any]:
        element: dict[str, Any] = {}
        record, start = memoryview(record), self.head_bytes
        head = bytearray(record[:start])
        for field, offset in zip(self.small, self.small_starts, strict=False):
            element[field.name] = np.ndarray(field.shape, field.dtype, head, offset)
        lengths = iter(self.lengths.unpack_from(head, self.small_starts[-1]))
        for field, codec in self.bodies:
            size = next(lengths) if field.ragged else field.bytes_max
            end = start + next(lengths, len(record))
            if field.python_type is np.ndarray:
                raw = np.empty(size, np.uint8)
                codec.decompress_into(record[start:end], raw.data)
                element[field.name] = raw.view(field.dtype).reshape(field.shape)
            else:
                text = codec.decompress(record[start:end])
                element[field.name] = text.decode() if field.python_type is str else text
            start = end
        return element


class _Column:
    """One field's room in a batch."""

    def __init__(self, field: Field, batch_size: int, shared: bool) -> None:
        memory = mmap.mmap(-1, batch_size * field.bytes_max, mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)  # as NumPy does for its own large arrays
        self.memory = memoryview(memory)
        self.rows = [self.memory[i * field.bytes_max : (i + 1) * field.bytes_max] for i in range(batch_size)]
        self.stacked = None if field.ragged else np.frombuffer(memory, field.dtype).reshape(-1, *field.shape)


class BatchBuffer:
    """Memory that is reused from batch to batch. If `shared`, one process may `fill` it and another `view` it."""

    def __init__(self, form: Format, sample: Sample, shared: bool) -> None:
        self._format = form
        self._fields = [field for field in sample.fields if field.python_type is np.ndarray]
        self._columns = {field.name: _Column(field, sample.batch_size, shared) for field in self._fields}

    def fill(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        """Decodes into the buffer. Returns what is not in it: bytes, strings and the bounds of ragged arrays."""
        form, count = self._format, len(records)
        start = form.head_bytes
        views = records if type(records[0]) is memoryview else [memoryview(record) for record in records]
        heads = np.frombuffer(b"".join([view[:start] for view in views]), np.uint8).reshape(count, start)
        for field, offset in zip(form.small, form.small_starts, strict=False):
            rows = np.ndarray((count, field.bytes_max), np.uint8, self._columns[field.name].memory)
            rows[:] = heads[:, offset : offset + field.bytes_max]
        lengths = iter(heads[:, form.small_starts[-1] :].copy().view(form.length_code).T.astype(np.int64))

        rest: dict[str, list[Any]] = {}
        starts: Array = np.full(count, start)
        for field, codec in form.bodies:
            sizes = next(lengths) if field.ragged else None
            stored = next(lengths, None)
            if stored is None:
                bodies = [view[a:] for view, a in zip(views, starts.tolist(), strict=True)]
            else:
                ends = starts + stored
                bodies = [view[a:b] for view, a, b in zip(views, starts.tolist(), ends.tolist(), strict=True)]
                starts = ends
            if field.python_type is not np.ndarray:
                texts = list(map(codec.decompress, bodies))
                rest[field.name] = [text.decode() for text in texts] if field.python_type is str else texts
                continue
            column = self._columns[field.name]
            destinations = column.rows
            if sizes is not None:
                bounds = rest[field.name] = [0, *sizes.cumsum().tolist()]
                destinations = [column.memory[a:b] for a, b in itertools.pairwise(bounds)]
            list(map(codec.decompress_into, bodies, destinations))
        return rest

    def view(self, count: int, rest: dict[str, list[Any]]) -> Batch:
        batch: dict[str, Any] = dict(rest)
        for field in self._fields:
            column = self._columns[field.name]
            if column.stacked is not None:
                batch[field.name] = column.stacked[:count]
                continue
            joined = np.frombuffer(column.memory, field.dtype).reshape(field.shape)
            step = joined.strides[0]
            batch[field.name] = [joined[a // step : b // step] for a, b in itertools.pairwise(rest[field.name])]
        return batch
