"""Elements that can be checked, hosts as processes, and ways to hold up the remote."""

import concurrent.futures
import ctypes
import os
import signal
import struct
import threading

import numpy as np
import pytest
from faulty_proxy import pass_on

import tensorstash as ts
from daemons import stop
from sources import FORK
from waiting import PATIENCE_SECONDS

_NOISE = np.random.default_rng(0).integers(0, 256, 1 << 20, dtype=np.uint8)
ELEMENT_BYTES = 20_000


def element(key):
    start = key * 7919 % (len(_NOISE) - ELEMENT_BYTES)
    return {"key": key, "data": _NOISE[start : start + ELEMENT_BYTES]}


def key_of(found):
    assert np.array_equal(found["data"], element(found["key"])["data"])
    return found["key"]


def keys_in(dataset):
    return [key_of(found) for found in dataset]


def write(stash, keys, mode="create", name="d"):
    with stash.writer(name, mode) as writer:
        for key in keys:
            writer.append(element(key))


def write_in_segments(stash, count):
    """Ten elements in each."""
    for first in range(0, 10 * count, 10):
        write(stash, range(first, first + 10), "extend")


def refusal(action, *arguments):
    with pytest.raises(ts.Error) as raised:
        action(*arguments)
    return raised.value


def kill_daemon(stash):
    stop(stash.status()["pid"], signal.SIGKILL)


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def make_newer(objects, key):
    """Gives a manifest or a part the next format's number, and a checksum to match."""
    data = objects.get(key)
    covered = data[:6] + struct.pack("<H", struct.unpack_from("<H", data, 6)[0] + 1) + data[8:-8]
    hash_of = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    hash_of.restype = ctypes.c_uint64
    objects.put(key, covered + struct.pack("<Q", hash_of(covered, ctypes.c_size_t(len(covered)))))


def segments_in(objects):
    return [key for key in objects.keys() if key.endswith(".segment")]  # noqa: SIM118


def in_thread(action, *arguments, **options):
    """Its `result()` is the action's."""
    pool = concurrent.futures.ThreadPoolExecutor(1)
    future = pool.submit(action, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def in_process(variables, action, *arguments, **options):
    def run():
        os.environ.update({name: str(value) for name, value in variables.items()})
        action(*arguments, **options)

    process = FORK.Process(target=run)
    process.start()
    return process


class Gate:
    """A fault that holds requests until the end of a `with` block, and then passes them on, or `then`."""

    def __init__(self, then=pass_on):
        self._then, self._arrivals, self._open = then, threading.Semaphore(0), threading.Event()

    def __call__(self, request):
        self._arrivals.release()
        self._open.wait(PATIENCE_SECONDS)
        self._then(request)

    def await_request(self):
        assert self._arrivals.acquire(timeout=PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.set()
