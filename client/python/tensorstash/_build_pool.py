"""Running a build's function in forked processes, which is what lets it be a lambda or come from a notebook."""

import collections
import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import random
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Generator, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from tensorstash._build_work import Function, Piece, pieces_of
from tensorstash._errors import Error, Unavailable

_TASK = struct.Struct("<QQ")
_HEADER = struct.Struct("<qQ")
"""A piece's `done` or one of the two below, then the size of what follows."""
_MIDWAY, _FAILED = -1, -2

_TASKS_EACH = 2
_TASK_SECONDS = 0.05
_WAKE_SECONDS = 0.25
_HELD_BYTES_MAX = 256 << 20
"""Of results that wait for earlier inputs. Past it, their workers wait too."""
_PIECE_OVERHEAD_BYTES = 1024
_SOCKET_BYTES = 4 << 20


class WorkerTraceback(Exception):
    """Where in a worker process an exception was raised."""


@dataclasses.dataclass
class _Task:
    positions: range
    results: collections.deque[Piece | BaseException] = dataclasses.field(default_factory=collections.deque)


@dataclasses.dataclass
class _Worker:
    process: BaseProcess
    line: socket.socket
    tasks: collections.deque[_Task] = dataclasses.field(default_factory=collections.deque)
    busy_since: float = 0


def pieces(function: Function, inputs: Sequence[Any], first: int, workers: int) -> Generator[Piece | None, None, None]:
    """In the order of the inputs, with a None now and then while it waits. The processes end when it does."""
    pool = _Pool(first, len(inputs))
    try:
        for _ in range(min(workers, len(inputs) - first)):
            pool.start_worker(function, inputs)
        yield from pool.run()
    finally:
        pool.stop()


class _Pool:
    def __init__(self, first: int, end: int) -> None:
        self._next, self._end = first, end
        self._workers: list[_Worker] = []
        self._tasks: collections.deque[_Task] = collections.deque()
        self._task_size = 1
        self._held_bytes = 0

    def start_worker(self, function: Function, inputs: Sequence[Any]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            inherited = [ours, *(worker.line for worker in self._workers)]
            process = multiprocessing.get_context("fork").Process(
                target=_work, args=(function, inputs, theirs, inherited)
            )
            process.start()
        self._workers.append(_Worker(process, ours))

    def run(self) -> Generator[Piece | None, None, None]:
        while self._deal():
            yield None
            self._collect()
            self._deal()
            while self._tasks and self._tasks[0].results:
                result = self._tasks[0].results.popleft()
                if isinstance(result, BaseException):
                    raise result
                self._held_bytes -= len(result.flat) + _PIECE_OVERHEAD_BYTES
                if result.done == self._tasks[0].positions.stop:
                    self._tasks.popleft()
                yield result

    def stop(self) -> None:
        for worker in self._workers:
            worker.line.close()
            if worker.tasks:
                worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def _deal(self) -> bool:
        """Returns whether any task is left. A slow task is not queued behind another, as a worker may come free."""
        for depth in range(_TASKS_EACH if self._task_size > 1 else 1):
            for worker in self._workers:
                if len(worker.tasks) == depth and self._next < self._end:
                    share = (self._end - self._next) // (_TASKS_EACH * len(self._workers))
                    task = _Task(range(self._next, self._next + max(1, min(self._task_size, share))))
                    self._next = task.positions.stop
                    self._tasks.append(task)
                    worker.tasks.append(task)
                    if depth == 0:
                        worker.busy_since = time.monotonic()
                    with contextlib.suppress(ConnectionError):  # Its death shows when it is read from.
                        worker.line.sendall(_TASK.pack(task.positions.start, task.positions.stop), socket.MSG_NOSIGNAL)
        return bool(self._tasks)

    def _collect(self) -> None:
        has_room = self._held_bytes < _HELD_BYTES_MAX
        busy = [worker for worker in self._workers if worker.tasks and (has_room or worker.tasks[0] is self._tasks[0])]
        ready = wait([worker.line for worker in busy], _WAKE_SECONDS)
        for worker in busy:
            if worker.line in ready:
                self._receive(worker)
            elif not ready and not worker.process.is_alive() and not wait([worker.line], 0):
                self._fail(worker, _death_of(worker))  # A process that it started holds its line open.

    def _receive(self, worker: _Worker) -> None:
        try:
            done, size = _HEADER.unpack(_read(worker.line, _HEADER.size))
            body = _read(worker.line, size)
        except (EOFError, ConnectionError):
            self._fail(worker, _death_of(worker))
            return
        if done == _FAILED:
            self._fail(worker, _exception_from(body))
            return
        task = worker.tasks[0]
        task.results.append(Piece(body, None if done == _MIDWAY else done))
        self._held_bytes += size + _PIECE_OVERHEAD_BYTES
        if done == task.positions.stop:
            worker.tasks.popleft()
            now = time.monotonic()
            fit = int(len(task.positions) * _TASK_SECONDS / max(now - worker.busy_since, 1e-6))
            self._task_size = max(1, min(fit, 2 * self._task_size))
            worker.busy_since = now

    def _fail(self, worker: _Worker, error: BaseException) -> None:
        """It is raised in its turn, so that all the inputs before it are kept."""
        worker.tasks[0].results.append(error)
        worker.tasks.clear()
        self._end = self._next


def _death_of(worker: _Worker) -> Error:
    worker.process.join()
    code, positions = worker.process.exitcode or 0, worker.tasks[0].positions
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    where = f"input {positions[0]}" if len(positions) == 1 else f"one of the inputs {positions[0]} to {positions[-1]}"
    return Unavailable(f"a worker {how} at {where}; the same build goes on from what is stored")


def _exception_from(body: bytes) -> BaseException:
    pickled, text = pickle.loads(body)
    error: BaseException = Error(f"a worker raised {text.strip().splitlines()[-1]}")
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled)
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return error


def _read(line: socket.socket, size: int) -> bytes:
    parts = []
    while size > 0:
        parts.append(line.recv(size, socket.MSG_WAITALL))
        if not parts[-1]:
            raise EOFError
        size -= len(parts[-1])
    return b"".join(parts)


def _send(line: socket.socket, done: int, body: bytes) -> None:
    try:
        line.sendall(_HEADER.pack(done, len(body)), socket.MSG_NOSIGNAL)
        line.sendall(body, socket.MSG_NOSIGNAL)
    except ConnectionError:
        sys.exit()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(function: Function, inputs: Sequence[Any], line: socket.socket, inherited: list[socket.socket]) -> None:
    for other in inherited:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Forked generators would all draw the same numbers.
    random.seed()
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random.getrandbits(63))
        torch.set_num_threads(1)
    while True:
        try:
            positions = range(*_TASK.unpack(_read(line, _TASK.size)))
        except (EOFError, ConnectionError):
            return
        try:
            for piece in pieces_of(function, inputs, positions):
                _send(line, _MIDWAY if piece.done is None else piece.done, piece.flat)
        except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001
            pickled = b""
            with contextlib.suppress(Exception):
                pickled = pickle.dumps(error)
            _send(line, _FAILED, pickle.dumps((pickled, traceback.format_exc())))
            return
