"""LitData with its defaults (64 MB chunks, uncompressed), holding each record as bytes."""

import itertools
from collections.abc import Iterator
from typing import Any

import litdata
from litdata.streaming import Cache

from .. import harness
from ..samples import Batch, Sample
from .base import Options
from .record_store import Fetch, RecordStore


class LitData(RecordStore):
    """Batches come from its own shuffle, of the chunks and then within each, which is far faster than its indexing."""

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return {"loader_workers": (0, harness.CORES)} if figure in ("warm", "cold") else {}

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        cache = Cache(str(self.folder), chunk_bytes="64MB")  # the writer inside `optimize`, without its processes
        for start, records in groups:
            for index, record in enumerate(records, start):
                cache[index] = record
        cache.done()
        cache.merge()
        harness.sync(self.folder)

    def open(self) -> None:
        self._dataset = litdata.StreamingDataset(str(self.folder), shuffle=True)
        self._loader: Any = None
        if workers := self.setting.get("loader_workers"):
            self._loader = litdata.StreamingDataLoader(
                self._dataset,
                batch_size=self.sample.batch_size,
                num_workers=workers,
                collate_fn=list,
                persistent_workers=True,
            )

    def epoch(self) -> Iterator[Batch]:
        buffer = self._buffers[0]
        for records in self._batches() if self._loader is None else self._loader:
            yield buffer.view(len(records), buffer.fill(records))

    def connect(self) -> Fetch:
        return lambda indices: [self._dataset[i] for i in indices]

    def _batches(self) -> Iterator[list[bytes]]:
        stream = (record for record in self._dataset)  # `iter` on the dataset itself would start it again each time
        while records := list(itertools.islice(stream, self.sample.batch_size)):
            yield records
