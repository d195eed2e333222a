"""The ways in which a peer can use more than one core."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from ..harness import CORES, FORK

Work = Callable[[Any], Any]


class Workers:
    """Maps `work` over tasks in order. `mode` is "serial", "threads" or "processes"; the last two use every core.

    At most `slots` results are alive or under way at once, so task i may reuse the buffer of task i - slots.
    """

    def __init__(self, mode: str, work: Work, cleanup: contextlib.ExitStack) -> None:
        self.slots = self.slots_for(mode)
        self._work = work
        self._threads = cleanup.enter_context(ThreadPoolExecutor(CORES)) if mode == "threads" else None
        self._pipes = itertools.cycle([self._fork(cleanup) for _ in range(CORES if mode == "processes" else 0)])

    @staticmethod
    def slots_for(mode: str) -> int:
        return {"serial": 1, "threads": CORES + 2, "processes": 2 * CORES + 1}[mode]

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        if self.slots == 1:
            yield from map(self._work, tasks)
            return
        pending: collections.deque[Callable[[], Any]] = collections.deque()
        for task in tasks:
            pending.append(self._submit(task))
            if len(pending) == self.slots:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def _submit(self, task: Any) -> Callable[[], Any]:
        if self._threads:
            return self._threads.submit(self._work, task).result
        pipe = next(self._pipes)
        pipe.send(task)
        return pipe.recv

    def _fork(self, cleanup: contextlib.ExitStack) -> Connection:
        ours, theirs = FORK.Pipe()

        def serve() -> None:
            while True:
                theirs.send(self._work(theirs.recv()))

        process = FORK.Process(target=serve, daemon=True)
        process.start()
        theirs.close()
        cleanup.callback(process.join)
        cleanup.callback(process.kill)
        return ours
