"""Time pad, pack, mix and the torch path beside NumPy doing the same by hand, from the same stored datasets."""

import argparse
import collections
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import harness

BATCH_SIZE = 32
ROW_LENGTH = 2048
SEPARATOR = 50_256

Epoch = Callable[[], Iterable[Any]]


class Case(NamedTuple):
    """Both sides give the same number of arrays, with the same values in some order."""

    name: str
    ours: Epoch
    by_hand: Epoch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=0.8, help="how long to time each case")
    parser.set_defaults(stores=["tensorstash"])


def _store(stash: Any, name: str, elements: Iterable[object]) -> Any:
    with stash.writer(name) as writer:
        for element in elements:
            writer.append(element)
    return stash.dataset(name)


def _in_batches(order: Any) -> Iterator[Any]:
    return (order[start : start + BATCH_SIZE] for start in range(0, len(order), BATCH_SIZE))


def _pad_array(ts: Any, rng: np.random.Generator, shape: tuple[int, ...], calls: int) -> Case:
    array, paddings = rng.random(shape, np.float32), [[0, 0], [4, 4], [4, 4], [0, 0]]
    return Case(
        f"ts.pad, {list(shape)}",
        lambda: (ts.pad(array, paddings) for _ in range(calls)),
        lambda: (np.pad(array, paddings) for _ in range(calls)),
    )


def _pad_batches(name: str, dataset: Any) -> Case:
    def by_hand() -> Iterator[Any]:
        for arrays in dataset.loader(BATCH_SIZE):
            batch = np.zeros((len(arrays), *arrays[0].shape[:-1], max(a.shape[-1] for a in arrays)), arrays[0].dtype)
            for row, array in zip(batch, arrays, strict=True):
                row[..., : array.shape[-1]] = array
            yield batch

    return Case(f"pad=, {name}", lambda: dataset.loader(BATCH_SIZE, pad=""), by_hand)


def _pack(documents: Any, rng: np.random.Generator) -> Iterator[Case]:
    packed = documents.pack("", ROW_LENGTH, separator=SEPARATOR)
    starts = np.cumsum([0, *(len(document) + 1 for document in documents)])
    separator = np.array([SEPARATOR], documents[0].dtype)

    def join(arrays: Iterable[Any]) -> list[Any]:
        return [part for array in arrays for part in (array, separator)]

    def in_order() -> Iterator[Any]:
        rest, size = separator[:0], BATCH_SIZE * ROW_LENGTH
        for arrays in documents.loader(256, shuffle=False):
            rest = np.concatenate([rest, *join(arrays)])
            while len(rest) >= size:
                yield rest[:size].reshape(-1, ROW_LENGTH)
                rest = rest[size:]
        if rows := len(rest) // ROW_LENGTH:
            yield rest[: rows * ROW_LENGTH].reshape(-1, ROW_LENGTH)

    def shuffled() -> Iterator[Any]:
        for lows in _in_batches(rng.permutation(len(packed)) * ROW_LENGTH):
            firsts, ends = starts.searchsorted(lows, "right") - 1, starts.searchsorted(lows + ROW_LENGTH)
            spans = list(map(range, firsts.tolist(), ends.tolist()))
            arrays = iter(documents.batch([i for span in spans for i in span]))
            batch = np.empty((len(lows), ROW_LENGTH), separator.dtype)
            for row, span, skip in zip(batch, spans, (lows - starts[firsts]).tolist(), strict=True):
                row[:] = np.concatenate(join(next(arrays) for _ in span))[skip : skip + ROW_LENGTH]
            yield batch

    yield Case("pack, in order", lambda: packed.loader(BATCH_SIZE, shuffle=False), in_order)
    yield Case("pack, shuffled", lambda: packed.loader(BATCH_SIZE), shuffled)


