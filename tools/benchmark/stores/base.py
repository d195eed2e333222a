"""What the benchmark asks of a store."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..samples import Batch, Sample

FIGURES = ("write", "size", "warm", "cold", "get")

# The options that, when set, change what is stored. Reads are measured without them.
FORMAT_OPTIONS = ("level", "log")

Setting = dict[str, Any]
Options = dict[str, tuple[Any, ...]]


class Store:
    """One use of a store, in a process of its own: either `prepare_write` and `write`, or `prepare_read`, `open` and
    reads. The `prepare_` steps are not timed, so they may start servers and workers but must not touch the data."""

    # The figures that say something about this store.
    figures: ClassVar[tuple[str, ...]] = FIGURES

    def __init__(self, folder: Path, sample: Sample, setting: Setting) -> None:
        self.folder = folder
        self.sample = sample
        self.setting = setting
        self.cleanup = contextlib.ExitStack()
        self.detached_pid: int | None = None

    @classmethod
    def obstacle(cls, sample: Sample, figure: str) -> str | None:
        """Why the store cannot give this figure for this kind, if it cannot."""
        return None

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        """The choices to try for a figure, the likeliest winner of each first."""
        return {}

    def prepare_write(self) -> None:
        pass

    def write(self) -> None:
        """Stores the whole sample, and returns once it would survive a power loss."""
        raise NotImplementedError

    def prepare_read(self) -> None:
        pass

    def open(self) -> None:
        pass

    def epoch(self) -> Iterator[Batch]:
        """Every element once, in a new order each time. A batch may be overwritten when the next is asked for."""
        raise NotImplementedError

    def get(self, index: int) -> Mapping[str, Any]:
        raise NotImplementedError


def shuffled_batches(sample: Sample, rng: np.random.Generator) -> list[list[int]]:
    order = rng.permutation(len(sample)).tolist()
    return [order[start : start + sample.batch_size] for start in range(0, len(order), sample.batch_size)]
