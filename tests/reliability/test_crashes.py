import os
import random
import threading
import time

import pytest
from model import Model
from rig import FORK, Daemon, element, is_element, keys_in, rounds, write

import tensorstash as ts
from daemons import stop
from waiting import PATIENCE_SECONDS, wait_until

READ_PATHS = ["mapped", "client", "daemon"]


def test_a_killed_daemon_keeps_all_that_it_acknowledged(daemon, tally):
    model, moments = Model(daemon), random.Random(1)
    for kill in model.rounds(rounds(80, 1000)):
        with model.working() as faulted:
            time.sleep(moments.uniform(0, 0.04))
            faulted.set()
        tally["daemon kills under load"] += 1
        if kill % 5 == 0:
            daemon.spawn()
            time.sleep(moments.uniform(0, 0.01))
            daemon.kill()
            tally["daemon kills during start-up"] += 1
        daemon.start()
        model.check(READ_PATHS[kill % 3])
    model.report(tally, "kills")


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_file_system_shutdown_keeps_all_that_was_acknowledged(namespace, tmp_path, tally, kind):
    image, folder = tmp_path / "image", tmp_path / "mounted"
    namespace.mount_new_image(image, folder, kind, "320M")
    with Daemon(folder / "data", namespace) as daemon:
        model, moments = Model(daemon), random.Random(2)
        for cut in model.rounds(rounds(5, 25)):
            with model.working() as faulted:
                time.sleep(moments.uniform(0.05, 0.15))
                faulted.set()
                namespace.cut_power(folder, keep_journal=cut % 3 == 2)
                # Whatever is acknowledged from here on would be a lie.
                time.sleep(0.02)
            tally["file system shutdowns"] += 1
            namespace.mount_again(image, folder)
            daemon.start()
            model.check("client")
        model.report(tally, "shutdowns")
    image.unlink()


def test_killed_writers_leave_a_prefix_with_all_that_they_flushed(daemon, tally):
    stash, moments = daemon.connect(), random.Random(3)
    flushed, started = FORK.RawValue("q", 0), FORK.Semaphore(0)

    def append_for_ever():
        writer = stash.writer("log", mode="resume")
        started.release()
        for key in range(len(writer), 10**9):
            writer.append(element(key))
            if key % 23 == 0:
                writer.flush()
                flushed.value = key + 1

    for _ in range(rounds(15, 200)):
        child = FORK.Process(target=append_for_ever)
        child.start()
        assert started.acquire(timeout=PATIENCE_SECONDS)
        wait_until(lambda: flushed.value > 0, "nothing was flushed")
        time.sleep(moments.uniform(0, 0.015))
        child.kill()
        child.join()
        assert child.exitcode == -9
        assert stash.info("log")["length"] >= flushed.value
        tally["client kills"] += 1
    with stash.writer("log", mode="resume") as writer:
        length = len(writer)
    assert length >= flushed.value > 0
    assert keys_in(stash.dataset("log")) == list(range(length))
    daemon.check_no_orphans()


def test_others_finish_a_shared_fill_whose_writers_are_killed(daemon, tally):
    stash, moments, started = daemon.connect(), random.Random(4), FORK.Semaphore(0)

    def put_some(seed):
        writer = stash.writer("shared", length=600)
        for count, index in enumerate(random.Random(seed).sample(range(599), 599)):
            writer.put(index, element(index))
            if count % 10 == 0:
                writer.flush()
            if count == 0:
                started.release()
        time.sleep(PATIENCE_SECONDS)

    for seed in range(0, 9, 3):
        children = [FORK.Process(target=put_some, args=[seed + i]) for i in range(3)]
        for child in children:
            child.start()
        for _ in children:
            assert started.acquire(timeout=PATIENCE_SECONDS)
        for child in children:
            time.sleep(moments.uniform(0, 0.005))
            child.kill()
            child.join()
            tally["client kills"] += 1
    with stash.writer("shared", length=600) as writer:
        missing = list(writer.missing())
        assert 0 < len(missing) < 600
        for index in missing:
            writer.put(index, element(int(index)))
    assert keys_in(stash.dataset("shared")) == list(range(600))


def test_a_killed_reader_lets_go_of_a_deleted_version(daemon, decode):
    stash, started = daemon.connect(decode), FORK.Semaphore(0)
    write(stash, "data", range(50))

    def read_for_ever():
        dataset = stash.dataset("data")
        started.release()
        while True:
            keys_in(dataset)

    child = FORK.Process(target=read_for_ever)
    child.start()
    try:
        assert started.acquire(timeout=PATIENCE_SECONDS)
        stash.delete("data")
        assert len(os.listdir(daemon.versions)) == 1
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -9
    daemon.wait_until_empty()


@pytest.mark.parametrize("end", [Daemon.kill, Daemon.stop])
def test_an_open_reader_carries_on_across_restarts(daemon, decode, end):
    stash = daemon.connect(decode)
    # A segment each, so that even a mapped reader needs the daemon again.
    for first in range(0, 400, 100):
        write(stash, "data", range(first, first + 100), mode="extend")
    keys, restart = [], None
    for step, batch in enumerate(stash.dataset("data").loader(10, shuffle=False)):
        keys += batch["key"].tolist()
        assert all(is_element({"key": key, "data": data}, key) for key, data in zip(*batch.values(), strict=True))
        if step % 10 == 0:
            if restart:
                restart.join()
            end(daemon)
            restart = threading.Timer(0.05, daemon.start)
            restart.start()
    restart.join()
    assert keys == list(range(400))


def test_a_reader_starts_an_embedded_daemon_again(tmp_path, decode):
    stash = ts.serve(tmp_path, decode=decode)
    try:
        write(stash, "data", range(20))
        dataset = stash.dataset("data")
        stop(stash.status()["pid"], 9)
        assert keys_in(dataset) == list(range(20))
    finally:
        stop(stash.status()["pid"])


def test_a_reader_never_gets_the_data_that_replaced_its_own(daemon, decode):
    stash = daemon.connect(decode)
    write(stash, "data", range(20))
    dataset = stash.dataset("data")
    write(stash, "data", range(100, 120), mode="replace")
    daemon.kill()
    daemon.start()
    if decode == "mapped":
        assert keys_in(dataset) == list(range(20))
    else:
        with pytest.raises(ts.NotFound, match="replaced"):
            dataset[0]


@pytest.mark.parametrize("end", [Daemon.kill, Daemon.stop])
@pytest.mark.parametrize("call", ["flush", "close"])
def test_a_writer_is_told_of_a_restart_and_resumes(daemon, end, call):
    stash = daemon.connect()
    writer = stash.writer("data")
    for key in range(15):
        writer.append(element(key))
        if key == 9:
            writer.flush()
    end(daemon)
    daemon.start()
    for _ in range(2):
        with pytest.raises(ts.Unavailable, match=r'"data".*mode="resume"'):
            getattr(writer, call)()
    with stash.writer("data", mode="resume") as writer:
        assert 10 <= len(writer) <= 15
        for key in range(len(writer), 30):
            writer.append(element(key))
    assert keys_in(stash.dataset("data")) == list(range(30))
