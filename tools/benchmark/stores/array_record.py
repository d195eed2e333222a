"""ArrayRecord with its default compression, set up for random access: one record a group, and no read-ahead."""

from collections.abc import Iterator

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from .. import harness
from ..samples import Sample
from .base import Options
from .record_store import Fetch, RecordStore

FILE = "data.array_record"


class ArrayRecord(RecordStore):
    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        """It compresses and decompresses on threads of its own."""
        return {"workers": ("processes", "serial")} if figure in ("warm", "cold") else {}

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        writer = ArrayRecordWriter(str(self.folder / FILE), "group_size:1")
        for _, records in groups:
            for record in records:
                writer.write(record)
        writer.close()
        harness.sync(self.folder)

    def connect(self) -> Fetch:
        reader = ArrayRecordReader(str(self.folder / FILE), "readahead_buffer_size:0", file_reader_buffer_size=32768)
        fetch: Fetch = reader.read
        return fetch
