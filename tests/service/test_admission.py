"""Neither strangers nor one user can keep others from the daemon."""

import os
import re
import resource
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from manager import is_welcome, keys_in, say_hello, write

import tensorstash as ts
from waiting import PATIENCE_SECONDS, wait_until

NOBODY = 65534


@pytest.fixture(autouse=True)
def many_descriptors(cleanup):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 5000:
        pytest.skip(f"a process may have only {hard} descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))


def peak_memory(service):
    lines = Path(f"/proc/{service.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024


def descriptors(service):
    return len(os.listdir(f"/proc/{service.process.pid}/fd"))


def tls_hello():
    sent = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname="host").do_handshake()
    return sent.read()


def test_a_flood_of_strangers_gets_little_and_keeps_nobody_out(tls, clock, cleanup):
    def dial(source):
        return cleanup.enter_context(socket.create_connection(("127.0.0.1", tls.port), PATIENCE_SECONDS, (source, 0)))

    tls.stop()
    tls.start(**clock.environment)
    # No stranger's time is up before the end, however long the flood takes.
    cleanup.enter_context(clock.stopped())
    tls.sockets[0].listen(4096)
    write(tls.connect(), "data", range(5))
    memory_before, descriptors_before = peak_memory(tls), descriptors(tls)
    context = ssl.create_default_context(cafile=tls.ca)
    slow = dial("127.0.0.1")
    # Nothing, half a handshake, and the claim of a hello of 128 KiB.
    openings = [b"", tls_hello(), b"\x16\x03\x01\x40\x00\x01\x02\x00\x00" + bytes(16380)]
    for number in range(2100):
        dial("127.0.0.2").sendall(openings[number % 3])
    # Older than all of them, but from another host.
    with context.wrap_socket(slow, server_hostname="localhost") as secured:
        assert is_welcome(say_hello(secured, tls.secret))
    assert keys_in(tls.connect_with_tls().dataset("data")) == list(range(5))
    assert descriptors(tls) < descriptors_before + 1100
    if not re.search("lib[at]san", Path(f"/proc/{tls.process.pid}/maps").read_text()):
        assert peak_memory(tls) - memory_before < 1024 * 96 * 1024
    clock.advance(6)
    wait_until(lambda: descriptors(tls) < descriptors_before + 10)


def connect_as(user, path):
    peer = socket.socket(socket.AF_UNIX)
    os.seteuid(user)
    try:
        peer.connect(str(path))
    finally:
        os.seteuid(0)
    return peer


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@needs_root
def test_one_users_stalled_clients_do_not_hold_up_another(service, folder, clock, cleanup):
    service.start("--listen", f"unix:{folder}/socket", **clock.environment)
    pool = cleanup.enter_context(ThreadPoolExecutor(1))
    # They would take all the memory for frames, and with no time passing, none is dropped.
    cleanup.enter_context(clock.stopped())
    stalled = [cleanup.enter_context(connect_as(NOBODY, folder / "socket")) for _ in range(100)]
    for peer in stalled:
        assert is_welcome(say_hello(peer))
        peer.sendall(struct.pack("<I4s", 4 << 20, b"TSTC") + bytes(40_000))
    stash = service.connect(decode="client")
    pool.submit(write, stash, "data", range(10), 1 << 20).result(PATIENCE_SECONDS)
    assert pool.submit(keys_in, stash.dataset("data")).result(PATIENCE_SECONDS) == list(range(10))
    assert stash.status()["connections"] > 100, "it was served only once the others had been dropped"


@needs_root
def test_one_user_cannot_take_every_connection(service, folder, cleanup):
    service.start("--listen", f"unix:{folder}/socket")

    def greet_as(user):
        return say_hello(cleanup.enter_context(connect_as(user, folder / "socket")))

    assert all(is_welcome(greet_as(NOBODY)) for _ in range(3072))
    assert b"kept for others" in greet_as(NOBODY)
    assert is_welcome(greet_as(NOBODY - 1))
    assert ts.connect(f"unix:{folder}/socket").list() == []
