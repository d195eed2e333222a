"""Time tensorstash alone at the extremes: element size, batch size, clients and length."""

import argparse
import contextlib
import itertools
import operator
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from . import harness, samples

WINDOW_SECONDS = 0.3
# For each element size: its label and how many elements.
SIZES = {16: ("16 B", 1_000_000), 2**10: ("1 KiB", 2**18), 2**20: ("1 MiB", 4096), 2**30: ("1 GiB", 1)}
CLIENT_BYTES = 512 * 2**20
LONG_LENGTH = 10_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parts", default=",".join(PARTS), help="which tables, separated by commas")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")
    parser.set_defaults(stores=["tensorstash"])


def _values(size_bytes: int) -> np.ndarray[Any, Any]:
    """Normal float32, which compress little, so that nothing is flattered. They repeat every 64 MiB."""
    return np.resize(np.random.default_rng(0).standard_normal(min(size_bytes // 4, 2**24), np.float32), size_bytes // 4)


def _speed(sizes: Iterator[int], seconds: float = WINDOW_SECONDS) -> float:
    total, started = 0, time.perf_counter()
    for size in sizes:
        total += size
        if time.perf_counter() - started >= seconds:
            break
    return total / (time.perf_counter() - started)


def _warm_speed(sizes: Iterator[int]) -> float:
    _speed(sizes, WINDOW_SECONDS / 2)
    return _speed(sizes)


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _write(stash: Any, name: str, elements: Iterable[Any]) -> None:
    with stash.writer(name) as writer:
        for element in elements:
            writer.append(element)


def _batch_sizes(dataset: Any, batch_size: int) -> Iterator[int]:
    loader = dataset.loader(batch_size)
    # As in C++, a batch is freed before the next is asked for.
    return itertools.chain.from_iterable(map(operator.attrgetter("nbytes"), loader) for _ in itertools.count())


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    header = list(header)
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(cells), "|", flush=True)
    print()


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[Any]:
    import tensorstash as ts

    stash = ts.serve(folder)
    try:
        yield stash
    finally:
        harness.stop(stash.status()["pid"])


def _python_speeds(stash: Any, rows: np.ndarray[Any, Any]) -> dict[str, float]:
    speeds = {"write": rows.nbytes / _seconds(lambda: _write(stash, "python", rows))}
    dataset = stash.dataset("python")
    order = itertools.cycle(np.random.default_rng(0).permutation(len(rows)).tolist())
    speeds["get"] = _warm_speed(dataset[index].nbytes for index in order)
    speeds |= {f"batch{size}": _warm_speed(_batch_sizes(dataset, size)) for size in (1, 4096)}
    stash.delete("python")
    return speeds


def _native_speeds(stash: Any, rows: np.ndarray[Any, Any]) -> dict[str, float]:
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        rows.tofile(file.name)
        command = ["tensorstash_benchmark", stash.address, file.name, str(rows[0].nbytes), str(WINDOW_SECONDS)]
        lines = subprocess.check_output(command, text=True).splitlines()
    return {figure: float(speed) for figure, speed in map(str.split, lines)}


def _element_sizes(folder: Path) -> None:
    def rows(stash: Any) -> Iterator[list[str]]:
        for size, (label, count) in SIZES.items():
            values = _values(size * count).reshape(count, -1)
            for interface, measure in (("Python", _python_speeds), ("C++", _native_speeds)):
                speeds = measure(stash, values).values()
                cells = [
                    f"{size / speed * 1e9:,.0f} ns" if size < 2**20 else f"{speed / 1e9:.1f} GB/s" for speed in speeds
                ]
                yield [label, interface, *cells]

    with _serving(folder) as stash:
        _table(["Element", "From", "Durable write", "`ds[i]`", "Batches of 1", "Batches of 4,096"], rows(stash))


def _client(address: str, number: int, rows: np.ndarray[Any, Any], barrier: Barrier, results: Any) -> None:
    import tensorstash as ts

    stash = ts.connect(address)
    barrier.wait()
    _write(stash, f"client{number}", rows)
    barrier.wait()
    figures = []
    for decode in ("mapped", "client"):
        sizes = _batch_sizes(ts.connect(address, decode=decode).dataset("shared"), 32)
        _speed(sizes, 2 * WINDOW_SECONDS)
        barrier.wait()
        figures.append(_speed(sizes, 3 * WINDOW_SECONDS))
    results.put([*figures, sum(_is_ours(thread.id) for thread in psutil.Process().threads())])


def _is_ours(thread: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/task/{thread}/comm").read_text().strip() == "tensorstash"
    return False


def _clients(folder: Path) -> None:
    values = _values(CLIENT_BYTES).reshape(-1, 2**14)

    def row(stash: Any, count: int) -> list[str]:
        barrier, results = harness.FORK.Barrier(count + 1), harness.FORK.SimpleQueue()
        clients = [
            harness.FORK.Process(target=_client, args=(stash.address, number, part, barrier, results))
            for number, part in enumerate(np.split(values, count))
        ]
        for client in clients:
            client.start()
        barrier.wait()
        write = CLIENT_BYTES / _seconds(barrier.wait)
        barrier.wait()
        barrier.wait()
        mapped, socket, threads = zip(*(results.get() for _ in clients), strict=True)
        for number, client in enumerate(clients):
            client.join()
            stash.delete(f"client{number}")
        return [
            str(count),
            *(f"{speed / 1e9:.1f} GB/s" for speed in (write, sum(mapped), sum(socket))),
            str(max(threads)),
        ]

    with _serving(folder) as stash:
        _write(stash, "shared", values)
        header = [
            "Client processes",
            "Durable write",
            "Mapped batches",
            "Batches over a socket",
            "Threads added to each",
        ]
        _table(header, (row(stash, count) for count in (1, 8, 64)))


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _length(folder: Path) -> None:
    import tensorstash as ts

    step = LONG_LENGTH // 100
    with _serving(folder) as stash:
        with stash.writer("long") as writer:
            for start in range(0, LONG_LENGTH, step):
                writer.append_batch({"id": np.arange(start, start + step), "x": _values(16 * step).reshape(step, 4)})
        peak = _peak_megabytes(stash.status()["pid"])
    harness.evict(folder)
    restart = _seconds(lambda: ts.serve(folder))
    with _serving(folder) as stash:
        opening = _seconds(lambda: stash.dataset("long")[LONG_LENGTH // 2])
        sum(1 for _ in stash.dataset("long").loader(4096))
        peak = max(peak, _peak_megabytes(stash.status()["pid"]))
    cells = [f"{restart * 1e3:.0f} ms", f"{opening * 1e3:.1f} ms", f"{peak:.0f} MiB"]
    _table(
        ["Elements", "Restart, cold", "Open and read one, cold", "Daemon's peak memory"], [[f"{LONG_LENGTH:,}", *cells]]
    )


def _fields(folder: Path) -> None:
    import tensorstash as ts

    def row(stash: Any, decode: str) -> list[str]:
        dataset = ts.connect(stash.address, decode=decode).dataset("pairs")

        def microseconds(fields: list[str] | None) -> str:
            times = [_seconds(lambda: dataset.batch(range(32), fields=fields)) for _ in range(15)]
            return f"{statistics.median(times) * 1e6:,.0f} µs"

        return [f"`{decode}`", microseconds(None), microseconds(["label"])]

    with _serving(folder) as stash:
        _write(stash, "pairs", ({"x": x, "label": i} for i, x in enumerate(_values(2**25).reshape(32, -1))))
        header = ["`decode=`", "32 elements of 1 MiB", "Their labels alone"]
        _table(header, (row(stash, decode) for decode in ("mapped", "client", "daemon")))


PARTS = {"sizes": _element_sizes, "clients": _clients, "length": _length, "fields": _fields}


def run(arguments: argparse.Namespace) -> int:
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts.split(","):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            PARTS[name](Path(folder))
    return 0
