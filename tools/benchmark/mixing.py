"""Measure how well each shuffle mixes data that is sorted by class."""

import argparse
import gzip
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from . import harness, workloads
from .workloads import Array

MIB = 1 << 20
GLOBAL_BATCH = 256
LEARNING_RATE = 0.1
# The sizes of ImageNet's training set.
LARGE_LENGTH, LARGE_CLASSES, LARGE_ELEMENT_BYTES = 1_281_167, 1000, 110_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=5, help="epochs to average over, each with a seed of its own")
    parser.set_defaults(stores=["tensorstash"])


def _orders(windows: Iterable[int], world_sizes: Iterable[int]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Gives a name, a world size and the loader's options. Only a block shuffle's order depends on the world size."""
    yield "`False` | | any", 1, {"shuffle": False}
    for window in windows:
        for world_size in world_sizes:
            name = f'`"blocks"` | {f"{window} MiB" if window else "default"} | {world_size}'
            yield name, world_size, {"shuffle": "blocks", "window": window * MIB or None}
    yield "`True` | | any", 1, {"shuffle": True}


def _loaders(view: Any, world_size: int, seed: int, options: dict[str, Any]) -> list[Any]:
    options = options | {"seed": seed, "world_size": world_size, "last": "drop"}
    return [view.loader(GLOBAL_BATCH // world_size, rank=rank, **options) for rank in range(world_size)]


def _variety(labels: Array) -> tuple[int, float]:
    """The number of classes in a batch, and their entropy in bits."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return len(shares), float(shares @ np.log2(1 / shares))


def _garments(part: str) -> tuple[Array, Array]:
    paths = workloads.source_files("dataset-fashion-mnist", "/usr/share/datasets/fashion-mnist", f"{part}-*-ubyte.gz")
    images, labels = (np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in paths)
    return images[16:].reshape(-1, 784), labels[8:].astype(np.int64)


def _train(loaders: list[Any], test_images: Array, test_labels: Array) -> tuple[float, ...]:
    """Fits a softmax regression for one epoch, with a learning rate that falls to 0."""
    weights, bias = np.zeros((784, 10), np.float32), np.zeros(10, np.float32)
    varieties, steps = [], len(loaders[0])
    for step, batches in enumerate(zip(*loaders, strict=True)):
        images, labels = (np.concatenate([batch[field] for batch in batches]) for field in ("image", "label"))
        varieties.append(_variety(labels))
        inputs = images * np.float32(1 / 255) - np.float32(0.3)
        logits = inputs @ weights + bias
        errors = np.exp(logits - logits.max(1, keepdims=True))
        errors /= errors.sum(1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        errors *= LEARNING_RATE * (1 - step / steps) / len(labels)
        weights -= inputs.T @ errors
        bias -= errors.sum(0)
    guesses = ((test_images * np.float32(1 / 255) - np.float32(0.3)) @ weights + bias).argmax(1)
    return *np.mean(varieties, 0), np.mean(guesses == test_labels)


def _measure_garments(stash: Any, seeds: int) -> None:
    images, labels = _garments("train")
    order = np.argsort(labels, kind="stable")
    with stash.writer("garments") as writer:
        writer.append_batch({"image": images[order], "label": labels[order]})
    dataset, test = stash.dataset("garments"), _garments("t10k")
    print(f"Fashion-MNIST, {dataset.info()['disk_bytes'] / MIB:.0f} MiB stored\n")
    print("| Shuffle | Window | Ranks | Classes | Entropy, bits | Accuracy |\n|---|---|---|---|---|---|")
    for name, world_size, options in _orders([2, 8, 0], [1, 8]):
        runs = [_train(_loaders(dataset, world_size, seed, options), *test) for seed in range(seeds)]
        print("| {} | {:.1f} | {:.2f} | {:.1%} |".format(name, *np.mean(runs, 0)), flush=True)


def _measure_large(stash: Any, seeds: int) -> None:
    """The order depends only on the number and size of the elements, so two of them stand for all, and none is read."""
    with stash.writer("pair") as writer:
        writer.append_batch(np.random.default_rng(0).integers(256, size=(2, LARGE_ELEMENT_BYTES), dtype=np.uint8))
    view = stash.dataset("pair").select(np.arange(LARGE_LENGTH) % 2)
    print(f"\n{LARGE_LENGTH:,} elements of {LARGE_ELEMENT_BYTES:,} bytes in {LARGE_CLASSES:,} classes\n")
    print("| Shuffle | Window | Ranks | Classes | Entropy, bits |\n|---|---|---|---|---|")
    for name, world_size, options in _orders([64, 0, 4096], [1, 8]):
        varieties = []
        for seed in range(seeds):
            plans = [loader._plan_from(0, 0, []) for loader in _loaders(view, world_size, seed, options)]
            for step in range(0, plans[0].steps(), 20):
                indices = np.concatenate([plan.indices_of(step) for plan in plans])
                varieties.append(_variety(indices * LARGE_CLASSES // LARGE_LENGTH))
        print("| {} | {:.0f} | {:.2f} |".format(name, *np.mean(varieties, 0)), flush=True)


def run(arguments: argparse.Namespace) -> int:
    import tensorstash as ts

    print(f"Means over global batches of {GLOBAL_BATCH}, and over {arguments.seeds} seeds.\n")
    with tempfile.TemporaryDirectory() as folder, ts.serve(folder) as stash:
        try:
            _measure_garments(stash, arguments.seeds)
            _measure_large(stash, arguments.seeds)
        finally:
            harness.stop(stash.status()["pid"])
    return 0
