"""Reading while others write, and which writers share a fill."""

import threading
import time

import numpy as np
import pytest

import tensorstash as ts
from sources import FORK, die, finish, start
from waiting import PATIENCE_SECONDS


def later(action):
    timer = threading.Timer(0.05, action)
    timer.start()
    return timer


def test_a_follower_sees_what_is_durable_and_ends_at_the_seal(timeless_stash, name, decode):
    stash = timeless_stash  # Only a flush makes anything durable, and never the daemon's timer.
    writer = stash.writer(name)
    follower = ts.connect(stash.address, decode=decode).dataset(name, follow=True)
    elements, mapped = iter(follower), iter(follower.map(len))
    for step in range(4):
        writer.append({f"key {step}": np.full(step, step)})
        assert len(follower) == step
        timer = later(writer.flush)
        np.testing.assert_equal(next(elements), {f"key {step}": np.full(step, step)})
        assert next(mapped) == 1
        timer.join()
    later(writer.close)
    assert (list(elements), list(mapped), len(follower)) == ([], [], 4)
    with pytest.raises(IndexError):
        follower[4]


def test_a_read_waits_for_its_elements(stash, name):
    with stash.writer(name) as writer:
        follower = stash.dataset(name, follow=True)
        writer.append_batch(np.arange(5))
        timer = later(writer.flush)
        assert follower.batch([4, 0]).tolist() == [4, 0]
        timer.join()


def test_a_fill_with_a_length_is_followed_in_order(stash, name, decode):
    writer = stash.writer(name, length=3)
    follower = ts.connect(stash.address, decode=decode).dataset(name, follow=True)
    writer.put_batch([2, 0], ["c", "a"])
    writer.flush()
    elements = iter(follower)
    assert (len(follower), follower[2], next(elements)) == (3, "c", "a")
    later(lambda: (writer.put(1, "b"), writer.close()))
    assert list(elements) == ["b", "c"]


@pytest.mark.parametrize("length", [None, 5])
def test_a_follower_raises_after_the_last_element_of_a_dead_writer(stash, name, length):
    written = FORK.Event()

    def write():
        writer = stash.writer(name, length=length)
        writer.put_batch([0, 1], [0, 1]) if length else writer.append_batch([0, 1])
        writer.flush()
        written.set()
        time.sleep(0.1)
        die()

    process = start(write)
    assert written.wait(PATIENCE_SECONDS)
    seen = []
    with pytest.raises(ts.Incomplete, match="has gone"):
        seen.extend(iter(stash.dataset(name, follow=True)))
    assert seen == [0, 1]
    finish(process, status=-9)


def test_a_follower_keeps_to_its_version(stash, store):
    name = store(["old"]).name
    assert list(stash.dataset(name, follow=True)) == ["old"]
    with stash.writer(name, mode="extend"):
        follower = stash.dataset(name, follow=True)
    assert list(follower) == ["old"]
    writer = stash.writer(name, mode="replace")
    follower = stash.dataset(name, follow=True)
    writer.abandon()
    with stash.writer(name, mode="replace") as writer:
        writer.append("new")
    with pytest.raises(ts.NotFound):
        list(follower)


def put(stash, name, indices, value):
    with stash.writer(name, mode="replace", length=4) as writer:
        writer.put_batch(indices, [value] * len(indices))


def test_a_late_rank_joins_a_replace(timeless_stash, name):
    stash, running, first_done = timeless_stash, FORK.Event(), FORK.Event()
    late = start(lambda: (running.set(), first_done.wait(PATIENCE_SECONDS), put(stash, name, [2, 3], "late")))
    assert running.wait(PATIENCE_SECONDS)
    finish(start(put, stash, name, [0, 1], "early"))
    first_done.set()
    finish(late)
    assert list(stash.dataset(name)) == ["early", "early", "late", "late"]


@pytest.mark.parametrize("old_run", ["this process", "an earlier process", "a process that died"])
def test_a_replace_keeps_nothing_of_an_earlier_run(stash, name, old_run):
    def put_and_die():
        writer = stash.writer(name, mode="replace", length=4)
        writer.put(0, "old")
        writer.flush()
        die()

    def new_run():
        put(stash, name, [0, 1, 2, 3], "new")

    if old_run == "this process":
        put(stash, name, [0], "old")
        new_run()
    elif old_run == "an earlier process":
        put(stash, name, [0], "old")
        finish(start(new_run))
    else:
        finish(start(put_and_die), status=-9)
        new_run()
    assert list(stash.dataset(name)) == ["new"] * 4
