"""One raw file for each field, gathered with `np.take`: the limit for a store that has nothing to decode or check."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import harness
from ..samples import Batch, Sample
from .base import Options, Store, shuffled_batches
from .workers import Workers


class Memmap(Store):
    @classmethod
    def obstacle(cls, sample: Sample, figure: str) -> str | None:
        return "shapes vary" if any(field.ragged for field in sample.fields) else None

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return {"workers": ("threads", "serial")} if figure in ("warm", "cold") else {}

    def write(self) -> None:
        for field in self.sample.fields:
            values: list[Any] = [element[field.name] for element in self.sample.elements]
            with (self.folder / field.name).open("wb", buffering=4 * 2**20) as file:
                file.writelines([value.view(np.uint8) for value in values] if field.dtype.kind == "V" else values)
        harness.sync(self.folder)

    def prepare_read(self) -> None:
        self._rng = np.random.default_rng(0)
        self._workers = Workers(self.setting.get("workers", "serial"), self._gather, self.cleanup)
        self._buffers = [
            {field.name: np.empty((self.sample.batch_size, *field.shape), field.dtype) for field in self.sample.fields}
            for _ in range(self._workers.slots)
        ]

    def open(self) -> None:
        self._columns = {
            f.name: np.asarray(np.memmap(self.folder / f.name, f.dtype, "r", shape=(len(self.sample), *f.shape)))
            for f in self.sample.fields
        }

    def epoch(self) -> Iterator[Batch]:
        return self._workers.map(enumerate(shuffled_batches(self.sample, self._rng)))

    def get(self, index: int) -> dict[str, Any]:
        return {name: column[index, ...].copy() for name, column in self._columns.items()}

    def _gather(self, task: tuple[int, list[int]]) -> Batch:
        buffer, indices = self._buffers[task[0] % len(self._buffers)], np.array(task[1])
        return {  # any mode but "raise" writes to `out` directly
            name: column.take(indices, axis=0, out=buffer[name][: len(indices)], mode="clip")
            for name, column in self._columns.items()
        }
