import contextlib
import itertools
import os
import resource
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from manager import command, element, keys_in, run_daemon, write

import tensorstash as ts
from daemons import PROGRAM, Daemons, reserve_port
from waiting import wait_until

NOBODY = 65534


@pytest.fixture
def stash(service):
    service.start()
    return service.connect()


@pytest.fixture
def backup(service):
    class Backup:
        folder = service.folder / "backup"
        arguments = ("--data", service.data, "--backup", folder)
        restores = itertools.count()

        def run(self, status=0, **options):
            done = run_daemon(*self.arguments, **options)
            assert done.returncode == status, done.stderr
            return done.stderr

        def copy_to(self, folder):
            subprocess.run(["cp", "-a", self.folder, folder], check=True)

        @contextlib.contextmanager
        def restored(self):
            folder = service.folder / f"restored {next(self.restores)}"
            self.copy_to(folder)
            with Daemons() as daemons:
                yield daemons.serve(folder)
            shutil.rmtree(folder)

        def contents(self):
            with self.restored() as stash:
                return {name: keys_in(stash.dataset(name)) for name in stash.list()}

        def segments(self):
            return {path: path.stat().st_ino for path in self.folder.glob("versions/*/*.segment")}

    return Backup()


def test_a_restore_has_datasets_fills_owners_tokens_and_the_authority(service, stash, backup):
    write(stash, "sealed", range(5), metadata={"source": "test"})
    write(stash, "theirs", range(7), owner=NOBODY)
    stash.share("sealed", everyone=True)
    assert stash.cache("cached", element, length=2, version="1")[0]["key"] == 0
    replacing, scattered = stash.writer("sealed", mode="replace"), stash.writer("scattered", length=4)
    replacing.append(element(100))
    replacing.flush()
    scattered.put(2, element(2))
    scattered.flush()
    token, ca, info = service.token(), service.save_certificate(), stash.info("sealed")
    backup.run()
    assert not any(path.stat().st_mode & 0o077 for path in [backup.folder, *backup.folder.rglob("*")])

    service.stop()
    shutil.rmtree(service.data)
    backup.copy_to(service.data)
    address = f"tls://127.0.0.1:{reserve_port()}"
    service.start("--listen", address)
    assert keys_in(ts.connect(address, token=token, ca=ca).dataset("sealed")) == list(range(5))
    assert stash.info("sealed") == info
    assert keys_in(stash.dataset("theirs", owner=NOBODY)) == list(range(7))
    with pytest.raises(ts.NotFound):
        stash.info("cached")
    with stash.writer("scattered", length=4) as writer:
        assert list(writer.missing()) == [0, 1, 3]
    with stash.writer("sealed", mode="resume") as writer:
        assert len(writer) == 1
        writer.append(element(101))
    assert keys_in(stash.dataset("sealed")) == [100, 101]
    assert "rebuilding" not in service.journal()

    # The restored store goes on being backed up to the same place.
    backup.run()
    assert backup.contents()["sealed"] == [100, 101]


def test_a_store_is_known_whatever_the_times_of_its_files(service, stash, backup, folder, daemons):
    write(stash, "data", range(3))
    backup.run()
    service.stop()
    shutil.rmtree(service.data)
    subprocess.run(["cp", "-r", backup.folder, service.data], check=True)
    assert "copying 0 B" in backup.run()

    # As in an image whose files all have one time.
    daemons.serve(folder / "other")
    for store in (folder / "other", service.data):
        os.utime(store / "format", (0, 0))
    backup.run()
    assert "something other" in run_daemon("--data", folder / "other", "--backup", backup.folder).stderr
    assert backup.contents() == {"data": [0, 1, 2]}


def test_a_later_run_copies_only_what_is_new(service, stash, backup):
    for name in ("unchanged", "extended", "replaced", "deleted"):
        write(stash, name, range(4), 100_000)
    growing = stash.writer("growing")
    growing.append(element(0))
    growing.flush()
    service.token()
    backup.run()
    first = backup.segments()
    assert "copying 0 B" in backup.run()

    write(stash, "extended", [4], mode="extend")
    write(stash, "replaced", [9], mode="replace")
    stash.delete("deleted")
    stash.share("unchanged", everyone=True)
    growing.append(element(1))
    growing.close()
    command("--address", service.address, "token", "revoke", "trainer")
    backup.run()
    assert len(set(first.values()) & set(backup.segments().values())) >= 2
    assert {path.name: inode for path, inode in first.items()}.items() & {
        (path.name, inode) for path, inode in backup.segments().items() if path not in first
    }, "the extended version has a copy of the segment that it shares"
    assert backup.contents() == {
        "unchanged": [0, 1, 2, 3],
        "extended": [0, 1, 2, 3, 4],
        "replaced": [9],
        "growing": [0, 1],
    }
    assert sorted(os.listdir(backup.folder / "versions")) == sorted(os.listdir(service.data / "versions"))
    assert (backup.folder / "tokens").read_bytes() == (service.data / "tokens").read_bytes()
    with backup.restored() as restored:
        assert restored.info("unchanged") == stash.info("unchanged")


