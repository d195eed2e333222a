"""Time what the sparse checks cost a writer of `clicks`."""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import harness, samples, workloads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--elements", type=int, default=100_000, help="in each write")
    parser.add_argument("--repeats", type=int, default=101, help="pairs of writes, with and without checks")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")
    parser.set_defaults(stores=["tensorstash"])


def _seconds(stash: Any, method: str, items: list[Any], checks: list[Any]) -> float:
    started = time.perf_counter()
    with stash.writer("clicks", checks=checks) as writer:
        store = getattr(writer, method)
        for item in items:
            store(item)
    spent = time.perf_counter() - started
    stash.delete("clicks")
    return spent


def _compare(stash: Any, method: str, items: list[Any], check: Any, arguments: argparse.Namespace) -> None:
    plain: list[float] = []
    checked: list[float] = []
    for repeat in range(arguments.repeats):
        # Taking turns to go first cancels drift.
        for times, checks in [(plain, []), (checked, [check])][:: 1 if repeat % 2 else -1]:
            times.append(_seconds(stash, method, items, checks))
    low, middle, high = statistics.quantiles(1 - a / b for a, b in zip(plain, checked, strict=True))
    without, with_checks = (f"{arguments.elements / statistics.median(times):,.0f}" for times in (plain, checked))
    print(f"| {method} | {without} | {with_checks} | {middle:.1%} | {low:.1%} to {high:.1%} |", flush=True)


def run(arguments: argparse.Namespace) -> int:
    import tensorstash as ts

    distinct = itertools.islice(workloads.clicks(np.random.default_rng(0)), 20_000)
    elements = list(itertools.islice(itertools.cycle(distinct), arguments.elements))
    check = ts.EmbeddingBag("indices", "offsets", table_height=workloads.CLICK_TABLE_HEIGHT)
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder, ts.serve(folder) as stash:
        try:
            with stash.writer("source") as writer:
                for element in elements:
                    writer.append(element)
            batches = list(stash.dataset("source").loader(256, shuffle=False))
            print("| Call | Elements a second | With checks | Speed lost, median | Quartiles |\n|---|---|---|---|---|")
            _compare(stash, "append", elements, check, arguments)
            _compare(stash, "append_batch", batches, check, arguments)
        finally:
            harness.stop(stash.status()["pid"])
    return 0
