"""Measures one store on one kind: finds its best setting for each figure, and repeats the measurement."""

import dataclasses
import gc
import itertools
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import harness
from .harness import Meter, Usage
from .results import Cell
from .samples import Sample, batch_length, fingerprint, unbatch
from .stores.base import FORMAT_OPTIONS, Setting, Store

WARM_UP_SECONDS_MAX = 0.15
REPEAT_WINDOWS_MAX = 6  # a trial that lasts longer than this many windows is not repeated
COLD_SPEED_MIN = 100e6  # bytes a second: a cold epoch gets as long as this would take, and at least half a second
HOPELESS = 0.75  # a setting whose first window is below this share of the best one's speed gets no more


@dataclasses.dataclass(frozen=True)
class Effort:
    repeats: int
    window_seconds: float


@dataclasses.dataclass(frozen=True)
class Trial:
    usages: list[Usage]
    element_counts: list[int]
    peak_bytes: int

    @property
    def speeds(self) -> list[float]:
        """Elements a second."""
        return [count / usage.seconds for count, usage in zip(self.element_counts, self.usages, strict=True)]

    def __add__(self, other: "Trial") -> "Trial":
        peak_bytes = max(self.peak_bytes, other.peak_bytes)
        return Trial(self.usages + other.usages, self.element_counts + other.element_counts, peak_bytes)


def verified(element: Mapping[str, Any]) -> int:
    """The fingerprint of an element that a store gave back, provided that its arrays are writable."""
    for name, value in element.items():
        if isinstance(value, np.ndarray) and not value.flags.writeable:
            raise ValueError(f"{name} is not writable")
    return fingerprint(element)


def _consume(lengths: Iterator[int], seconds: float) -> int:
    count, deadline = 0, time.perf_counter() + seconds
    for length in lengths:
        count += length
        if time.perf_counter() >= deadline:
            break
    return count


