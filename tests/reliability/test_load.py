import contextlib
import os
import resource
import selectors
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import wire
from rig import KIB, MIB, Daemon, cpu_seconds, descriptors, element, keys_in, memory, rounds, write
from wire import Peer

import tensorstash as ts
from waiting import PATIENCE_SECONDS, wait_until

READ_PATHS = ["mapped", "client", "daemon"]


def memory_bound(connections, writers, cores):
    """As docs/reliability.md states it."""
    return 256 * MIB + cores * 16 * MIB + connections * 128 * KIB + writers * 3 * MIB


@pytest.fixture
def cores(daemon):
    return len(os.sched_getaffinity(daemon.pid))


def send_all_at_once(unsent):
    """Sends each peer's bytes as fast as the daemon takes them, until it has them all or has hung up."""
    with selectors.DefaultSelector() as selector:
        for peer in unsent:
            peer.setblocking(False)
            selector.register(peer, selectors.EVENT_WRITE)
        while unsent:
            ready = selector.select(PATIENCE_SECONDS)
            assert ready, "the daemon has stopped reading"
            for key, _ in ready:
                peer = key.fileobj
                try:
                    unsent[peer] = memoryview(unsent[peer])[peer.send(unsent[peer]) :]
                except ConnectionError:
                    unsent[peer] = b""
                if not unsent[peer]:
                    selector.unregister(peer)
                    del unsent[peer]


def most_of_a_frame(kind, size):
    return wire.header(kind, size) + bytes(size - 1)


def test_stalled_clients_neither_starve_the_others_nor_fill_the_memory(daemon, cores, cleanup, tally):
    stash = daemon.connect()
    write(stash, "served", range(8), 768 * KIB, metadata="m" * (MIB - 2))
    read = wire.read_request(stash.info("served")["version"], list(range(8)) * 100)
    # How many of each, whether they are writers, and all that they will ever send. None of them reads.
    kinds = [
        (80, False, b"\x10\0\0"),
        (80, False, wire.header(wire.CONTROL, 4 * MIB)),
        (20, False, most_of_a_frame(wire.CONTROL, 64 * KIB)),
        (80, True, most_of_a_frame(wire.DATA, MIB)),
        (40, True, most_of_a_frame(wire.DATA, 4 * MIB)),
        (160, False, read),
        (40, False, wire.request(wire.INFO, b"served") * 20),
    ]
    before, unsent = memory(daemon.pid, "VmHWM"), {}
    for count, is_writer, sent in kinds:
        for _ in range(count):
            peer = cleanup.enter_context(Peer(daemon))
            if is_writer:
                peer.open_writer(f"stalled {len(unsent)}")
            unsent[peer] = sent
    clients = len(unsent)
    assert clients == 500
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send_all_at_once, unsent)
        while True:
            is_last = sending.done()
            write(stash, "honest", range(95, 105), mode="replace")
            for decode in READ_PATHS:
                assert keys_in(daemon.connect(decode).dataset("honest")) == list(range(95, 105))
            if is_last:
                break
        sending.result()
    growth = memory(daemon.pid, "VmHWM") - before
    tally["bytes of daemon memory for 500 stalled clients"] = growth
    assert growth < memory_bound(clients, 1, cores)  # The stalled writers have stored nothing.
    cleanup.close()
    wait_until(lambda: stash.status()["connections"] == 1, "the daemon holds on to clients that have left")


def test_clients_that_drip_cannot_keep_the_frame_budget(daemon, cleanup):
    drippers = [cleanup.enter_context(Peer(daemon)) for _ in range(20)]
    for number, peer in enumerate(drippers):
        peer.open_writer(f"dripping {number}")
        peer.sendall(wire.header(wire.DATA, 4 * MIB) + bytes(64 * KIB))
    with ThreadPoolExecutor(1) as pool:
        honest = pool.submit(write, daemon.connect(), "honest", range(95, 105))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not honest.done() and time.monotonic() < deadline:
            time.sleep(0.2)
            for peer in drippers:
                with contextlib.suppress(ConnectionError):
                    peer.send(b"\0")
        served = honest.done()
        cleanup.close()
    assert served
    assert keys_in(daemon.connect().dataset("honest")) == list(range(95, 105))


