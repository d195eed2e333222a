import contextlib
import http.client
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from manager import element, keys_in, write

import tensorstash as ts
from daemons import Daemons, reserve_port
from waiting import PATIENCE_SECONDS, wait_until


@pytest.fixture
def activated(service, folder):
    service.address = service.hold_unix_socket(folder / "socket")
    service.start()
    return service


def test_inherited_sockets_are_served_and_never_unlinked(service, folder):
    service.data.mkdir()
    addresses = [service.hold_unix_socket(path) for path in (folder / "one", folder / "two", service.data / "socket")]
    service.configure('listen = ["unix:one"]')
    assert service.start()["STATUS"] == f'Serving "{service.data}"'
    assert {ts.connect(address).status()["pid"] for address in addresses} == {service.process.pid}
    service.stop()
    assert all(os.path.exists(address.removeprefix("unix:")) for address in addresses)
    assert service.journal().startswith("<6>tensorstashd ")


def test_a_socket_of_the_wrong_kind_is_a_bad_setting(service, cleanup):
    service.sockets.append(cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)))
    service.spawn()
    assert service.process.wait(PATIENCE_SECONDS) == 78
    assert service.journal().startswith("<3>tensorstashd: InvalidArgument: ")


def test_a_stop_keeps_what_was_received(activated):
    stash = activated.connect()
    writer = stash.writer("unfinished")
    # The second is larger than a frame, so the first has been sent, though not flushed.
    writer.append(element(0))
    writer.append(element(1, 3 << 20))
    wait_until(lambda: sum(path.stat().st_size for path in activated.data.glob("versions/*/*.segment")) > 3000)
    activated.stop()
    activated.start()
    with stash.writer("unfinished", mode="resume") as resumed:
        assert len(resumed) >= 1
    assert keys_in(stash.dataset("unfinished"))[0] == 0


def while_restarting(service, restarts, *steps):
    """Repeats each step on a thread of its own, and restarts the daemon each time that all have come further."""
    done, counts = threading.Event(), [0] * len(steps)

    def repeat(place):
        while not done.is_set():
            steps[place]()
            counts[place] += 1

    with ThreadPoolExecutor(len(steps)) as pool:
        running = [pool.submit(repeat, place) for place in range(len(steps))]
        try:
            for _ in range(restarts):
                before = list(counts)
                wait_until(lambda: any(each.done() for each in running) or all(map(int.__gt__, counts, before)))  # noqa: B023
                service.stop()
                service.start()
        except BaseException:
            # Or the steps would wait for ever at a socket that no daemon serves.
            service.process.kill()
            for held in service.sockets:
                held.close()
            raise
        finally:
            done.set()
        for each in running:
            each.result()


def test_readers_and_loaders_ride_through_restarts(activated, decode):
    stash = activated.connect(decode=decode)
    write(stash, "train", range(64), 50_000)
    dataset = stash.dataset("train")
    loader = stash.dataset("train").loader(8, shuffle=True)

    def read():
        assert keys_in(dataset) == list(range(64))

    def train():
        assert sorted(key for batch in loader for key in batch["key"]) == list(range(64))

    def open_afresh():
        assert activated.connect(decode=decode).dataset("train")[5]["key"] == 5

    while_restarting(activated, 5, read, train, open_afresh)


def has_sockets_for_clients(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(each.type == socket.SOCK_STREAM for each in psutil.Process(process.pid).net_connections("unix"))
    return False


def test_a_request_that_must_not_be_repeated_happens_once(activated, clock):
    activated.stop()
    activated.start(**clock.environment)
    stash = activated.connect()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            write(stash, "doomed", range(1))
            assert stash.list() == ["doomed"]
            # The daemon finds the request and the signal at once.
            activated.process.send_signal(signal.SIGSTOP)
            deleting = pool.submit(stash.delete, "doomed")
            time.sleep(0.01)
            # So that no delay uses up the time that a stop gives to requests.
            with clock.stopped():
                activated.process.terminate()
                activated.process.send_signal(signal.SIGCONT)
                wait_until(lambda: not has_sockets_for_clients(activated.process))
            activated.await_stop()
            activated.start(**clock.environment)
            deleting.result()
            assert stash.list() == []


def test_a_writer_that_a_stopping_daemon_turned_away_opens_at_the_next(activated, folder):
    """The real moment, between a hello and its request, is too short to hit."""
    path = folder / "link"
    path.symlink_to("socket")
    stash = ts.connect(f"unix:{path}")
    path.unlink()
    with socket.create_server(str(path), family=socket.AF_UNIX) as stopping, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, stash, "data", range(3))
        stopping.settimeout(PATIENCE_SECONDS)
        with stopping.accept()[0] as peer:
            path.unlink()
            path.symlink_to("socket")
            # A welcome, then an error with a protocol. The numbers are those of codec/protocol.proto.
            for reply in (b"\x10\x01", b"\x0a\x02\x08\x09\x10\x01"):
                assert peer.recv(4096)
                peer.sendall(struct.pack("<I4s", len(reply), b"TSTC") + reply)
            writing.result()
    assert keys_in(stash.dataset("data")) == [0, 1, 2]


def test_a_reload_during_the_start_waits_for_it(service):
    service.data.mkdir()
    service.spawn()
    wait_until(lambda: (service.data / "versions").exists())
    service.process.send_signal(signal.SIGHUP)
    service.expect("READY")
    service.expect("RELOADING")
    service.expect("READY")


def health(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status


def test_the_watchdog_and_the_health_check_pass_only_while_the_pools_are_alive(service, clock, cleanup):
    port = reserve_port()
    service.start("--http", f"127.0.0.1:{port}", WATCHDOG_USEC="200000", **clock.environment)
    stash = service.connect()
    write(stash, "stuck", range(3))
    service.expect("WATCHDOG")

    # Opening a pipe waits as a dead disk does.
    (segment,) = service.data.glob("versions/*/*.segment")
    segment.unlink()
    os.mkfifo(segment)

    def wait_for_the_disk():
        with contextlib.suppress(ts.Error):
            service.connect().dataset("stuck")[0]

    pool = cleanup.enter_context(ThreadPoolExecutor(os.cpu_count() + 8))
    cleanup.callback(service.process.kill)
    cleanup.callback(segment.unlink)
    pool.submit(wait_for_the_disk)
    for _ in range(5):
        service.expect("WATCHDOG")

    for _ in range(os.cpu_count() + 7):
        pool.submit(wait_for_the_disk)

    def is_silent_and_unhealthy():
        if service.notice(0.5):
            return False
        clock.advance(10)
        # A pool that is alive shows it again meanwhile.
        return not service.notice(0.5) and health(port) == 503

    wait_until(is_silent_and_unhealthy, "the daemon passes for alive though no request can be served")
    cleanup.callback(os.close, os.open(segment, os.O_RDWR))
    service.expect("WATCHDOG")
    wait_until(lambda: health(port) == 200)
    pool.shutdown()


def test_a_daemon_that_another_service_starts_does_not_speak_for_it(service, folder, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(folder / "notify"))
    with Daemons() as daemons:
        assert daemons.serve(folder / "embedded").list() == []
    assert service.notice(0) is None


def test_http_is_off_unless_asked_for_and_tells_health(service):
    port = reserve_port()
    service.start()
    with pytest.raises(ConnectionRefusedError):
        health(port)
    service.stop()
    service.configure(f'http = "127.0.0.1:{port}"')
    service.start()
    assert health(port) == 200
    service.stop()
