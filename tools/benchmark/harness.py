"""Runs a measurement in a process of its own, and counts its time, CPU and memory with those of its helpers."""

import contextlib
import dataclasses
import multiprocessing
import os
import resource
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")
MEMORY_POLL_SECONDS = 0.02
TRIAL_SECONDS_MAX = 900


class TrialFailed(Exception):
    """A measurement raised, crashed or hung."""


def _family(pid: int) -> list[int]:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return []
    return [pid, *(member for child in children for member in _family(int(child)))]


def _private_bytes(pid: int) -> int:
    """Resident memory that is not page cache, which the kernel could take back. 0 once the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon:", "RssShmem:")))


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # the clock that clock_getcpuclockid(3) returns


@dataclasses.dataclass
class Usage:
    seconds: float = 0
    cpu_seconds: float = 0


class Meter:
    """Handed to a measurement. Its parent polls the memory, so that polling never competes for the GIL."""

    def __init__(self) -> None:
        self._pid, self._server, self._baseline, self._peak = (FORK.RawValue("q", 0) for _ in range(4))

    def start(self) -> None:
        """Counts memory from now on: what the process holds already is the benchmark's, not the store's."""
        self._baseline.value = _private_bytes(os.getpid())
        self._pid.value = os.getpid()

    def include(self, server: int | None) -> None:
        """Counts a detached server too. Child processes are counted without being named."""
        self._server.value = server or 0

    def _processes(self) -> set[int]:
        return {*_family(self._pid.value), *_family(self._server.value)}

    def _cpu_seconds(self) -> float:
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        return reaped.ru_utime + reaped.ru_stime + sum(map(_cpu_seconds, self._processes()))

    def poll(self) -> None:
        total = 0
        for pid in self._processes():
            with contextlib.suppress(OSError):
                forked = os.path.samefile(f"/proc/{pid}/exe", "/proc/self/exe")
                total += max(0, _private_bytes(pid) - (self._baseline.value if forked else 0))
        self._peak.value = max(self._peak.value, total)

    @property
    def peak_bytes(self) -> int:
        self.poll()
        return int(self._peak.value)

    @contextlib.contextmanager
    def timing(self) -> Iterator[Usage]:
        usage, cpu_before, before = Usage(), self._cpu_seconds(), time.perf_counter()
        yield usage
        usage.seconds = time.perf_counter() - before
        usage.cpu_seconds = self._cpu_seconds() - cpu_before

    def kill(self, with_server: bool) -> None:
        for pid in self._processes() if with_server else _family(self._pid.value):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def isolated(measurement: Callable[[Meter], T]) -> T:
    """Calls `measurement` in a forked child, which inherits the imports and the data but leaves no state behind."""
    meter = Meter()
    receiver, sender = FORK.Pipe(duplex=False)

    def run() -> None:
        try:
            sender.send((measurement(meter), None))
        except Exception:  # noqa: BLE001 - the parent raises it
            sender.send((None, traceback.format_exc()))

    child = FORK.Process(target=run)
    child.start()
    deadline = time.monotonic() + TRIAL_SECONDS_MAX
    outcome: tuple[Any, str | None] | None = None
    try:
        while not receiver.poll(MEMORY_POLL_SECONDS) and child.is_alive() and time.monotonic() < deadline:
            meter.poll()
        outcome = receiver.recv() if receiver.poll() else None
    finally:
        meter.kill(with_server=outcome is None)  # a library may have left workers running
        child.kill()
        child.join()
        receiver.close()
        sender.close()
    if outcome is None:
        raise TrialFailed(f"crashed or hung (exit status {child.exitcode})")
    result: T = outcome[0]
    if outcome[1] is not None:
        raise TrialFailed(outcome[1])
    return result


def stop(pid: int) -> None:
    """Asks a server that is not our child to exit, and waits until it has."""
    with contextlib.suppress(psutil.NoSuchProcess):
        server = psutil.Process(pid)
        server.terminate()
        while server.status() != psutil.STATUS_ZOMBIE or server.num_threads() > 1:
            time.sleep(0.002)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _descriptors(paths: Iterable[Path]) -> Iterator[int]:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in _files(folder))


def sync(folder: Path) -> None:
    """Makes a folder and all in it durable."""
    for descriptor in _descriptors([*_files(folder), *folder.glob("**/")]):
        os.fsync(descriptor)


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache. Mapped pages would stay, so no reader may have them open."""
    for descriptor in _descriptors(_files(folder)):
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def preload(folder: Path) -> None:
    """Brings a folder's files into the page cache."""
    buffer = bytearray(2**20)
    for descriptor in _descriptors(_files(folder)):
        while os.readv(descriptor, [buffer]):
            pass
