"""The part that all peers which map an index to bytes have in common."""

import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..samples import Batch, Sample
from .base import Options, Setting, Store, shuffled_batches
from .records import UNCOMPRESSED, BatchBuffer, Codec, Format, Record
from .workers import Workers

GROUP_BYTES = 2**20  # of elements that are encoded and handed over together
THREADS_BYTES_MIN = 4096  # below this, threads only queue for the GIL
PROCESS_WRITE_BYTES_MAX = 65536  # above this, threads run freely and save the copy through a pipe

Fetch = Callable[[list[int]], Sequence[Record]]


class RecordStore(Store):
    """Subclasses give `put` and `connect`."""

    def __init__(self, folder: Path, sample: Sample, setting: Setting) -> None:
        super().__init__(folder, sample, setting)
        self.mode: str = setting.get("workers", "serial")
        self.format = Format(sample, self.codec())
        self._local = threading.local()
        self._rng = np.random.default_rng(0)

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        if figure in ("size", "get"):
            return {}
        threads = ["threads"] if sample.element_bytes >= THREADS_BYTES_MIN else []
        processes = ["processes"] if figure != "write" or sample.element_bytes <= PROCESS_WRITE_BYTES_MAX else []
        return {"workers": (*processes, *threads, "serial")}

    def codec(self) -> Codec:
        return UNCOMPRESSED

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        """Durably stores runs of records, each of which comes with the index of its first."""
        raise NotImplementedError

    def connect(self) -> Fetch:
        """Called once by each thread or process that reads."""
        raise NotImplementedError

    def prepare_write(self) -> None:
        def encode(group: slice) -> tuple[int, list[bytes]]:
            return group.start, list(map(self.format.encode, self.sample.elements[group]))

        self._workers = Workers(self.mode, encode, self.cleanup)

    def write(self) -> None:
        step = max(1, int(GROUP_BYTES / self.sample.element_bytes))
        self.put(self._workers.map(slice(start, start + step) for start in range(0, len(self.sample), step)))

    def prepare_read(self) -> None:
        shared = self.mode == "processes"
        self._buffers = [BatchBuffer(self.format, self.sample, shared) for _ in range(Workers.slots_for(self.mode))]
        self._workers = Workers(self.mode, self._fill, self.cleanup)

    def epoch(self) -> Iterator[Batch]:
        tasks = [(i % len(self._buffers), batch) for i, batch in enumerate(shuffled_batches(self.sample, self._rng))]
        for (slot, indices), rest in zip(tasks, self._workers.map(tasks), strict=True):
            yield self._buffers[slot].view(len(indices), rest)

    def get(self, index: int) -> dict[str, Any]:
        return self.format.decode(self._fetch([index])[0])

    def _fetch(self, indices: list[int]) -> Sequence[Record]:
        try:
            fetch: Fetch = self._local.fetch
        except AttributeError:
            fetch = self._local.fetch = self.connect()
        return fetch(indices)

    def _fill(self, task: tuple[int, list[int]]) -> dict[str, list[Any]]:
        slot, indices = task
        return self._buffers[slot].fill(self._fetch(indices))