def _mix(ts: Any, sources: list[Any], rng: np.random.Generator) -> Case:
    mixed, first_length = ts.mix(sources), len(sources[0])

    def by_hand() -> Iterator[Any]:
        for picks in _in_batches(rng.permutation(len(mixed))):
            in_first = picks < first_length
            first = sources[0].batch(picks[in_first])
            batch = np.empty((len(picks), *first.shape[1:]), first.dtype)
            batch[in_first] = first
            batch[~in_first] = sources[1].batch(picks[~in_first] - first_length)
            yield batch

    return Case("mix", lambda: mixed.loader(BATCH_SIZE), by_hand)


def _torch(name: str, dataset: Any) -> Iterator[Case]:
    import torch

    def ours() -> Any:
        return dataset.loader(BATCH_SIZE, as_torch=True)

    def stacked() -> Iterator[Any]:
        for indices in _in_batches(np.random.default_rng(0).permutation(len(dataset))):
            yield torch.from_numpy(np.stack(dataset.__getitems__(indices)))

    yield Case(f"as_torch, {name}: np.stack", ours, stacked)
    yield Case(f"as_torch, {name}: our NumPy batches", ours, lambda: map(torch.from_numpy, dataset.loader(BATCH_SIZE)))


def _cases(ts: Any, stash: Any) -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def tokens(count: int) -> Any:
        return (SEPARATOR * rng.random(count) ** 6).astype(np.int32)

    documents = _store(stash, "documents", (tokens(int(n) + 1) for n in rng.exponential(700, 8192)))
    rows = [_store(stash, f"rows {count}", (tokens(ROW_LENGTH) for _ in range(count))) for count in (2800, 1200)]
    frames = _store(stash, "frames", (rng.random((80, n), np.float32) for n in rng.integers(100, 500, 512)))
    images = _store(stash, "images", (rng.integers(0, 64, (3, 224, 224), np.uint8) for _ in range(512)))

    yield _pad_array(ts, rng, (1, 32, 32, 3), 200)
    yield _pad_array(ts, rng, (32, 224, 224, 3), 2)
    yield _pad_batches("documents", documents)
    yield _pad_batches("spectrograms", frames)
    yield from _pack(documents, rng)
    yield _mix(ts, rows, rng)
    if importlib.util.find_spec("torch") is None:
        print("as_torch is not timed: torch is not installed")
        return
    yield from _torch("tokens", rows[0])
    yield from _torch("images", images)


def _outcome(epoch: Epoch) -> tuple[int, int, int]:
    """The numbers of arrays and of values, and a sum of the values' bits."""
    arrays = [(a.size, int(a.view(f"u{a.itemsize}").sum(dtype=np.uint64))) for a in map(np.asarray, epoch())]
    return len(arrays), sum(size for size, _ in arrays), sum(total for _, total in arrays)


def _seconds(epoch: Epoch) -> float:
    started = time.perf_counter()
    collections.deque(epoch(), 0)
    return time.perf_counter() - started


def run(arguments: argparse.Namespace) -> int:
    import tensorstash as ts  # tools/bench reads the arguments before it has installed this.

    print(f"{'median microseconds an array':40}{'tensorstash':>12}{'by hand':>12}{'speed-up':>10}")
    with tempfile.TemporaryDirectory() as folder, ts.serve(folder) as stash:
        daemon = int(stash.status()["pid"])
        try:
            for name, ours, by_hand in _cases(ts, stash):
                outcome = _outcome(ours)
                if outcome != _outcome(by_hand):
                    raise ValueError(f"{name}: the two sides give different values")
                times: list[tuple[float, float]] = []
                while len(times) < 3 or sum(map(sum, times)) < arguments.seconds:
                    times.append((_seconds(ours), _seconds(by_hand)))
                own, other = (statistics.median(side) / outcome[0] * 1e6 for side in zip(*times, strict=True))
                print(f"{name:40}{own:12.1f}{other:12.1f}{other / own:9.2f}x", flush=True)
        finally:
            harness.stop(daemon)
    return 0
