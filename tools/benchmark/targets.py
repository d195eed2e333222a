"""The project's targets, and how a run stands against them."""

import dataclasses
import math
import statistics
from collections.abc import Iterable

from . import stores
from .results import Results, cell

PHOTOS_F32_RATIO_MIN = 6.5
NOISE_GROWTH_MAX = 0.01
NOISE_BYTES_PER_ELEMENT_MAX = 24


def best(results: Results, kind: str, store_names: Iterable[str], figure: str) -> tuple[float, str] | None:
    """The best value that any of the stores has, and that store."""
    cells = {name: cell(results, kind, name, figure) for name in store_names}
    return max(((found["value"], name) for name, found in cells.items() if "value" in found), default=None)


@dataclasses.dataclass(frozen=True)
class Target:
    """Our figure divided by the best of the rivals' must reach `mean` over the kinds, and `floor` on each."""

    title: str
    figure: str
    rivals_title: str
    rivals: tuple[str, ...]  # all of these must have been measured
    mean: float | None
    floor: float | None
    ours: str = "tensorstash"
    other_rivals: tuple[str, ...] = ()  # these count where they were

    def ratios(self, results: Results) -> dict[str, tuple[float, str]]:
        """By kind, the ratio and the rival that it is taken against."""
        ratios = {}
        for kind in results["kinds"]:
            ours = cell(results, kind, self.ours, self.figure)
            rival = best(results, kind, self.rivals + self.other_rivals, self.figure)
            needed = (cell(results, kind, name, self.figure) for name in self.rivals)
            if "value" in ours and rival and all(found and "error" not in found for found in needed):
                ratios[kind] = (ours["value"] / rival[0], rival[1])
        return ratios

    def met(self, ratios: list[float]) -> bool:
        return statistics.geometric_mean(ratios) >= (self.mean or 0) and min(ratios) >= (self.floor or 0)


_BEST = ("best compressing peer", tuple(stores.COMPRESSING))
TARGETS = (
    Target("Shuffled batches, warm", "warm", *_BEST, 4, 1.25),
    Target("Shuffled batches, warm", "warm", "uncompressed LMDB", ("lmdb",), 1.5, None),
    Target(
        "Shuffled batches, cold",
        "cold",
        "best of all peers",
        tuple(stores.YARDSTICK),
        2,
        1,
        other_rivals=tuple(stores.FRAMEWORKS),
    ),
    Target("Durable write", "write", *_BEST, 2, 1),
    Target("Smaller on disk", "size", *_BEST, 1.4, 1 / 1.02),
    Target("`ds[i]`", "get", *_BEST, 2, 1),
    Target("Batches over a socket", "warm", "Valkey", tuple(stores.VALKEY), 2, 1, ours="tensorstash-socket"),
    Target("Smaller with zstd", "size", "better of zstd and pcodec", ("zstd", "pcodec"), 1, None, "tensorstash-zstd"),
)


def noise_allowance(results: Results) -> float:
    """The most bytes that the noise may take on disk."""
    facts = results["kinds"]["noise"]
    return math.floor(facts["raw_bytes"] * (1 + NOISE_GROWTH_MAX)) + NOISE_BYTES_PER_ELEMENT_MAX * facts["elements"]
