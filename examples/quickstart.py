"""Stores Fashion-MNIST, restarts the daemon, reads it back in shuffled batches and checks every byte.

The pictures are Zalando Research's, from Debian's package dataset-fashion-mnist. The store is temporary.
"""

import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorstash as ts

SOURCE = Path("/usr/share/datasets/fashion-mnist")
NAME = "fashion-mnist"
BATCH_SIZE = 256

Columns = dict[str, NDArray[Any]]


def read_idx(name: str, header_bytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes)


def preprocess() -> Columns:
    """What a training job would otherwise compute again in every epoch."""
    pixels = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read_idx("train-labels-idx1-ubyte.gz", 8).astype(np.int64)
    images = (pixels.astype(np.float32) / 255 - 0.286) / 0.353
    return {"image": images, "label": labels, "id": np.arange(len(labels))}


def write(folder: str, columns: Columns) -> float:
    """Returns the seconds until everything was durable."""
    with ts.serve(folder) as stash:
        start = time.perf_counter()
        with stash.writer(NAME) as writer:
            writer.append_batch(columns)
        return time.perf_counter() - start


def check_and_time(folder: str, columns: Columns) -> float:
    """Compares one shuffled epoch with the originals, and returns the seconds that the next takes."""
    with ts.serve(folder) as stash:
        loader = stash.dataset(NAME).loader(BATCH_SIZE, shuffle=True)
        seen: list[int] = []
        for batch in loader:
            seen += batch["id"].tolist()
            for field, original in columns.items():
                if batch[field].tobytes() != original[batch["id"]].tobytes():
                    sys.exit(f"the field {field} came back changed")
        if sorted(seen) != columns["id"].tolist():
            sys.exit("the epoch did not give each element exactly once")

        start = time.perf_counter()
        for _ in loader:
            pass
        return time.perf_counter() - start


def command(folder: str, *arguments: str) -> str:
    return subprocess.check_output(["tensorstash", "--address", folder, *arguments], text=True)


def stop_daemon(folder: str) -> None:
    """An embedded daemon also exits by itself, once it has been idle for a while."""
    pid = json.loads(command(folder, "status", "--json"))["pid"]
    os.kill(pid, signal.SIGTERM)
    # The link goes when the process ends, even if nothing reaps it.
    while os.path.exists(f"/proc/{pid}/exe"):
        time.sleep(0.01)


def main() -> None:
    columns = preprocess()
    count = len(columns["id"])
    size = sum(column.nbytes for column in columns.values())

    def speed(seconds: float) -> str:
        return f"{size / seconds / 1e9:.2f} GB/s, {count / seconds:,.0f} elements/s"

    with tempfile.TemporaryDirectory(prefix="tensorstash-") as folder:
        print(f"Stored {count:,} normalised pictures durably: {speed(write(folder, columns))}")
        stop_daemon(folder)
        seconds = check_and_time(folder, columns)
        print(f"Restarted the daemon and read them back: all {size:,} bytes match")
        print(f"Shuffled batches of {BATCH_SIZE}: {speed(seconds)}\n")
        print(command(folder, "info", NAME), end="")
        stop_daemon(folder)


if __name__ == "__main__":
    main()
