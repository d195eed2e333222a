"""Mix-ins that give a record store its compression."""

import blosc2
from blosc2 import blosc2_ext  # the public functions only add checks, which cost as much as a small record does
from cramjam import snappy

from ..samples import Sample
from .base import Options
from .record_store import RecordStore
from .records import Codec

blosc2.set_nthreads(1)  # the workers spread whole records over the cores, which is cheaper than splitting each


class WithSnappy(RecordStore):
    def codec(self) -> Codec:
        return Codec(
            lambda buffer, _: snappy.compress_raw(buffer),
            snappy.decompress_raw_into,
            lambda buffer: bytes(snappy.decompress_raw(buffer)),
        )


class WithBlosc(RecordStore):
    """Shuffle and LZ4, at the fastest level for speeds and the tightest for size."""

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return super().options(sample, figure) | ({"level": (9,)} if figure == "size" else {})

    def codec(self) -> Codec:
        level, shuffle, lz4 = self.setting.get("level", 1), blosc2.Filter.SHUFFLE, blosc2.Codec.LZ4
        blosc2.set_releasegil(self.mode == "threads")
        if self.mode == "threads":  # compress and decompress share one lock; these two do not, but cost more to call
            return Codec(
                lambda buffer, size: blosc2_ext.compress2(buffer, typesize=size, clevel=level, codec=lz4, nthreads=1),
                lambda buffer, destination: blosc2_ext.decompress2(buffer, destination, nthreads=1),
                lambda buffer: blosc2_ext.decompress2(buffer, None, nthreads=1),
            )
        return Codec(
            lambda buffer, size: blosc2_ext.compress(buffer, size, level, shuffle, lz4),
            blosc2_ext.decompress,
            blosc2_ext.decompress,
        )
