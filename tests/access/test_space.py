"""Limits, eviction, and what counts."""

import gc
import os
import pickle
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from people import ALICE, BOB, CAROL, Host, call, held, release
from rig import FORK, KIB, MIB, Daemon, element, keys_in, write

import tensorstash as ts
from waiting import wait_until

SIZE = 50_000
"""Twenty elements are a megabyte, and so is a frame."""


@pytest.fixture
def serve(request):
    """Starts a daemon with these settings under [space]."""

    def start(*lines):
        folder = tempfile.TemporaryDirectory(dir="/dev/shm")
        request.addfinalizer(folder.cleanup)
        daemon = Daemon(Path(folder.name), settings="\n".join(["[space]", *lines]))
        request.addfinalizer(daemon.__exit__)
        return daemon.__enter__()

    return start


def noise(index):
    return element(index, SIZE)


def cache(stash, name, length=20, **options):
    cached = stash.cache(name, noise, version="1", length=length, deterministic=False, **options)
    cached.__getitems__(range(length))
    return cached


def names(stash):
    return stash.list(filling=True)


def used(stash):
    return stash.status()["disk_bytes"]


def du(daemon):
    return int(subprocess.check_output(["du", "-s", "--block-size=1", daemon.versions]).split()[0])


def wait_until_closed(stash):
    """A lease that a connection holds ends a moment after the client has hung up."""
    gc.collect()
    stash.close()
    wait_until(lambda: stash.status()["connections"] == 1, "a connection stays")


def write_until_refused(address, name):
    """Gives the refusal, and how many elements had been flushed."""
    flushed = 0
    with pytest.raises(ts.ResourceExhausted) as refusal, ts.connect(address).writer(name) as writer:
        for key in range(2000):
            writer.append(noise(key))
            writer.flush()
            flushed += 1
    return str(refusal.value), flushed


def finish(address, name):
    """Seals what a refused writer left, and reads it."""
    stash = ts.connect(address)
    stash.writer(name, "resume").close()
    return keys_in(stash.dataset(name), SIZE)


def write_as(address, name, count, **options):
    write(ts.connect(address), name, range(count), SIZE, **options)


def cache_as(address, name, **options):
    stash = ts.connect(address)
    cache(stash, name, **options)


def test_the_stores_limit(serve):
    daemon = serve('total = "2 MB"')
    message, flushed = write_until_refused(daemon.address, "large")
    assert re.search(r"no room for 50(\.\d)? kB more: the store has 1\.9\d MB of its limit of 2 MB", message)
    assert flushed == 39 and du(daemon) <= 2_000_000
    assert finish(daemon.address, "large") == list(range(flushed))


def test_each_user_has_a_quota(people):
    with Host(f'[space]\nper_user = "1 MB"\n[space.users]\n{BOB} = "2 MB"\n{CAROL} = "unlimited"') as host:
        for user, megabytes in [(ALICE, 1), (BOB, 2)]:
            message, flushed = people[user](write_until_refused, host.address, "large")
            assert re.search(rf'user "{user}" has [\d.]+ [kM]B of a quota of {megabytes} MB', message)
            assert flushed == 20 * megabytes - 1
            assert people[user](finish, host.address, "large") == list(range(flushed))
        people[CAROL](write_as, host.address, "large", 100)

        # A guest's writes count for the owner.
        people[ALICE](call, host.address, "share", "large", user=CAROL, access="write")
        with pytest.raises(ts.ResourceExhausted, match=f'user "{ALICE}"'):
            people[CAROL](write_as, host.address, "large", 2, mode="extend", owner=ALICE)
        people[ALICE](call, host.address, "delete", "large")
        people[ALICE](write_as, host.address, "again", 18)


def append_to_sealed_cache(address, name):
    place = cache(ts.connect(address), name, owner=ALICE)._shelf.place
    held["writer"] = writer = place.open_writer()
    for index in range(20):
        writer.put(index, noise(index))
    writer.flush()


