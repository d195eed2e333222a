"""Compressors that are compared by size alone.

Each element is compressed by itself, as random access needs. Only the payloads count: no index, shapes or checksums.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pcodec
import zstandard
from openzl import ext as openzl

from ..harness import CORES
from ..samples import Sample
from ..workloads import Array, Element
from .base import Store
from .record_store import THREADS_BYTES_MIN
from .records import COMPRESSED_BYTES_MIN

CHECK_EVERY = 100  # elements, one is decompressed and compared


def _flat(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value.reshape(-1)
    return np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)


class _Compressor(Store):
    figures = ("size",)

    def parts(self, element: Element) -> list[Array]:
        return [_flat(value) for value in element.values()]

    def compress(self, part: Array) -> bytes:
        raise NotImplementedError

    def decompress(self, frame: bytes) -> bytes:
        raise NotImplementedError

    def write(self) -> None:
        indices = range(len(self.sample))
        with ThreadPoolExecutor(CORES) as pool, (self.folder / "payloads").open("wb") as file:
            threaded = self.sample.element_bytes >= THREADS_BYTES_MIN
            file.writelines(pool.map(self._encode, indices) if threaded else map(self._encode, indices))

    def _encode(self, index: int) -> bytes:
        frames = []
        for part in self.parts(self.sample.elements[index]):
            frame = raw = part.tobytes()
            if len(raw) >= COMPRESSED_BYTES_MIN:
                frame = self.compress(part)
                if index % CHECK_EVERY == 0 and self.decompress(frame) != raw:
                    raise ValueError(f"element {index} did not come back as it went in")
            frames.append(min(frame, raw, key=len))
        return b"".join(frames)


class Zstd(_Compressor):
    def parts(self, element: Element) -> list[Array]:
        return [np.concatenate([part.view(np.uint8) for part in super().parts(element)])]

    def compress(self, part: Array) -> bytes:
        return bytes(zstandard.compress(part.data, 3))

    def decompress(self, frame: bytes) -> bytes:
        return bytes(zstandard.decompress(frame))


class Pcodec(_Compressor):
    @classmethod
    def obstacle(cls, sample: Sample, figure: str) -> str | None:
        return "numbers only" if any(field.python_type is bytes for field in sample.fields) else None

    def compress(self, part: Array) -> bytes:
        numbers = part if part.dtype.kind in "iuf" else part.view(f"u{part.itemsize}")
        return bytes(pcodec.standalone.simple_compress(numbers, pcodec.ChunkConfig(enable_8_bit=True)))

    def decompress(self, frame: bytes) -> bytes:
        return bytes(pcodec.standalone.simple_decompress(frame).tobytes())


class OpenZl(_Compressor):
    """The better of its generic graph and, for floats, its graph that splits the exponents off. Nothing is trained."""

    def compress(self, part: Array) -> bytes:
        splitters = {
            "float32": openzl.nodes.Float32Deconstruct,
            "float16": openzl.nodes.Float16Deconstruct,
            "bfloat16": openzl.nodes.BFloat16Deconstruct,
        }
        compressor = openzl.Compressor()
        graphs = [openzl.graphs.Compress()(compressor)]
        if splitter := splitters.get(part.dtype.name):
            graphs.append(splitter()(compressor, sign_frac=openzl.graphs.Store(), exponent=openzl.graphs.Fse()))
        frames = []
        for graph in graphs:
            compressor.select_starting_graph(graph)
            context = openzl.CCtx()
            context.ref_compressor(compressor)
            context.set_parameter(openzl.CParam.FormatVersion, openzl.MAX_FORMAT_VERSION)
            frames.append(context.compress([openzl.Input(openzl.Type.Numeric, part.view(f"u{part.itemsize}"))]))
        return bytes(min(frames, key=len))

    def decompress(self, frame: bytes) -> bytes:
        return bytes(openzl.DCtx().decompress(frame)[0].content.as_bytes())
