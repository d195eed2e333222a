"""tensorstash, through its public interface and with its default settings."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import tensorstash as ts

from .. import harness
from ..samples import Batch
from .base import Store

DATASET = "bench"


class Stash(Store):
    writer_options: ClassVar[dict[str, Any]] = {}
    decode: ClassVar[str | None] = None
    _stash: Any

    def prepare_write(self) -> None:
        self._serve()

    def write(self) -> None:
        with self._stash.writer(DATASET, **self.writer_options) as writer:
            for element in self.sample.elements:
                writer.append(element)

    def prepare_read(self) -> None:
        self._serve()
        if self.decode:
            self._stash = self.cleanup.enter_context(ts.connect(self._stash.address, decode=self.decode))
        self._loader: Any = None

    def open(self) -> None:
        self._dataset: Any = self._stash.dataset(DATASET)

    def epoch(self) -> Iterator[Batch]:
        if self._loader is None:
            self._loader = self._dataset.loader(self.sample.batch_size, shuffle=True)
        batches: Iterator[Batch] = iter(self._loader)
        return batches

    def get(self, index: int) -> Mapping[str, Any]:
        element: Mapping[str, Any] = self._dataset[index]
        return element

    def _serve(self) -> None:
        self._stash = ts.serve(str(self.folder))
        pid = self.detached_pid = int(self._stash.status()["pid"])
        self.cleanup.callback(harness.stop, pid)
        self.cleanup.enter_context(self._stash)


class StashOverSocket(Stash):
    """Receives compressed records, as a reader on another host does."""

    figures = ("warm", "get")
    decode = "client"


class StashDecodingInDaemon(Stash):
    figures = ("warm", "get")
    decode = "daemon"


class StashZstd(Stash):
    figures = ("size",)
    writer_options: ClassVar[dict[str, Any]] = {"codec": "zstd"}
