import contextlib
import errno
import itertools

import pytest
from rig import KIB, MIB, Daemon, element, keys_in, write

import tensorstash as ts

SIZE = 64 * KIB
NO_RESERVE = "[space]\nreserve = 0"


def append_until_refused(stash, name, flush_every):
    """Returns the error, and how many elements had been flushed."""
    flushed = 0
    with pytest.raises(ts.Error) as refusal, stash.writer(name) as writer:
        for key in range(2000):
            writer.append(element(key, SIZE))
            if key % flush_every == 4:
                writer.flush()
                flushed = key + 1
    with pytest.raises(type(refusal.value)):
        writer.flush()
    assert f'"{name}"' in str(refusal.value)
    return refusal.value, flushed


def resume_and_check(stash, name, flushed):
    with stash.writer(name, mode="resume") as writer:
        length = len(writer) + 10
        assert len(writer) >= flushed > 0
        for key in range(len(writer), length):
            writer.append(element(key, SIZE))
    assert keys_in(stash.dataset(name), SIZE) == list(range(length))


def take_all_space(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(4 * KIB))
    assert full.value.errno == errno.ENOSPC


@pytest.fixture
def small(namespace, tmp_path):
    namespace.mount_memory(tmp_path / "small", 8 * MIB)
    return tmp_path / "small"


@pytest.mark.parametrize("flush_every", [5, 1000])
def test_a_writer_resumes_once_there_is_space(namespace, small, flush_every):
    with Daemon(small / "data", namespace, NO_RESERVE) as daemon:
        stash = daemon.connect()
        error, flushed = append_until_refused(stash, "large", flush_every)
        assert isinstance(error, ts.ResourceExhausted) and "No space left" in str(error)
        namespace.resize_memory(small, 16 * MIB)
        resume_and_check(stash, "large", flushed)
        daemon.check_no_orphans()


@pytest.mark.parametrize("end", [None, Daemon.kill, Daemon.stop])
def test_a_full_disk_can_be_served_read_and_emptied(namespace, small, end):
    with Daemon(small / "data", namespace, NO_RESERVE) as daemon:
        stash = daemon.connect()
        for name in ["kept", "spare"]:
            write(stash, name, range(30), SIZE)
        _, flushed = append_until_refused(stash, "large", 5)
        if end:
            end(daemon)
        take_all_space(namespace.reach(small / "ballast"))
        if end:
            daemon.start()

        for decode in ["mapped", "client", "daemon"]:
            assert keys_in(daemon.connect(decode).dataset("kept"), SIZE) == list(range(30))
        for name, mode in [("new", "create"), ("kept", "replace"), ("kept", "extend"), ("large", "resume")]:
            with pytest.raises(ts.ResourceExhausted), stash.writer(name, mode=mode) as writer:
                writer.append(element(len(writer), SIZE))
        stash.delete("spare")
        resume_and_check(stash, "large", flushed)
        assert keys_in(stash.dataset("kept"), SIZE) == list(range(30))
        assert stash.list(filling=True) == ["kept", "large"]
        daemon.check_no_orphans()


def test_the_disk_may_run_out_at_any_step_of_a_replace(namespace, small):
    ballast = namespace.reach(small / "ballast")
    with Daemon(small / "data", namespace, NO_RESERVE) as daemon:
        stash = daemon.connect("client")
        write(stash, "data", range(3), 3 * KIB)
        for pages in itertools.count():
            take_all_space(ballast)
            with ballast.open("ab") as file:
                file.truncate(ballast.stat().st_size - pages * 4 * KIB)
            with contextlib.suppress(ts.ResourceExhausted):
                write(stash, "data", range(10, 20), 3 * KIB, mode="replace")
                break
            assert keys_in(stash.dataset("data"), 3 * KIB) == [0, 1, 2]
        assert pages > 0
        daemon.kill()
        daemon.start()
        assert keys_in(stash.dataset("data"), 3 * KIB) == list(range(10, 20))
        daemon.check_no_orphans()


def test_a_failed_sync_is_never_reported_as_success(namespace, tmp_path):
    """The file system believes in space that its device lacks, so writes succeed and syncing them fails."""
    backing, folder = tmp_path / "backing", tmp_path / "mounted"
    namespace.mount_memory(backing, 16 * MIB)
    namespace.mount_new_image(backing / "image", folder, "ext4", "128M")
    with Daemon(folder / "data", namespace) as daemon:
        stash = daemon.connect("client")
        error, flushed = append_until_refused(stash, "large", 20)
        assert "cannot sync" in str(error)
        # Trying again must not bless what the page cache holds and the device does not.
        with contextlib.suppress(ts.Error):
            writer = stash.writer("large", mode="resume")
            flushed = max(flushed, len(writer))
            writer.abandon()
        daemon.kill()
        namespace.resize_memory(backing, 160 * MIB)
        namespace.mount_again(backing / "image", folder)
        daemon.start()
        resume_and_check(stash, "large", flushed)
