"""tensorstash reading through a remote, with its default settings."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import tensorstash as ts

from . import harness
from .remote_base import Library
from .samples import Batch

DATASET = "bench"


class Stash(Library):
    shuffle: ClassVar[Literal[True, "blocks"]] = True

    def write(self) -> None:
        self._serve()
        with self._stash.writer(DATASET) as writer:
            for element in self.sample.elements:
                writer.append(element)

    def upload(self) -> None:
        self._stash.push(DATASET)

    def epoch(self) -> Iterator[Batch]:
        self._serve()
        yield from self._stash.dataset(DATASET).loader(self.sample.batch_size, shuffle=self.shuffle)

    def _serve(self) -> None:
        self._stash = ts.serve(self.folder, remote=self.url)
        self.cleanup.callback(harness.stop, int(self._stash.status()["pid"]))
        self.cleanup.enter_context(self._stash)


class StashInBlocks(Stash):
    shuffle = "blocks"