def test_a_pause_in_mid_frame_is_harmless_when_nobody_waits(daemon):
    sent = wire.frame(wire.DATA, wire.first_element(wire.array_schema(1), [100 * KIB] * 2, b"x" * 100 * KIB))
    with Peer(daemon) as peer:
        peer.open_writer("paused")
        peer.sendall(sent[:-1])
        time.sleep(2.5)
        peer.call(sent[-1:] + wire.request(wire.CLOSE))
    assert daemon.connect().dataset("paused")[0].tobytes() == b"x" * 100 * KIB


@pytest.fixture
def slowed_daemon(tmp_path, slow_disk, monkeypatch):
    """It has a remote."""
    (tmp_path / "remote").mkdir()
    for variable, value in slow_disk.environment().items():
        monkeypatch.setenv(variable, value)
    with Daemon(tmp_path / "data", settings=f'remote = "file://{tmp_path}/remote"') as started:
        yield started


def test_a_wait_for_the_lock_file_holds_up_no_client(slowed_daemon, slow_disk):
    with slow_disk.holding("touch"):
        wait_until(slow_disk.has_held)
        Peer(slowed_daemon).close()


def test_readers_that_leave_a_busy_copy_hold_up_no_client(slowed_daemon, slow_disk):
    stash = slowed_daemon.connect()
    write(stash, "d", range(4), MIB)
    stash.push("d")
    stash.delete("d")
    copy = stash.dataset("d")
    assert keys_in(copy, MIB) == list(range(4))
    # As many as the event loop may have threads.
    readers = [Peer(slowed_daemon) for _ in range(8)]
    for reader in readers:
        reader.sendall(wire.read_request(copy.version, 100 * [0]))
        assert reader.recv(1)
    with ThreadPoolExecutor(1) as pool, slow_disk.holding("lock"):
        opening = pool.submit(stash.dataset, "d")
        wait_until(slow_disk.has_held)
        for reader in readers:
            reader.close()
        for _ in range(10):
            Peer(slowed_daemon).close()
    assert keys_in(opening.result(), MIB) == list(range(4))


@pytest.fixture
def clocked_daemon(tmp_path, clock, monkeypatch):
    for variable, value in clock.environment.items():
        monkeypatch.setenv(variable, value)
    with Daemon(tmp_path / "data") as started:
        yield started


def test_many_busy_clients_are_all_served(clocked_daemon, clock, tally):
    daemon, cores = clocked_daemon, len(os.sched_getaffinity(clocked_daemon.pid))
    clients = rounds(100, 500)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    everyone, before = threading.Barrier(clients, timeout=PATIENCE_SECONDS), memory(daemon.pid, "VmHWM")

    def write_and_read(number):
        stash, name = daemon.connect(READ_PATHS[number % 3]), f"busy {number}"
        with stash.writer(name) as writer:
            everyone.wait()
            writer.append(element(number, 3 * MIB // 2))
        assert keys_in(stash.dataset(name), 3 * MIB // 2) == [number]
        stash.delete(name)

    # Or a client that waits its turn for a core could pass for one that has stalled.
    with clock.stopped(), ThreadPoolExecutor(clients) as pool:
        list(pool.map(write_and_read, range(clients)))
    growth = memory(daemon.pid, "VmHWM") - before
    tally[f"bytes of daemon memory for {clients} busy writers"] = growth
    assert growth < memory_bound(2 * clients, clients, cores)
    daemon.wait_until_empty()


def test_a_daemon_out_of_descriptors_neither_spins_nor_dies(daemon, cleanup):
    stash = daemon.connect()
    write(stash, "data", range(20))
    writer = stash.writer("unfinished")
    writer.append(element(0))
    writer.flush()
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (64, 64))
    for _ in range(100):
        # With a hello, or they would be dropped in a few seconds.
        cleanup.enter_context(Peer(daemon, greet=False)).sendall(wire.request(wire.HELLO, wire.field(1, 1)))
    wait_until(lambda: descriptors(daemon.pid) == 64, "the daemon has descriptors left")

    spent = cpu_seconds(daemon.pid)
    time.sleep(1.5)
    assert cpu_seconds(daemon.pid) - spent < 0.2
    assert stash.list() == ["data"]
    with pytest.raises(ts.ResourceExhausted, match="Too many open files"):
        stash.dataset("data")
    with pytest.raises(ts.ResourceExhausted, match="Too many open files"):
        writer.flush()

    cleanup.close()
    wait_until(lambda: stash.status()["connections"] == 1, "the daemon holds on to clients that have left")
    assert keys_in(daemon.connect("client").dataset("data")) == list(range(20))
    stash.writer("unfinished", mode="resume").close()
    assert keys_in(stash.dataset("unfinished")) == [0]
