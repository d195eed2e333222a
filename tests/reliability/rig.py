"""A daemon to kill and restart, elements that can be checked, and measures of a process."""

import gc
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorstash as ts
from daemons import PROGRAM
from waiting import PATIENCE_SECONDS, wait_until

SOAK = os.environ.get("TENSORSTASH_SOAK") == "1"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FORK = multiprocessing.get_context("fork")

_NOISE = np.random.default_rng(0).integers(0, 256, 4 * MIB, dtype=np.uint8)


def rounds(short, soak):
    return soak if SOAK else short


def element(key, size=None):
    """Incompressible, and different for each key. Most are small; some have chunks, and a few span frames."""
    if size is None:
        size = 5 * MIB // 2 if key % 211 == 100 else 20_000 if key % 7 == 3 else key * 37 % 2000
    start = key * 7919 % MIB
    return {"key": key, "data": _NOISE[start : start + size]}


def is_element(found, key, size=None):
    return found["key"] == key and np.array_equal(found["data"], element(key, size)["data"])


def keys_in(dataset, size=None):
    """Reads a whole dataset, and checks each element's bytes against its key."""
    keys = []
    for found in dataset:
        assert is_element(found, found["key"], size)
        keys.append(found["key"])
    return keys


def write(stash, name, keys, size=None, **options):
    with stash.writer(name, **options) as writer:
        for key in keys:
            writer.append(element(key, size))


def memory(pid, figure):
    """One of the sizes in /proc/PID/status, in bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{figure}:")) * KIB


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cap(pid, more_bytes=256 * MIB, more_seconds=10):
    """Lets a process allocate and compute only so much more."""
    resource.prlimit(pid, resource.RLIMIT_DATA, (memory(pid, "VmData") + more_bytes,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (int(cpu_seconds(pid)) + more_seconds,) * 2)


def in_child(action):
    """Runs `action` in a forked process, where it must succeed."""
    child = FORK.Process(target=action)
    child.start()
    child.join(PATIENCE_SECONDS)
    child.kill()
    child.join()
    assert child.exitcode == 0


class Daemon:
    """A child tensorstashd. Clients reach it by a Unix socket, so they never start one themselves."""

    def __init__(self, folder, namespace=None, settings=""):
        self._scratch = tempfile.TemporaryDirectory()
        self._namespace = namespace
        self._folder = folder
        self.socket = Path(self._scratch.name, "socket")
        self.address = f"unix:{self.socket}"
        self.settings = self.socket.with_name("settings.toml")
        self.settings.write_text(settings)
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        try:
            if self.process and self.process.returncode is None:
                self.stop()
        finally:
            self._scratch.cleanup()

    @property
    def pid(self):
        return self.process.pid

    @property
    def versions(self):
        return (self._namespace.reach(self._folder) if self._namespace else self._folder) / "versions"

    def options(self):
        # The idle time ends a daemon whose test run was killed.
        return ["--config", self.settings, "--data", self._folder, "--listen", self.address, "--idle-exit", "300"]

    def spawn(self):
        prefix = self._namespace.prefix if self._namespace else []
        self.process = subprocess.Popen([*prefix, PROGRAM, *self.options()])

    def start(self):
        self.spawn()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.connect().close()
            except ts.Unavailable:
                assert self.process.poll() is None and time.monotonic() < deadline, "the daemon did not start"
                time.sleep(0.002)

    def connect(self, decode="mapped"):
        return ts.connect(self.address, decode=decode)

    def kill(self):
        assert self.process.poll() is None, "the daemon died by itself"
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_SECONDS) == 0
        finally:
            self.process.kill()

    def files_of(self, name, pattern):
        return sorted((self.versions / self.connect().info(name)["version"]).glob(pattern))

    def listing(self):
        """Every version, sealed or filling."""
        return self.connect()._connection.list(False)

    def check_no_orphans(self):
        """There is a folder for each listed version and no other, and it holds what its manifest lists."""
        listed = {version["version"]: version for version in self.listing()}
        assert sorted(os.listdir(self.versions)) == sorted(listed)
        for folder, version in listed.items():
            names = set(os.listdir(self.versions / folder))
            segments = {name for name in names if name.endswith(".segment")}
            assert len(segments) == version["segments"]
            assert names - segments - {"index"} == {"manifest", "manifest.copy"}

    def wait_until_empty(self):
        gc.collect()
        wait_until(lambda: not os.listdir(self.versions), "a deleted version's files are still there")
