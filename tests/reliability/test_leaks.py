import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rig import FORK, KIB, MIB, descriptors, keys_in, memory, rounds, write

import daemons
import tensorstash as ts
from daemons import run_python, stop
from waiting import PATIENCE_SECONDS, wait_until

READ_PATHS = ["mapped", "client", "daemon"]


@pytest.mark.parametrize(
    ("scenario", "count", "paths", "counted"),
    [
        ("open_and_drop", rounds(400, 2000), READ_PATHS, "datasets opened and dropped"),
        ("abandon_loaders", rounds(100, 1000), READ_PATHS, "loaders abandoned"),
        ("kill_workers", rounds(10, 200), ["mapped"], "epochs of DataLoader workers"),
        ("drop_batches_late", 4, ["mapped"], "batches dropped late"),
    ],
)
def test_threads_descriptors_and_memory_return(daemon, tally, scenario, count, paths, counted):
    stash = daemon.connect()
    for number in range(10):
        write(stash, f"small {number}", range(5))
    write(stash, "large", range(64), 128 * KIB)
    wait_until(lambda: stash.status()["connections"] == 1, "writers are still connected")
    descriptors_before, memory_before = descriptors(daemon.pid), memory(daemon.pid, "RssAnon")

    def run(decode):
        program = Path(__file__).with_name("leak_scenarios.py")
        search_path = os.pathsep.join(filter(None, [str(Path(daemons.__file__).parent), os.getenv("PYTHONPATH")]))
        subprocess.run(
            [sys.executable, program, scenario, daemon.address, decode, str(count)],
            env=os.environ | {"PYTHONPATH": search_path},
            check=True,
            timeout=5 * PATIENCE_SECONDS,
        )

    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(run, paths))
    tally[counted] += count * len(paths)
    wait_until(lambda: descriptors(daemon.pid) <= descriptors_before, "the daemon has leaked descriptors")
    assert memory(daemon.pid, "RssAnon") - memory_before < (16 + 4 * len(os.sched_getaffinity(0))) * MIB
    for name in stash.list():
        stash.delete(name)
    daemon.wait_until_empty()


def test_the_interpreter_exits_with_work_in_flight_and_no_daemon_to_finish_it(daemon, decode):
    """Exiting must not wait for the daemon, which stays frozen until the process has gone."""
    write(daemon.connect(), "large", range(64), 128 * KIB)
    code = """
        import os, signal, sys
        import tensorstash as ts
        batches = iter(ts.connect(sys.argv[1], decode=sys.argv[2]).dataset("large").loader(4))
        next(batches)
        os.kill(int(sys.argv[3]), signal.SIGSTOP)
        """
    try:
        run_python(code, daemon.address, decode, daemon.pid)
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_eight_serve_calls_after_a_kill_join_one_daemon(tmp_path, tally):
    folder, together, pids = tmp_path / "stash", FORK.Barrier(8), FORK.SimpleQueue()

    def join(name):
        together.wait(PATIENCE_SECONDS)
        stash = ts.serve(folder)
        write(stash, name, range(3), mode="replace")
        pids.put(stash.status()["pid"])

    try:
        # The first round has no store to find.
        for _ in range(rounds(4, 25)):
            children = [FORK.Process(target=join, args=[f"child {number}"]) for number in range(8)]
            for child in children:
                child.start()
            for child in children:
                child.join(2 * PATIENCE_SECONDS)
            assert [child.exitcode for child in children] == [0] * 8
            (pid,) = {pids.get() for _ in children}
            stop(pid, signal.SIGKILL)
            tally["races of eight serve calls"] += 1
        stash = ts.serve(folder)
        assert [keys_in(stash.dataset(name)) for name in stash.list()] == [[0, 1, 2]] * 8
    finally:
        stop(ts.serve(folder).status()["pid"])
