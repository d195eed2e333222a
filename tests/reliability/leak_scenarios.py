"""Run as a program, so that each scenario has a process to itself: SCENARIO ADDRESS DECODE COUNT."""

import contextlib
import gc
import re
import resource
import sys
import time
from pathlib import Path

from rig import MIB, descriptors, is_element, memory

import tensorstash as ts
from waiting import PATIENCE_SECONDS, wait_until


def open_and_drop(stash, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for step in range(count):
        assert is_element(stash.dataset(f"small {step % 10}")[step % 5], step % 5)


def abandon_loaders(stash, count):
    dataset = stash.dataset("large")
    for step in range(count):
        assert len(next(iter(dataset.loader(4, seed=step)))["key"]) == 4


def kill_workers(stash, count):
    import torch

    loader = torch.utils.data.DataLoader(stash.dataset("large"), batch_size=2, num_workers=2)
    for epoch in range(count):
        batches = iter(loader)
        assert next(batches)["key"].tolist() == [0, 1]
        if epoch % 2 == 0:
            # Told to stop first, or torch would take their deaths for a failure.
            torch.utils.data._utils.signal_handling._remove_worker_pids(id(batches))
            batches._worker_pids_set = False
            for worker in batches._workers:
                worker.kill()
        del batches


def drop_batches_late(stash, count):
    """The memory comes back to the pool when no decoding thread is left to release it."""
    batches = [stash.dataset("large").batch(range(64)) for _ in range(count)]
    wait_until(lambda: not decoding_threads())
    batches.clear()


def threads():
    """Each one's id and name."""
    found = set()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            found.add((thread.name, (thread / "comm").read_text().strip()))
    return found


def decoding_threads():
    return {(number, name) for number, name in threads() if name == "tensorstash"}


def usage(stash):
    gc.collect()
    stash.close()
    return {
        "descriptors": descriptors("self"),
        "mapped files": len(re.findall(r"/versions/.*(\.segment|/index)\b", Path("/proc/self/maps").read_text())),
        "memory": memory("self", "RssAnon"),
    }


def main(name, address, decode, count):
    stash, scenario = ts.connect(address, decode=decode), globals()[name]
    if scenario is kill_workers:
        scenario(stash, 2)  # Torch keeps a thread and some descriptors from its first workers on.
    allowed = usage(stash) | {"mapped files": 0}
    allowed["memory"] += 8 * MIB
    # Not a count, in which OpenBLAS's threads, which end at a fork, could hide new ones.
    others = threads() - decoding_threads()
    scenario(stash, int(count))

    def excess():
        over = {what: (used, allowed[what]) for what, used in usage(stash).items() if used > allowed[what]}
        return over or threads() - others

    deadline = time.monotonic() + PATIENCE_SECONDS
    while left := excess():
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