def test_nobody_evicts_for_their_quota_or_as_a_reader_what_is_anothers(people):
    with Host('[space]\nper_user = "2.5 MB"') as host:
        for name in ("old", "shared"):
            people[ALICE](cache_as, host.address, name)
        people[ALICE](call, host.address, "share", "shared", user=BOB)
        people[BOB](cache_as, host.address, "own")
        people[BOB](write_until_refused, host.address, "large")
        people[BOB](append_to_sealed_cache, host.address, "shared")
        people[BOB](release)
        assert people[ALICE](call, host.address, "list") == ["old", "shared"]
        assert people[BOB](call, host.address, "list", filling=True) == ["large"]


def test_the_default_reserve(namespace, tmp_path):
    namespace.mount_memory(tmp_path / "small", 16 * MIB)
    with Daemon(tmp_path / "small/data", namespace) as daemon:
        stash = daemon.connect()
        cache(stash, "evictable")
        message, flushed = write_until_refused(daemon.address, "large")
        assert re.search(r"the disk has 3\d\d kB free, and 336 kB is kept in reserve", message)
        assert names(stash) == ["large"]
        assert 320 * KIB <= shutil.disk_usage(daemon.versions).free < 400 * KIB
        assert finish(daemon.address, "large") == list(range(flushed))


def test_the_least_recently_used_goes_first_even_after_a_restart(serve):
    daemon = serve('total = "4.5 MB"')
    stash = daemon.connect()
    for name in "abcd":
        cache(stash, name)
    cache(stash, "a")
    stash.dataset("b")[0]
    # Neither of these is a use.
    stash.share("c", everyone=True)
    stash.info("d")
    wait_until_closed(stash)
    daemon.kill()
    daemon.start()
    for step, left in enumerate(["abd", "ab", "b", ""]):
        write(stash, f"kept {step}", range(20), SIZE)
        assert [name for name in names(stash) if len(name) == 1] == list(left)
    with pytest.raises(ts.ResourceExhausted):
        write(stash, "more", range(20), SIZE)
    assert stash.list() == [f"kept {step}" for step in range(4)]


def test_a_scrub_is_no_use(serve):
    daemon = serve('total = "2.5 MB"')
    stash = daemon.connect()
    for name in "ba":
        cache(stash, name)
    scrub = subprocess.run(["tensorstash", "--address", daemon.address, "verify"], check=True, capture_output=True)
    assert scrub.stdout
    wait_until_closed(stash)
    write(stash, "kept", range(20), SIZE)
    assert names(stash) == ["a", "kept"]


@pytest.mark.parametrize("how", ["cache", "half a cache", "dataset", "pickle"])
def test_what_another_process_has_open_stays(serve, decode, how):
    daemon = serve('total = "2 MB"')
    stash = daemon.connect()
    stash.cache("c", noise, version="1", length=20 + (how == "half a cache"), deterministic=False).batch(range(20))
    ours, theirs = FORK.Pipe()

    def reader():
        own = daemon.connect(decode)
        if "cache" in how:
            opened = own.cache("c", pytest.fail, version="1", length=20 + (how != "cache"), deterministic=False)
        else:
            opened = own.dataset("c") if how == "dataset" else pickle.loads(pickle.dumps(own.dataset("c")))
        theirs.send("open")
        theirs.recv()
        theirs.send(keys_in(opened[:20], SIZE))

    process = FORK.Process(target=reader, daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    with pytest.raises(ts.ResourceExhausted):
        write(stash, "kept", range(30), SIZE)
    ours.send("read")
    assert ours.recv() == list(range(20))
    process.join()
    wait_until_closed(stash)
    write(stash, "kept", range(30), SIZE)
    assert names(stash) == ["kept"]


def test_an_idle_cache_goes_and_its_time_runs_across_a_restart(serve):
    daemon = serve('cache_idle = "1h"')
    stash = daemon.connect()
    write(stash, "kept", range(1))
    for name in ("idle", "open", "recent"):
        cache(stash, name, 1)
    lease = stash.dataset("open")
    folders = {name: daemon.versions / stash.info(name)["version"] for name in names(stash)}
    daemon.stop()
    for name, folder in folders.items():
        then = time.time() - (3000 if name == "recent" else 4000)
        for path in (folder, *folder.iterdir()):
            os.utime(path, (then, then))
    daemon.start()
    wait_until(lambda: "idle" not in stash, "the idle cache stays")
    assert names(stash) == ["kept", "open", "recent"] and len(lease) == 1


def test_idle_time_starts_when_a_cache_is_closed(serve):
    stash = serve('cache_idle = "4s"').connect()
    opened = cache(stash, "open", 1)
    cache(stash, "closed", 1)
    wait_until(lambda: "closed" not in names(stash), "the idle cache stays")
    closed_at = time.monotonic()
    del opened
    wait_until(lambda: "open" not in names(stash), "the cache stays after it was closed")
    assert time.monotonic() - closed_at > 1


def test_a_lowered_limit_evicts_only_caches(serve):
    daemon = serve()
    stash = daemon.connect()
    cache(stash, "c")
    write(stash, "kept", range(20), SIZE)
    daemon.settings.write_text('[space]\ntotal = "500 kB"')
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: names(stash) == ["kept"], "the cache stays")
    assert keys_in(stash.dataset("kept"), SIZE) == list(range(20))
    stash.delete("kept")


