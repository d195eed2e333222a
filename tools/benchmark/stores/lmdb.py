"""LMDB: appends in large transactions, and reads straight from its map."""

import os
import threading
from collections.abc import Iterator
from typing import Any

import lmdb

from .. import harness
from ..samples import Sample
from .base import Options
from .compressors import WithBlosc, WithSnappy
from .record_store import Fetch, RecordStore

# Larger ones were slower: their dirty pages no longer fit in reused memory.
TRANSACTION_BYTES = 4 * 2**20


def _key(index: int) -> bytes:
    return index.to_bytes(4, "big")


class Lmdb(RecordStore):
    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        own: dict[str, Options] = {"write": {"writemap": (True, False)}, "cold": {"readahead": (True, False)}}
        return own.get(figure, {}) | super().options(sample, figure)

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        flags = {"writemap": self.setting.get("writemap", True), "lock": False, "sync": False, "meminit": False}
        with lmdb.open(str(self.folder), map_size=2 * self.sample.raw_bytes + 2**30, **flags) as environment:
            transaction, pending_bytes = environment.begin(write=True), 0
            for start, records in groups:
                keys = map(_key, range(start, start + len(records)))
                transaction.cursor().putmulti(zip(keys, records, strict=True), append=True)
                pending_bytes += sum(map(len, records))
                if pending_bytes >= TRANSACTION_BYTES:
                    transaction.commit()
                    transaction, pending_bytes = environment.begin(write=True), 0
            transaction.commit()
            used_bytes = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        os.truncate(self.folder / "data.mdb", used_bytes)  # `writemap` extends the file to the size of the map
        harness.sync(self.folder)

    def prepare_read(self) -> None:
        self._keys = list(map(_key, range(len(self.sample))))
        self._environment: Any = None
        self._opening = threading.Lock()
        super().prepare_read()

    def connect(self) -> Fetch:
        with self._opening:  # a process may open a database only once
            if self._environment is None:
                readahead = self.setting.get("readahead", True)
                self._environment = lmdb.open(str(self.folder), readonly=True, lock=False, readahead=readahead)
        get, keys = self._environment.begin(buffers=True).get, self._keys
        return lambda indices: [get(keys[i]) for i in indices]


class LmdbSnappy(WithSnappy, Lmdb):
    pass


class LmdbBlosc(WithBlosc, Lmdb):
    pass
