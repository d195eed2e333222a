"""Signals, threads, child processes and the interpreter's exit."""

import concurrent.futures
import multiprocessing
import signal
import subprocess
import threading

import numpy as np
import pytest
import torch.utils.data

import tensorstash as ts
from daemons import paused, python_command, run_python
from waiting import PATIENCE_SECONDS

WAITS = {
    "connect": "ts.connect(stash.address)",
    "status": "stash.status()",
    "open": "stash.writer('other')",
    "append": "[writer.append(noise) for _ in range(10_000)]",
    "append_batch": "writer.append_batch([noise] * 10_000)",
    "flush": "writer.append(1); writer.flush()",
    "close": "writer.close()",
    "abandon": "writer.append(1); writer.abandon()",
    "turn": "threading.Thread(target=writer.flush, daemon=True).start(); time.sleep(0.05); append_for_ever()",
    "element": "dataset[0]",
    "loader": "list(dataset.loader(1))",
}


def test_import_brings_in_no_framework():
    script = "import sys, tensorstash; print({'torch', 'tensorflow', 'jax', 'PIL', 'ml_dtypes'} & set(sys.modules))"
    assert run_python(script) == "set()"


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_interrupts_a_wait(stash, store, name, wait):
    script = f"""
        import os, signal, sys, threading, time, tensorstash as ts
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stash = ts.connect(sys.argv[1], decode="daemon")
        dataset, writer, noise = stash.dataset(sys.argv[2]), stash.writer(sys.argv[3]), os.urandom(100_000)
        def append_for_ever():
            while True:
                writer.append(1)
        input("ready\\n")
        try:
            # The timer runs only if the wait has released the GIL.
            threading.Timer(0.15, print, ["waiting"], dict(flush=True)).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    """
    command = python_command(script, stash.address, store([1]).name, name)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        deadline = threading.Timer(PATIENCE_SECONDS, child.kill)
        deadline.start()
        try:
            assert child.stdout.readline() == "ready\n"
            with paused(stash):
                print(file=child.stdin, flush=True)
                assert child.stdout.readline() == "waiting\n"
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "interrupted\n"
            assert child.wait() == 0
        finally:
            deadline.cancel()
            child.kill()


def test_a_signal_that_raises_nothing_leaves_the_wait_running(daemons, tmp_path):
    stash = daemons.serve(tmp_path)
    script = """
        import os, signal, sys, tensorstash as ts
        stash = ts.connect(sys.argv[1])
        pid = stash.status()["pid"]
        signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGCONT))
        os.kill(pid, signal.SIGSTOP)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        print(stash.list())
    """
    assert run_python(script, stash.address) == "[]"


def test_the_interpreter_exits_cleanly_while_threads_are_at_work(stash, store, name, decode):
    script = """
        import sys, threading, time, numpy as np, tensorstash as ts
        stash = ts.connect(sys.argv[1], decode=sys.argv[4])
        dataset, writer = stash.dataset(sys.argv[2]), stash.writer(sys.argv[3])
        batches = iter(dataset.loader(2))
        held = next(batches)
        def repeat(work):
            while True:
                work()
        strided = np.zeros((300, 300)).T
        for work in (lambda: dataset[0], lambda: list(dataset.loader(2)), lambda: writer.append(strided), writer.flush):
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        time.sleep(0.1)
    """
    run_python(script, stash.address, store([np.arange(50_000)] * 16).name, name, decode)
    assert name not in stash


def total(dataset):
    return sum(int(batch.sum()) for batch in dataset.loader(7)) + int(dataset[1].sum())


def in_forked_child(work):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()), daemon=True)
    child.start()
    child.join(PATIENCE_SECONDS)
    assert child.exitcode == 0
    return results.get()


def test_a_forked_child_reads_with_what_it_inherited(store, decode):
    dataset = store([np.full(20_000, i) for i in range(50)], decode)
    batches = iter(dataset.loader(7))
    next(batches)

    def read():
        return total(dataset), [batch[:, 0].tolist() for batch in batches]

    assert in_forked_child(read) == read()


def test_a_forked_child_cannot_disturb_its_parents_writer(stash, name):
    def misuse():
        with pytest.raises(ts.InvalidArgument, match="process"):
            writer.append("child")
        writer.abandon()

    with stash.writer(name) as writer:
        writer.append("before")
        in_forked_child(misuse)
        writer.append("after")
    assert list(stash.dataset(name)) == ["before", "after"]


def test_a_fork_does_not_wait_for_a_thread_that_it_lost(stash, name):
    class Slow:
        pass

    def misuse():
        with pytest.raises(ts.InvalidArgument, match="forked"):
            writer.append("child")

    entered, forked = threading.Event(), threading.Event()
    ts.register(Slow, lambda _: entered.set() or forked.wait(), bool)
    with stash.writer(name) as writer, concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(writer.append, Slow())
        try:
            entered.wait()
            in_forked_child(misuse)
        finally:
            forked.set()
    assert list(stash.dataset(name)) == [True]


def test_a_spawned_child_takes_a_dataset(store):
    dataset = store([np.arange(i, i + 3) for i in range(20)])
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [row.tolist() for row in pool.map(dataset.__getitem__, [19, 0])] == [[19, 20, 21], [0, 1, 2]]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_torch_data_loader(store, workers, context):
    dataset = store([{"x": np.full(3, i, np.float32), "y": torch.tensor(i), "name": str(i)} for i in range(30)])
    loader = torch.utils.data.DataLoader(dataset, 8, shuffle=True, num_workers=workers, multiprocessing_context=context)
    rows = [
        row for batch in loader for row in zip(batch["y"].tolist(), batch["x"].tolist(), batch["name"], strict=True)
    ]
    assert sorted(rows) == [(i, [i] * 3, str(i)) for i in range(30)]
