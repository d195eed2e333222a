"""A real mount on which every system call waits, as on NFS when its server has gone."""

import contextlib
import ctypes
import os

import pytest

_MNT_DETACH = 2


@contextlib.contextmanager
def hung(folder):
    """Covers the folder with a FUSE mount that nobody serves. At the end, the calls that wait fail."""
    libc = ctypes.CDLL(None)
    try:
        device = open("/dev/fuse", "r+b", buffering=0)  # noqa: SIM115
    except OSError:
        pytest.skip("this system gives no access to /dev/fuse")
    with device:
        options = f"fd={device.fileno()},rootmode=40000,user_id={os.geteuid()},group_id={os.getegid()}"
        if libc.mount(b"hung", bytes(folder), b"fuse", ctypes.c_ulong(0), options.encode()) != 0:
            pytest.skip("this system does not allow a FUSE mount")
        try:
            yield
        finally:
            libc.umount2(bytes(folder), _MNT_DETACH)
