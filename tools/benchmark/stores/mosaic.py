"""MosaicML Streaming with its defaults (MDS shards of 64 MiB, uncompressed), holding each record as bytes."""

from collections.abc import Iterator

import streaming

from .. import harness
from ..samples import Sample
from .base import Options
from .record_store import Fetch, RecordStore


class Mosaic(RecordStore):
    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return {} if figure == "write" else super().options(sample, figure)

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        with streaming.MDSWriter(out=str(self.folder), columns={"record": "bytes"}) as writer:
            for _, records in groups:
                for record in records:
                    writer.write({"record": record})
        harness.sync(self.folder)

    def connect(self) -> Fetch:
        get = streaming.LocalDataset(str(self.folder)).get_item  # StreamingDataset's reader, without its downloading
        return lambda indices: [get(i)["record"] for i in indices]