@dataclasses.dataclass
class Bench:
    """A store, a kind and a folder. Every method that returns a `Trial` forks a process for it."""

    store_type: type[Store]
    sample: Sample
    folder: Path
    effort: Effort
    _stored: tuple[int, Setting] | None = None  # the length of the sample in the folder, and the setting that wrote it

    def measure(self, figure: str) -> Cell:
        if reason := self.store_type.obstacle(self.sample, figure):
            return {"unsupported": reason}
        if figure == "size":
            return self._size()
        if figure != "write":
            self.ensure_written(self.sample, {})
        trials = {"write": self._write, "warm": self._warm, "cold": self._cold, "get": self._get}
        setting, trial = self._best(figure, trials[figure])
        speeds, element_bytes = trial.speeds, self.sample.element_bytes
        cpu_seconds = sum(usage.cpu_seconds for usage in trial.usages)
        return {
            "value": statistics.median(speeds) * element_bytes,
            "repeats": [speed * element_bytes for speed in speeds],
            "cpu_seconds_per_gb": cpu_seconds / (sum(trial.element_counts) * element_bytes / 1e9),
            "peak_bytes": trial.peak_bytes,
            "setting": setting,
        }

    def use(self, sample: Sample, setting: Setting, action: Callable[[Store, Meter], Any], writing: bool) -> Any:
        """Calls `action` on a prepared store, in a new process."""

        def run(meter: Meter) -> Any:
            gc.freeze()
            if writing:  # takes the copy-on-write faults of the fork now, which a real producer would not have
                for element in sample.elements:
                    list(element.items())
            store = self.store_type(self.folder, sample, setting)
            meter.start()
            with store.cleanup:
                store.prepare_write() if writing else store.prepare_read()
                meter.include(store.detached_pid)
                return action(store, meter)

        return harness.isolated(run)

    def write(self, sample: Sample, setting: Setting) -> Trial:
        def action(store: Store, meter: Meter) -> Trial:
            with meter.timing() as usage:
                store.write()
            return Trial([usage], [len(sample)], meter.peak_bytes)

        self._stored = None
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        harness.sync(self.folder)  # settles the deletion, which the timed sync would otherwise pay for
        trial: Trial = self.use(sample, setting, action, writing=True)
        self._stored = (len(sample), {name: setting[name] for name in FORMAT_OPTIONS if setting.get(name)})
        return trial

    def ensure_written(self, sample: Sample, setting: Setting) -> None:
        if self._stored != (len(sample), setting):
            self.write(sample, setting)

    def _best(self, figure: str, run: Callable[[Setting, float], Trial]) -> tuple[Setting, Trial]:
        """Varies one option at a time, keeping what wins. `run` is told the speed to beat, so that it can give up."""
        options = self.store_type.options(self.sample, figure)
        setting = {name: choices[0] for name, choices in options.items()}
        best = run(setting, 0)
        for name, choices in options.items():
            for choice in choices[1:]:
                to_beat = statistics.median(best.speeds)
                trial = run(setting | {name: choice}, to_beat)
                if statistics.median(trial.speeds) > to_beat:
                    setting, best = setting | {name: choice}, trial
        quick = best.usages[0].seconds < REPEAT_WINDOWS_MAX * self.effort.window_seconds
        while quick and len(best.usages) < self.effort.repeats:
            best += run(setting, 0)
        return setting, best

    def _size(self) -> Cell:
        sample = self.sample.without_repeats()
        setting = {name: choices[0] for name, choices in self.store_type.options(sample, "size").items()}
        self.ensure_written(sample, setting)
        size = harness.disk_bytes(self.folder)
        return {"value": sample.raw_bytes / size, "disk_bytes": size, "raw_bytes": sample.raw_bytes, "setting": setting}

    def _write(self, setting: Setting, to_beat: float) -> Trial:
        return self.write(self.sample, setting)

    def _windows(self, lengths: Iterator[int], meter: Meter, to_beat: float) -> Trial:
        _consume(_up_to(lengths, 2 * len(self.sample)), WARM_UP_SECONDS_MAX)  # maps the pages and fills the pools
        usages, counts = [], []
        for _ in range(self.effort.repeats):
            with meter.timing() as usage:
                counts.append(_consume(lengths, self.effort.window_seconds))
            usages.append(usage)
            if counts[0] / usages[0].seconds < HOPELESS * to_beat:
                break
        return Trial(usages, counts, meter.peak_bytes)

    def _warm(self, setting: Setting, to_beat: float) -> Trial:
        def action(store: Store, meter: Meter) -> Trial:
            store.open()
            batches = (batch for _ in itertools.count() for batch in store.epoch())
            if not set(map(verified, unbatch(next(batches)))) <= set(self.sample.fingerprints):
                raise ValueError("a batch holds an element that was not written")
            return self._windows(map(batch_length, batches), meter, to_beat)

        harness.preload(self.folder)
        trial: Trial = self.use(self.sample, setting, action, writing=False)
        return trial

    def _get(self, setting: Setting, to_beat: float) -> Trial:
        def action(store: Store, meter: Meter) -> Trial:
            store.open()
            order = np.random.default_rng(0).permutation(len(self.sample)).tolist()
            if verified(store.get(order[0])) != self.sample.fingerprints[order[0]]:
                raise ValueError(f"element {order[0]} did not come back as it went in")

            def runs() -> Iterator[int]:
                for start in itertools.cycle(range(0, len(order), 16)):
                    for index in (run := order[start : start + 16]):
                        store.get(index)
                    yield len(run)

            return self._windows(runs(), meter, to_beat)

        harness.preload(self.folder)
        trial: Trial = self.use(self.sample, setting, action, writing=False)
        return trial

    def _cold(self, setting: Setting, to_beat: float) -> Trial:
        seconds = max(0.5, self.sample.raw_bytes / COLD_SPEED_MIN)
        if to_beat:
            seconds = min(seconds, len(self.sample) / to_beat)

        def action(store: Store, meter: Meter) -> Trial:
            harness.evict(self.folder)
            with meter.timing() as usage:
                store.open()
                count = _consume(map(batch_length, store.epoch()), seconds)
            return Trial([usage], [count], meter.peak_bytes)

        harness.evict(self.folder)  # before a server starts too, since pages that it maps could not be dropped later
        trial: Trial = self.use(self.sample, setting, action, writing=False)
        return trial


def _up_to(lengths: Iterator[int], count: int) -> Iterator[int]:
    while count > 0:
        yield (length := next(lengths))
        count -= length
