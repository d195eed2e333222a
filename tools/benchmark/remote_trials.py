"""Times one library's first epoch of one kind from an object store, and finds its best setting."""

import dataclasses
import gc
import math
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import harness
from .figures import verified
from .relay import Relay
from .remote_base import Library
from .samples import Sample, batch_length, unbatch
from .stores.base import Setting

T = TypeVar("T")

# A setting that comes this close to the best one is timed twice.
CLOSE = 1.1
PREPARING_SECONDS = 0.05
STALL_SECONDS = 4  # for each 256 MiB


class _TooSlow(BaseException):
    """Passes the libraries' own handlers."""


@dataclasses.dataclass(frozen=True)
class Link:
    """`endpoint` is for timing, and `relay` for counting bytes."""

    endpoint: str
    relay: Relay


@dataclasses.dataclass
class Trials:
    library: type[Library]
    sample: Sample
    url: str
    server_endpoint: str
    scratch: Path  # it holds the server's files too
    upload_seconds: dict[str, float]  # of all that is on the server, by URL

    def measure(self, link: Link, setting: Setting, repeats: int) -> dict[str, Any]:
        def check(library: Library) -> int:
            before = link.relay.bytes_down
            self._check(library)
            return link.relay.bytes_down - before

        moved = self._use(link.relay.endpoint, setting, check)
        firsts, epochs = zip(*(self._use(link.endpoint, setting, self._time) for _ in range(repeats)), strict=True)
        return {
            "epoch_seconds": statistics.median(epochs),
            "first_batch_seconds": statistics.median(firsts),
            "bytes": moved,
            "repeats": epochs,
            "setting": setting,
            "upload_seconds": self.upload_seconds[self._url_for(setting)],
        }

    def search(self, link: Link, best: Setting) -> Setting:
        """Goes through the options once, from `best`, and keeps each choice that is faster."""

        def seconds_with(setting: Setting, limit: float = 0) -> float:
            return self._use(link.endpoint, setting, lambda library: self._time_within(library, limit))

        if not self.library.options:
            return best
        least = min(seconds_with(best), seconds_with(best))
        for name, choices in self.library.options.items():
            for other in [best | {name: choice} for choice in choices if choice != best[name]]:
                seconds = seconds_with(other, CLOSE * least)
                if least <= seconds < CLOSE * least:
                    seconds = min(seconds, seconds_with(other, least))
                if seconds < least:
                    best, least = other, seconds
        return best

    def ensure_uploaded(self, setting: Setting) -> None:
        def upload(library: Library) -> float:
            library.write()
            start = time.perf_counter()
            library.upload()
            return time.perf_counter() - start

        if (url := self._url_for(setting)) not in self.upload_seconds:
            self.upload_seconds[url] = self._in_child(self.server_endpoint, setting, upload)
            harness.sync(self.scratch)  # or the server's files would be written back during a timing

    def _url_for(self, setting: Setting) -> str:
        return "-".join([self.url, *(str(setting[name]) for name in self.library.format_options)])

    def _use(self, endpoint: str, setting: Setting, action: Callable[[Library], T]) -> T:
        def unless_stalled(library: Library) -> T:
            signal.alarm(STALL_SECONDS * math.ceil(self.sample.raw_bytes / 2**28))
            return action(library)

        self.ensure_uploaded(setting)
        for _ in range(self.library.failures_forgiven if setting.get("workers") else 0):
            try:
                return self._in_child(endpoint, setting, unless_stalled)
            except harness.TrialFailed as error:
                print(f"trying again after: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
        return self._in_child(endpoint, setting, action)

    def _in_child(self, endpoint: str, setting: Setting, action: Callable[[Library], T]) -> T:
        def run(meter: harness.Meter) -> T:
            meter.start()  # so that workers are ended with it
            gc.freeze()
            os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_ENDPOINT_URL_S3=endpoint, S3_ENDPOINT_URL=endpoint)
            library = self.library(self._url_for(setting), Path(folder), self.sample, setting)
            with library.cleanup:
                return action(library)

        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return harness.isolated(run)

    def _time(self, library: Library) -> tuple[float, float]:
        """The seconds until the first batch, and until the last."""
        library.prepare()
        start, count, times = time.perf_counter(), 0, []
        for batch in library.epoch():
            count += batch_length(batch)
            times.append(time.perf_counter() - start)
        if count != len(self.sample):
            raise ValueError(f"the epoch has {count} elements, not {len(self.sample)}")
        return times[0], times[-1]

    def _time_within(self, library: Library, limit: float) -> float:
        """Infinite if the epoch takes longer than `limit` seconds, unless that is 0."""

        def give_up(*_: object) -> None:
            raise _TooSlow

        signal.signal(signal.SIGALRM, give_up)
        try:
            signal.setitimer(signal.ITIMER_REAL, limit and limit + PREPARING_SECONDS)
            seconds = self._time(library)[1]
            signal.setitimer(signal.ITIMER_REAL, 0)
        except _TooSlow:
            for worker in multiprocessing.active_children():
                worker.terminate()  # or its DataLoader would wait for it
            return math.inf
        return seconds

    def _check(self, library: Library) -> None:
        library.prepare()
        found = [verified(element) for batch in library.epoch() for element in unbatch(batch)]
        if found == self.sample.fingerprints or sorted(found) != sorted(self.sample.fingerprints):
            raise ValueError("the epoch is not a shuffle of what was written")