def test_versions_that_share_a_segment_share_it_in_the_backup(stash, backup):
    write(stash, "data", range(4))
    extending = stash.writer("data", mode="extend")
    extending.append(element(4))
    extending.flush()
    backup.run()
    assert (len(backup.segments()), len(set(backup.segments().values()))) == (3, 2)


def test_a_backup_under_writes_replaces_and_deletes(stash, backup):
    done, sealed, flushed = threading.Event(), {"one": 0, "two": 0}, [0]
    for name in sealed:
        write(stash, name, [0] * 3)

    def replace(name):
        while not done.is_set():
            write(stash, name, [sealed[name] + 1] * 3, 200_000, mode="replace")
            sealed[name] += 1

    def create_and_delete():
        while not done.is_set():
            write(stash, "passing", range(3))
            stash.delete("passing")

    def append():
        with stash.writer("growing") as writer:
            while not done.is_set():
                writer.append(element(flushed[0], 100))
                writer.flush()
                flushed[0] += 1

    with ThreadPoolExecutor(4) as pool:
        jobs = [*(pool.submit(replace, name) for name in sealed), pool.submit(create_and_delete), pool.submit(append)]
        try:
            for turn in range(int(os.environ.get("TENSORSTASH_SOAK") == "1") * 190 + 10):
                wait_until(lambda turn=turn: min(*sealed.values(), flushed[0]) > turn + 1, "the writers are held up")
                sealed_before, flushed_before = dict(sealed), flushed[0]
                backup.run()
                with backup.restored() as restored:
                    for name, generation in sealed_before.items():
                        keys = keys_in(restored.dataset(name))
                        assert keys == [keys[0]] * 3 and keys[0] >= generation
                    assert "passing" not in restored or keys_in(restored.dataset("passing")) == [0, 1, 2]
                    restored.writer("growing", mode="resume").close()
                    keys = keys_in(restored.dataset("growing"))
                    assert keys == list(range(len(keys))) and len(keys) >= flushed_before
        finally:
            done.set()
        for job in jobs:
            job.result()


def test_an_interrupted_run_leaves_each_dataset_whole(stash, backup):
    names = [f"data {number}" for number in range(6)]
    for name in names:
        write(stash, name, [0, 0], 1 << 20)
    backup.run()
    for name in names:
        write(stash, name, [1, 1], 1 << 20, mode="replace")

    # The disk is full, and then the process is killed ever further on.
    full = backup.run(1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert "ResourceExhausted" in full
    assert backup.contents() == {name: [0, 0] for name in names}
    for folders in (8, 10, 12):
        with subprocess.Popen([PROGRAM, *backup.arguments], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and len(os.listdir(backup.folder / "versions")) < folders:
                pass
            process.kill()
        contents = backup.contents()
        assert list(contents) == names and all(keys in ([0, 0], [1, 1]) for keys in contents.values())
    backup.run()
    assert backup.contents() == {name: [1, 1] for name in names}
    assert len(os.listdir(backup.folder / "versions")) == len(names)


def test_a_damaged_dataset_does_not_cost_its_earlier_backup(service, stash, backup):
    write(stash, "damaged", [0])
    backup.run()
    write(stash, "damaged", [1], mode="replace")
    (segment,) = service.data.glob("versions/*/*.segment")
    os.truncate(segment, 100)
    write(stash, "sound", [2])
    assert '"damaged"' in backup.run(1)
    assert backup.contents() == {"damaged": [0], "sound": [2]}


def test_what_is_not_this_stores_backup_is_left_alone(service, stash, backup, folder, daemons):
    write(stash, "data", range(3))
    (folder / "photos").mkdir()
    (folder / "photos" / "backup").write_text("mine")
    write(daemons.serve(folder / "other"), "theirs", [0])
    for destination in ("photos", "other", "data", "data/inside", "."):
        before = sorted(folder.rglob("*"))
        done = run_daemon("--data", service.data, "--backup", destination, cwd=folder)
        assert done.returncode == 1 and ("something other" in done.stderr or "within the store" in done.stderr)
        assert sorted(folder.rglob("*")) == before
    assert "no store" in run_daemon("--data", folder / "photos", "--backup", folder / "new").stderr

    backup.run()
    with Daemons() as serving:
        assert keys_in(serving.serve(backup.folder).dataset("data")) == [0, 1, 2]
        assert "in use" in backup.run(75)
    backup.run()
    with Daemons() as serving:
        write(serving.serve(backup.folder), "only here", [5])
    assert '"only here"' in backup.run(1)

    # The store's disk was lost, and the service made an empty one.
    service.stop()
    shutil.rmtree(service.data)
    service.start()
    assert "something other" in backup.run(1)
    assert backup.contents() == {"data": [0, 1, 2], "only here": [5]}
