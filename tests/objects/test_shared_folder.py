import os
import signal
import stat
import tempfile
import time
from pathlib import Path

import pytest
from hung_mount import hung
from object_driver import CALLS, Failure, Store


@pytest.fixture
def root():
    """In memory, where no sync outlasts a short patience."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "share").mkdir()
        yield Path(folder, "share")


@pytest.fixture
def connect(root, open_store):
    return lambda: open_store(f"file://{root}")


def contents(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


@pytest.fixture
def timeless_store(root, open_store, clock):
    """Its patience is used up only by its own pauses."""
    with clock.stopped():
        yield open_store(f"file://{root}", clock.environment)


@pytest.fixture
def stopped_holder(root, open_store):
    """Starts a call, and returns once its process has stopped with the key's lock held."""

    def start(*arguments, **more):
        holder = open_store(f"file://{root}", {"STOP_BEFORE_COMMIT": "1"})
        holder.send(holder.call(*arguments, **more))
        assert os.WIFSTOPPED(os.waitpid(holder.process.pid, os.WUNTRACED)[1])
        return holder

    return start


def test_a_missing_root_is_an_error_and_is_never_made(connect, root):
    root.rmdir()
    store = connect()
    for call in CALLS.values():
        with pytest.raises(Failure, match=r"^Unavailable.*share.*does not exist"):
            call(store)
    assert not root.exists()


def test_calls_to_a_hung_mount_end_and_later_ones_work(connect, root):
    store = connect()
    store.put("a/b", b"old")
    with hung(root):
        with pytest.raises(Failure, match="cancelled"):
            store.get("a/b", cancel_at=2)
        store.patience = 0.1
        for call in CALLS.values():
            with pytest.raises(Failure, match=r"^Unavailable.*share.*has not answered"):
                call(store)
    store.patience = 30
    assert (store.keys(), store.get("a/b")) == (["a/b"], b"old")


def test_empty_folders_go_away(connect, root):
    store = connect()
    store.put("a/b/c/d", b"1")
    store.put("a/e", b"1")
    store.remove("a/b/c/d")
    assert contents(root) == [".staging", "a", "a/e"]
    store.remove("a/e")
    (root / "left by a kill").mkdir()
    assert store.keys() == []
    assert contents(root) == [".staging"]


def test_writers_outlast_the_removal_of_their_folder(connect, root):
    store = connect()
    for turn in range(10):
        writes = [store.call("put", f"a/b/{turn}-{i}", b"1") for i in range(3)]
        removals = [store.call("remove", f"a/b/{turn - 1}-{i}") for i in range(3)]
        store.together(*removals, store.call("list", ""), *writes)
        assert store.keys() == [call["key"] for call in writes]


def test_a_killed_holder_blocks_no_one(timeless_store, stopped_holder, root):
    stopped_holder("put_if", "m", b"dead", tag="").process.kill()
    store = timeless_store
    store.patience = 1
    assert store.put_if("m", b"alive", "")
    assert store.get("m") == b"alive"
    assert contents(root) == [".staging", "m"]


def test_a_holder_that_was_only_slow_loses(timeless_store, stopped_holder):
    store = timeless_store
    store.put("m", b"first")
    tag = store.tag_of("m")
    slow = stopped_holder("put_if", "m", b"slow", tag=tag)
    assert store.run("put_if", "m", b"quick", tag=tag)
    slow.process.send_signal(signal.SIGCONT)
    assert slow.receive() == [False]
    assert store.get("m") == b"quick"


def test_what_killed_writers_leave_is_hidden_and_then_swept(connect, stopped_holder, root):
    stopped_holder("put", "a/locked", b"1").process.kill()
    writer = connect()
    writer.send(writer.call("put", "a/half", bytes(9 << 20), signal_midway=signal.SIGKILL))
    writer.process.wait()
    store = connect()
    store.put("b", b"1")
    assert store.keys() == ["b"]
    assert len(list(root.glob(".staging/*/*/object"))) == 2

    (growing,) = (path for path in root.glob(".staging/*/*/object") if path.stat().st_size > 1)
    for path in set(root.glob(".staging/**/*")) - {growing}:
        os.utime(path, (0, time.time() - 7200))
    connect().put("b", b"2")
    assert list(root.glob(".staging/*")) == [growing.parents[1]]
    os.utime(growing, (0, time.time() - 7200))
    connect().put("b", b"3")
    assert contents(root) == [".staging", "b"]


@pytest.mark.parametrize(("root_mode", "group"), [(0o777, 0), (0o2777, 0o070), (0o2750, 0o050)])
def test_modes(connect, root, root_mode, group):
    root.chmod(root_mode)
    store = connect()
    for key in ("a/users/x", "users/7/x", "users/y"):
        store.put(key, b"1")
    assert {name: stat.S_IMODE((root / name).stat().st_mode) & 0o777 for name in contents(root)} == {
        **dict.fromkeys([".staging", "a", "a/users", "users"], 0o700 | group),
        "a/users/x": 0o600 | group & 0o060,
        "users/7": 0o700,
        "users/7/x": 0o600,
        "users/y": 0o600,
    }


@pytest.mark.skipif(os.geteuid() != 0, reason="acts as two users")
def test_a_team_shares_all_but_the_users_folders():
    with tempfile.TemporaryDirectory() as name:
        scratch, root = Path(name), Path(name, "share")
        scratch.chmod(0o777)
        root.mkdir()
        os.chown(root, 0, 5000)
        root.chmod(0o2770)
        one, two = (
            Store(f"file://{root}", {}, scratch, {"user": user, "group": user, "extra_groups": [5000]})
            for user in (5001, 5002)
        )
        with one, two:
            one.put("a/m", b"one")
            one.put("users/5001/m", b"one")
            assert two.put_if("a/m", b"two", two.tag_of("a/m"))
            two.put("users/5002/m", b"two")
            assert one.get("a/m") == b"two"
            assert two.keys() == ["a/m", "users/5002/m"]
            for method in ("get", "put", "remove"):
                with pytest.raises(Failure, match=r"^PermissionDenied"):
                    two.run(method, "users/5001/m", b"two")
            assert one.get("users/5001/m") == b"one"
