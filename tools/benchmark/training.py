"""Time epochs over JPEG files through `cache`, beside no cache, MONAI's PersistentDataset and LitData."""

import argparse
import collections
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from . import harness, samples

TRAINING_PYTHON = Path(sys.prefix) / "training" / "bin" / "python"  # tools/bench makes it
PICTURE_SIDE = 448  # about as many pixels as ImageNet's usual 500 x 375

FIRST_EPOCH_SLOWDOWN_MAX = 0.15
LATER_SPEED_UP_MIN = 2
OPENING_SECONDS_MAX = 2

Seconds = dict[str, float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", type=int, default=2048, help="pictures in the first epoch; later ones take half")
    parser.add_argument("--many-files", type=int, default=100_000, help="files in the folder that is only opened")
    parser.add_argument("--repeats", type=int, default=3, help="of each measurement; twice as many later epochs")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")


def _seconds(batches: Iterable[Any]) -> float:
    started = time.perf_counter()
    collections.deque(batches, 0)
    return time.perf_counter() - started


def _contents(batches: Iterable[Any]) -> list[tuple[int, int]]:
    """A checksum and the label of each picture, whatever their order."""
    rows = (row for images, labels in batches for row in zip(images.numpy(), labels.tolist(), strict=True))
    return sorted((zlib.crc32(image), label) for image, label in rows)


def _medians(trials: Iterable[Callable[[], Seconds]], repeats: int) -> Seconds:
    """The trials take turns, forwards and backwards, so that a drift in the machine's speed reaches all alike."""
    times, order = collections.defaultdict(list), list(trials)
    for _ in range(repeats):
        for trial in order:
            for name, seconds in trial().items():
                times[name].append(seconds)
        order.reverse()
    return {name: statistics.median(values) for name, values in times.items()}


def _in_child(function: Callable[..., Any], *arguments: object) -> Any:
    """Nothing that one measurement has loaded or remembered helps the next."""
    return harness.isolated(lambda _: function(*arguments))


def _verdict(met: bool, target: str) -> bool:
    print(f"  {'met' if met else 'MISSED'}: {target}", flush=True)
    return met


def _first_epoch(sources: ModuleType, source: Any, folder: Path, repeats: int) -> bool:
    def plain() -> Seconds:
        loader = sources.data_loader(source, harness.CORES)
        return {"plain": _seconds(loader)}

    def cached() -> Seconds:
        shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        started = time.perf_counter()
        with sources.serving(folder) as stash:
            cache = stash.cache("crops", source)
            opening = time.perf_counter() - started
            loader = sources.data_loader(cache, harness.CORES)
            total = opening + _seconds(loader)
            if cache.info()["length"] != len(source):
                raise ValueError("the first epoch did not fill the cache")
        return {"opening": opening, "cached": total}

    times = _medians([functools.partial(_in_child, trial) for trial in (plain, cached)], repeats)
    slowdown = times["cached"] / times["plain"] - 1
    print(f"  first epoch, {harness.CORES} workers: {times['plain']:.2f} s with no cache")
    print(f"  through the cache: {times['cached']:.2f} s ({slowdown:+.0%}), of which opening {times['opening']:.2f} s")
    return _verdict(slowdown <= FIRST_EPOCH_SLOWDOWN_MAX, f"at most {FIRST_EPOCH_SLOWDOWN_MAX:.0%} slower")


def _race(title: str, loaders: Mapping[str, Any], expected: list[tuple[int, int]], repeats: int) -> Seconds:
    """An epoch that is not timed starts the workers, warms the page cache and checks every picture."""
    for name, loader in loaders.items():
        if _contents(loader) != expected:
            raise ValueError(f"{name} does not give the source's pictures")

    def epoch(name: str) -> Seconds:
        return {name: _seconds(loaders[name])}

    times = _medians([functools.partial(epoch, name) for name in loaders], repeats)
    print(f"  later epochs, {title}:")
    for name, seconds in times.items():
        print(f"    {name:24}{len(expected) / seconds:9,.0f} pictures/s{seconds / times['tensorstash']:7.2f}x the time")
    return times


def _later_epochs(sources: ModuleType, source: Any, folder: Path, repeats: int) -> bool:
    _in_child(sources.optimize, source, folder / "litdata")
    monai = sources.persistent_dataset(source, folder / "monai")
    expected = _contents(sources.data_loader(monai, harness.CORES))  # This fills it, straight from the source.

    def fill() -> None:
        _seconds(sources.data_loader(stash.cache("crops", source), harness.CORES))

    def under_data_loader(workers: int) -> bool:
        cache = stash.cache("crops", source)
        datasets = {
            "tensorstash": cache,
            "MONAI": monai,
            "LitData": sources.streaming_dataset(folder / "litdata"),
            "a list of tensors in RAM": [monai[i] for i in range(len(monai))],  # What the DataLoader itself costs.
        }
        loaders = {name: sources.data_loader(dataset, workers) for name, dataset in datasets.items()}
        times = _race(f"DataLoader with {workers} workers", loaders, expected, repeats)
        speed_up = min(times["MONAI"], times["LitData"]) / times["tensorstash"]
        return _verdict(speed_up >= LATER_SPEED_UP_MIN, f"at least {LATER_SPEED_UP_MIN}x faster than both")

    def under_own_loaders() -> None:
        ours = stash.cache("crops", source).loader(sources.BATCH_SIZE, as_torch=True)
        loaders = {"tensorstash": ours, "LitData": sources.streaming_loader(folder / "litdata")}
        _race("each with its own loader", loaders, expected, repeats)
        sys.stdout.flush()

    with sources.serving(folder / "stash") as stash:
        _in_child(fill)
        os.sync()
        sizes = (f"{name} {harness.disk_bytes(folder / name) / 1e6:,.0f} MB" for name in ("stash", "monai", "litdata"))
        print(f"  {len(source):,} of them on disk: {', '.join(sizes)}")
        met = [_in_child(under_data_loader, workers) for workers in (harness.CORES, 0)]
        _in_child(under_own_loaders)
    return all(met)


def _opening(sources: ModuleType, folder: Path, count: int, repeats: int) -> bool:
    _in_child(sources.write_pictures, folder / "pictures", count, 32, 1000)
    os.sync()
    started = time.perf_counter()
    source = sources.image_folder(folder / "pictures", "uint8")
    listing = time.perf_counter() - started

    def open_cache(case: str) -> Seconds:
        started = time.perf_counter()
        with sources.serving(folder / "stash") as stash:
            cache = stash.cache("crops", source)
            seconds = time.perf_counter() - started
            cache.batch(range(32))  # The next opening then has stored elements to check.
        return {case: seconds}

    def twice() -> Seconds:
        shutil.rmtree(folder / "stash", ignore_errors=True)
        return {**_in_child(open_cache, "new"), **_in_child(open_cache, "again")}

    times = _medians([twice], repeats)
    print(f"{len(source):,} files, which ImageFolder lists in {listing:.2f} s")
    print(f"  starting the daemon and opening a cache: {times['new']:.2f} s when new, {times['again']:.2f} s again")
    return _verdict(max(times.values()) < OPENING_SECONDS_MAX, f"under {OPENING_SECONDS_MAX} s")


def run(arguments: argparse.Namespace) -> int:
    if TRAINING_PYTHON.exists():
        return subprocess.run([TRAINING_PYTHON, "-m", "benchmark", *sys.argv[1:]], check=False).returncode
    from . import training_sources as sources  # Only that environment has what this imports.

    met = []
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        pictures = Path(scratch, "pictures")
        _in_child(sources.write_pictures, pictures, arguments.files, PICTURE_SIDE, arguments.files)
        os.sync()
        kilobytes = harness.disk_bytes(pictures) / arguments.files / 1000
        for kind in sources.TRANSFORMS:
            print(f"{arguments.files:,} JPEG files of {kilobytes:.0f} kB, cached as 3 x 224 x 224 {kind}", flush=True)
            whole, half = (sources.image_folder(pictures, kind, step) for step in (1, 2))
            folder = Path(scratch, kind)
            met.append(_first_epoch(sources, whole, folder / "first", arguments.repeats))
            met.append(_later_epochs(sources, half, folder, 2 * arguments.repeats))
            shutil.rmtree(folder)
        met.append(_opening(sources, Path(scratch, "many"), arguments.many_files, arguments.repeats))
    return 0 if all(met) else 1
