import json
import os
import re
import socket
import struct
import subprocess
import time

import numpy as np
import pytest
from monitored import ALICE, BOB

import tensorstash as ts
from daemons import PROGRAM, paused, python_command, run_python, stop
from waiting import PATIENCE_SECONDS, wait_until

ELEMENTS = [{"x": np.zeros(1000, np.uint8)}] * 10


def await_reads(daemon, elements):
    wait_until(lambda: daemon.counter("read_elements") >= elements)
    assert daemon.counter("read_elements") == elements


@pytest.mark.parametrize("decode", ["mapped", "client", "daemon", "tcp"])
def test_each_way_to_read_is_counted_even_if_the_process_exits_at_once(daemon, clock, decode):
    daemon.write("a", ELEMENTS, owner=ALICE, public=True)
    code = f"""
        import os, sys
        import tensorstash as ts
        ds = ts.connect(sys.argv[1], decode=sys.argv[2], token=sys.argv[3]).dataset("a", owner={ALICE})
        ds.verify(), ds.batch([]), ds[0], ds.batch([1, 2]), ds[:3].batch([0]), list(ds.loader(4))
        if os.fork() == 0:
            ds[1], ds[2]
        else:
            assert os.wait()[1] == 0
        """
    way = [daemon.tcp, "client", daemon.token(BOB)] if decode == "tcp" else [daemon.address, decode, ""]
    # So only an exit sends a report, and it waits for that however slow the daemon is.
    with clock.stopped():
        run_python(code, *way, **clock.environment)
    await_reads(daemon, 16)
    assert (daemon.counter("read_bytes"), daemon.counter("cache_hits")) == (16_000, 0)


def test_a_cache_counts_hits_and_misses_and_verify_is_neither(daemon):
    assert daemon.stash.status()["hit_rate"] is None
    cache = daemon.stash.cache("c", list(range(10)))
    for _ in range(4):
        assert [cache[i] for i in range(10)] == list(range(10))
    daemon.command("verify")
    await_reads(daemon, 30)
    assert (daemon.counter("cache_hits"), daemon.counter("cache_misses")) == (30, 10)
    assert daemon.stash.status()["hit_rate"] == 0.75


def test_a_forked_child_reports_its_own_reads_and_nothing_is_left_behind(daemon):
    daemon.write("a", ELEMENTS)
    code = """
        import os, sys, time
        import tensorstash as ts
        def held(kind):
            return set(os.listdir(f"/proc/self/{kind}"))
        stash = ts.connect(sys.argv[1], token=sys.argv[2])
        ds = stash.dataset("a")
        threads, descriptors = held("task"), held("fd")
        ds[0]
        if os.fork() == 0:
            ds[1], ds[2]
            while stash.status()["counters"]["read_elements"] < 3:
                time.sleep(0.01)
            sys.exit()
        assert os.wait()[1] == 0
        # By id and not by count, since OpenBLAS ends its own threads at a fork.
        while held("task") - threads:
            time.sleep(0.01)
        assert held("fd") == descriptors, held("fd") ^ descriptors
        """
    run_python(code, daemon.tcp, daemon.token(os.geteuid()))
    await_reads(daemon, 3)


def test_reads_go_on_while_the_daemon_is_frozen_and_are_reported_after_a_restart(daemon):
    daemon.write("a", ELEMENTS)
    dataset = daemon.stash.dataset("a")
    dataset[0]
    with paused(daemon.stash):
        for _ in range(100):
            assert len(dataset[0]["x"]) == 1000
            time.sleep(0.002)
    await_reads(daemon, 101)
    stop(daemon.process.pid)
    daemon.start()
    dataset[0]
    await_reads(daemon, 1)


def test_reports_neither_keep_an_embedded_daemon_alive_nor_start_one(tmp_path, clock, cleanup):
    folder = tmp_path / "stash"
    with ts.serve(folder) as stash:
        with stash.writer("a") as writer:
            writer.append(7)
        stop(stash.status()["pid"])
    code = """
        import os, sys, time
        import tensorstash as ts
        with ts.serve(sys.argv[1]) as stash:
            ds = stash.dataset("a")
            ds.verify()
        print("open", flush=True)
        while os.path.exists(sys.argv[1] + "/socket"):
            assert ds[0] == 7
            time.sleep(0.01)
        """
    # Or the daemon's idle time could be up before the reader has come.
    with clock.stopped():
        command = [PROGRAM, "--data", folder, "--idle-exit", "2"]
        process = cleanup.enter_context(subprocess.Popen(command, env=os.environ | clock.environment))
        cleanup.callback(process.kill)
        wait_until((folder / "socket").exists)
        reader = cleanup.enter_context(subprocess.Popen(python_command(code, folder), stdout=subprocess.PIPE))
        cleanup.callback(reader.kill)
        assert reader.stdout.readline() == b"open\n"
    assert (process.wait(PATIENCE_SECONDS), reader.wait(PATIENCE_SECONDS)) == (0, 0)

    code = """
        import os, signal, sys, time
        import tensorstash as ts
        stash = ts.serve(sys.argv[1])
        ds = stash.dataset("a")
        ds.verify()
        os.kill(stash.status()["pid"], signal.SIGTERM)
        while os.path.exists(sys.argv[1] + "/socket"):
            time.sleep(0.01)
        assert ds[0] == 7
        """
    run_python(code, folder)
    assert not (folder / "socket").exists()


