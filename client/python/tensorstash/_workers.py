"""Making one epoch's batches in other processes."""

import collections
import concurrent.futures
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any

from tensorstash import _core
from tensorstash._batching import BatchOptions
from tensorstash._errors import Unavailable

if TYPE_CHECKING:
    from tensorstash._view import View

_BATCHES_AHEAD_EACH = 2

# In a worker:
_view: "View"
_batcher: _core.Batcher
_files: list[Connection]


def _start(view: "View", options: BatchOptions, files: list[Connection], stop: Connection, uses_torch: bool) -> None:
    global _view, _batcher, _files
    _view, _batcher, _files = view, _core.Batcher(*options, None), files
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_on_stop, args=[stop], daemon=True).start()
    if uses_torch:
        # Workers share the cores, and torch's thread pool does not survive a fork.
        importlib.import_module("torch").set_num_threads(1)


def _exit_on_stop(stop: Connection) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([stop, parent.sentinel])
    os._exit(0)


def _make_batch(positions: list[int], epoch: int, seed: int, file: int) -> None:
    _batcher.collate_to_file(_view._to_collate(positions, epoch, seed), positions, _files[file].fileno())


def batches(
    view: "View", options: BatchOptions, batcher: _core.Batcher, plan: _core.Epoch, epoch: int, seed: int, workers: int
) -> Generator[Any, None, None]:
    """The processes end when the generator does. Batches travel in memory files, which need no room in /dev/shm."""
    steps = plan.steps()
    # As Connections, descriptors reach the workers however those are started.
    files = [Connection(os.memfd_create("tensorstash-batch")) for _ in range(workers * _BATCHES_AHEAD_EACH)]
    stop_reader, stop = multiprocessing.Pipe(duplex=False)
    arguments = view, options, files, stop_reader, "torch" in sys.modules
    pool = concurrent.futures.ProcessPoolExecutor(min(workers, steps), initializer=_start, initargs=arguments)
    pending: collections.deque[concurrent.futures.Future[None]] = collections.deque()
    owner = os.getpid()

    def submit(step: int) -> None:
        if step < steps:
            pending.append(pool.submit(_make_batch, plan.indices_of(step), epoch, seed, step % len(files)))

    try:
        for step in range(len(files)):
            submit(step)
        for step in range(steps):
            pending[0].result()
            pending.popleft()
            batch = batcher.from_file(files[step % len(files)].fileno())
            submit(step + len(files))
            yield batch
    except BrokenProcessPool as error:
        raise Unavailable(
            "a worker of this loader has died, perhaps for lack of memory. The next loop goes on from here, and "
            "workers=0 runs the same code in this process"
        ) from error
    finally:
        if os.getpid() == owner:
            if not all(future.done() for future in pending):
                stop.send_bytes(b"")
            pool.shutdown()
