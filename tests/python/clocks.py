"""A clock for other processes, so that a test of a time limit neither waits for it nor races against it."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import time
from pathlib import Path


class _Setting(ctypes.Structure):
    _fields_ = (("stopped_at", ctypes.c_int64), ("advanced", ctypes.c_int64))


def build_library(folder):
    library = folder / "clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("clock.c")], check=True)
    return library


class Clock:
    """The steady clock, and time(), of each process that is started with `environment`."""

    def __init__(self, library, path):
        path.write_bytes(bytes(_Setting()))
        with path.open("r+b") as file:
            self._setting = _Setting.from_buffer(mmap.mmap(file.fileno(), 0))
        self.environment = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}", "TEST_CLOCK": str(path)}

    def advance(self, seconds):
        self._setting.advanced += round(seconds * 1e9)

    @contextlib.contextmanager
    def stopped(self):
        """The steady clock moves only by `advance`, and by a process's own sleeps, which return at once.

        Afterwards it catches up. A daemon needs that in order to stop.
        """
        self._setting.stopped_at = time.monotonic_ns()
        try:
            yield
        finally:
            self._setting.stopped_at = 0