def test_a_report_counts_only_for_what_the_caller_can_read(daemon):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def report(version, elements):
        return field(7, field(1, field(1, version.encode()) + b"\x10" + elements))

    daemon.write("private", owner=ALICE)
    daemon.write("public", owner=ALICE, public=True)
    private, public = (daemon.stash.info(name, owner=ALICE)["version"] for name in ("private", "public"))
    requests = [
        field(1, b"\x08\x01" + field(2, daemon.token(BOB).encode())),
        report(private, b"\x20"),
        report("unknown", b"\x40"),
        report(public, b"\xff" * 8 + b"\x01"),
        report(public, b"\x05"),
    ]
    with socket.create_connection(("127.0.0.1", int(daemon.tcp.rsplit(":", 1)[1]))) as peer:
        peer.sendall(b"".join(struct.pack("<I4s", len(request), b"TSTC") + request for request in requests))
        await_reads(daemon, 5)


def test_an_admin_sees_every_user_and_client_and_others_only_their_own(daemon):
    alice, bob = (ts.connect(daemon.tcp, token=daemon.token(user)) for user in (ALICE, BOB))
    daemon.write("kept", ELEMENTS, owner=ALICE)
    with alice.writer("secret"):
        (client,) = alice.status()["clients"]
        assert (
            client | {"user": str(ALICE), "host": "tcp://127.0.0.1", "connections": 2, "writing": ["secret"]} == client
        )
        status = bob.status()
        assert status["users"] == [{"name": str(BOB), "disk_bytes": 0, "limit_bytes": 10**9}]
        assert [client["user"] for client in status["clients"]] == [str(BOB)]
        assert status["datasets"] == 0
        assert status["disk_bytes"] > 0
        assert not re.search(f"{ALICE}'|secret", str(status))
        status = daemon.stash.status()
        assert {str(ALICE), str(BOB)} < {client["user"] for client in status["clients"]}
        assert os.getpid() in {client["pid"] for client in status["clients"]}
        assert sum(client["connections"] for client in status["clients"]) == status["connections"]
        assert sum(user["disk_bytes"] for user in status["users"]) == status["disk_bytes"]
        assert re.search(rf"tcp://127.0.0.1 +{ALICE} +2 +\S+ +secret", daemon.command("status"))


def test_the_command_and_python_give_the_same_facts(daemon):
    daemon.write("a", ELEMENTS)
    list(daemon.stash.cache("c", [1, 2]))
    shown, status = json.loads(daemon.command("status", "--json")), daemon.stash.status()
    assert shown.keys() - {"address"} == status.keys()
    assert shown["counters"].keys() == status["counters"].keys()
    assert shown["clients"][0].keys() == status["clients"][0].keys()
    for key in ("users", "limit_bytes", "reserve_bytes", "raw_bytes", "stored_bytes", "evictable_bytes", "remote"):
        assert shown[key] == status[key]
    assert (status["limit_bytes"], status["reserve_bytes"]) == (2 * 10**9, 10**6)
    assert status["evictable_bytes"] == daemon.stash.info("c")["local_bytes"]
    assert status["raw_bytes"] == 10_016
    assert 10_016 <= status["counters"]["written_bytes"] < 10_500


def test_throughput_is_what_moved_in_each_step(clocked_daemon, clock):
    daemon = clocked_daemon

    def end_step():
        before = daemon.stash.status()
        clock.advance(before["step_seconds"])
        wait_until(lambda: daemon.stash.status()["read_rates"] != before["read_rates"])

    daemon.write("a", ELEMENTS * 100)
    for epochs in (1, 2):
        read = daemon.counter("read_elements")
        for _ in range(epochs):
            list(daemon.stash.dataset("a").loader(100))
        await_reads(daemon, read + 1000 * epochs)
        end_step()
    status = daemon.stash.status()
    assert (status["step_seconds"], status["read_rates"]) == (5, [200_000, 400_000])
    assert status["write_rates"] == [pytest.approx(200_000, rel=0.05), 0]
    assert re.search(r"read +400 kB/s now", daemon.command("status"))