@pytest.mark.parametrize("mode", ["create", "replace", "resume"])
def test_a_length_or_metadata_that_cannot_fit_is_refused_and_evicts_nothing(serve, mode):
    stash = serve('total = "1.5 MB"').connect()
    cache(stash, "c")
    wait_until_closed(stash)
    stash.writer("fill").abandon()
    for too_much in [{"metadata": "x" * 900_000}, *[{"length": 2**30}] * (mode != "resume")]:
        with pytest.raises(ts.ResourceExhausted, match=r"limit of 1\.5 MB"):
            stash.writer("fill", mode, **too_much)
    assert names(stash) == ["c", "fill"] and used(stash) < 1_100_000


def test_deleted_data_counts_until_it_is_released(serve, decode):
    daemon = serve('total = "1.5 MB"')
    stash = daemon.connect(decode)
    write(stash, "old", range(20), SIZE)
    reader = stash.dataset("old")
    stash.delete("old")
    with pytest.raises(ts.ResourceExhausted, match="until its readers close it"):
        write(stash, "new", range(20), SIZE)
    assert keys_in(reader, SIZE) == list(range(20))
    del reader
    wait_until_closed(stash)
    write(stash, "new", range(20), SIZE)


def test_the_count_agrees_with_du(tmp_path):
    with Daemon(tmp_path) as daemon:
        stash = daemon.connect()

        def check():
            # File systems differ in what a folder takes, and an index with gaps is counted in full.
            assert 0 <= used(stash) - du(daemon) + 4 * KIB <= (len(os.listdir(daemon.versions)) + 2) * 4 * KIB

        for number in range(5):
            write(stash, f"tiny {number}", [number], metadata="x" * 3000 * number)
        check()
        writer = stash.writer("resumed")
        writer.append_batch(np.random.default_rng(0).integers(0, 256, (2000, 500), np.uint8))
        writer.flush()
        daemon.kill()
        daemon.start()
        check()
        stash.writer("resumed", "resume").close()

        # The versions share their segments, closed or not.
        before, readers = used(stash), []
        for key in range(3):
            readers.append(stash.dataset("resumed"))
            write(stash, "resumed", [key], mode="extend")
        check()
        assert used(stash) - before < 200_000
        for _ in range(2):
            with stash.writer("put twice", length=21) as twice:
                for index in range(20):
                    twice.put(index, noise(index))
        cache(stash, "cache")
        check()
        readers.clear()
        for name in names(stash):
            stash.delete(name)
        daemon.wait_until_empty()
        wait_until(lambda: used(stash) == 0, "something still counts")


def test_long_field_names_count_too(serve):
    daemon = serve('total = "2 MB"')

    def elements(number):
        return ({f"{number} {part} {field:0900}": None for field in range(100)} for part in range(30))

    with pytest.raises(ts.ResourceExhausted):
        daemon.connect().build("names", elements, range(5), workers=0, version="1")
