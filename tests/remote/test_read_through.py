import pickle
import subprocess

import numpy as np
import pytest
import torch.utils.data
from cluster import (
    ELEMENT_BYTES,
    element,
    flip,
    in_process,
    key_of,
    keys_in,
    kill_daemon,
    make_newer,
    segments_in,
    write,
    write_in_segments,
)
from faulty_proxy import ALWAYS, error, reset, stall
from hung_mount import hung

import tensorstash as ts
from daemons import reserve_port
from sources import Calls, Squares, finish, values
from waiting import PATIENCE_SECONDS


@pytest.fixture
def source(host):
    """A host that has pushed 100 elements as "d"."""
    stash = host("source")
    write_in_segments(stash, 10)
    stash.push("d")
    return stash


def test_a_replacement_or_deletion_is_noticed_at_the_next_open(either_remote, source, timeless_host, decode):
    here = timeless_host("here", decode=decode)
    old = here.dataset("d")
    assert key_of(old[0]) == 0
    write(source, [500], "replace")
    source.push("d")
    assert here.info("d")["length"] == 1
    new = here.dataset("d")
    assert (keys_in(new), keys_in(pickle.loads(pickle.dumps(old)))) == ([500], list(range(100)))
    source.delete("d", remote=True)
    with pytest.raises(ts.NotFound):
        here.dataset("d")
    assert (here.list(), keys_in(new), keys_in(old)) == ([], [500], list(range(100)))


def test_a_kept_dataset_does_not_follow_the_remote(source, host):
    here = host("here")
    here.pull("d")
    write(source, [500], "replace")
    source.push("d")
    assert len(here.dataset("d")) == 100


def test_a_reader_outlives_the_kept_version_that_a_copy_succeeds(source):
    reader = source.dataset("d")
    source.delete("d")
    assert source.dataset("d").info()["from_remote"]
    assert keys_in(reader) == list(range(100))


def test_over_tcp(source, remote, daemons, scratch, decode):
    tcp = f"tcp://127.0.0.1:{reserve_port()}"
    unix = f"unix:{scratch}/socket"
    daemons.launch(scratch / "here", unix, "--listen", tcp, "--remote", remote)
    token = subprocess.check_output(["tensorstash", "--address", unix, "token", "create", "reader"], text=True).strip()
    here = ts.connect(tcp, token=token, decode=decode)
    assert keys_in(here.dataset("d")) == list(range(100))
    for call in (here.pull, here.push, lambda name: here.delete(name, remote=True), lambda _: here.clean_remote()):
        with pytest.raises(ts.PermissionDenied, match="read-only"):
            call("d")


def test_batches_views_and_slices(source, host, decode):
    video = np.random.default_rng(0).integers(0, 256, (64, 100_000), dtype=np.uint8)
    with source.writer("video") as writer:
        writer.append({"video": video})
    source.push("video")
    here = host("here", decode=decode)
    assert np.array_equal(here.dataset("video").slice(0, "video", np.s_[40:42, ::7]), video[40:42, ::7])
    copy = here.dataset("d")
    assert copy.batch([93, 2, 55], fields=["key"])["key"].tolist() == [93, 2, 55]
    assert list(copy.select([70, 11, 70]).map(key_of)) == [70, 11, 70]
    assert keys_in(copy[30:60:10]) == [30, 40, 50]
    assert sorted(key for batch in copy.loader(8) for key in batch["key"].tolist()) == list(range(100))
    assert copy.verify()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(bucket, source, host, start):
    copy = host("here").dataset("d")
    loader = torch.utils.data.DataLoader(
        copy, 8, shuffle=True, num_workers=2 if start == "fork" else 1, multiprocessing_context=start
    )
    pairs = [pair for batch in loader for pair in zip(batch["key"].tolist(), batch["data"].numpy(), strict=True)]
    assert sorted(key_of({"key": key, "data": data}) for key, data in pairs) == list(range(100))


def test_an_epoch_outlives_the_daemon(bucket, source, host, decode):
    here = host("here", decode=decode)
    copy = here.dataset("d")
    for step, key in enumerate(np.random.default_rng(0).permutation(100)):
        if step in (5, 20, 90):
            kill_daemon(here)
        assert key_of(copy[key]) == key


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "remove sums", "flip sums"])
def test_a_damaged_object_costs_only_its_own_elements(source, host, objects, decode, damage):
    key = segments_in(objects)[0] + ".sums" * damage.endswith("sums")
    data = objects.get(key)
    objects.put(key, flip(data, len(data) // 2) if damage.startswith("flip") else data[: len(data) // 2])
    if damage.startswith("remove"):
        objects.remove(key)
    copy = host("here", decode=decode).dataset("d")
    lost = []
    for index in range(100):
        try:
            assert key_of(copy[index]) == index
        except ts.DataLoss:
            lost.append(index)
    assert len({index // 10 for index in lost}) == 1
    source.push("d", force=True)
    assert keys_in(copy) == list(range(100))


def test_a_damaged_manifest_is_named(source, host, objects):
    objects.put("datasets/d/manifest", flip(objects.get("datasets/d/manifest"), 50))
    with pytest.raises(ts.DataLoss, match="datasets/d/manifest"):
        host("here").dataset("d")


def test_a_newer_format_is_named_and_does_not_pass_for_a_remote_that_is_down(source, host, timeless_host, objects):
    here = timeless_host("here")
    keys_in(here.dataset("d"))
    make_newer(objects, "datasets/d/manifest")
    for stash in (here, here, host("new")):
        with pytest.raises(ts.Unimplemented, match=r"datasets/d/manifest.*upgrade"):
            stash.dataset("d")
    with pytest.raises(ts.Unimplemented):
        source.push("d", force=True)
    assert list(host("cache").cache("d", lambda index: index, length=3)) == [0, 1, 2]
    assert list(host("build").build("d", lambda number: [number], range(3), 0)) == [0, 1, 2]


@pytest.mark.parametrize("newer", ["manifest", "replaced/"])
def test_a_newer_format_holds_up_no_other_name(host, objects, newer):
    stash = host("source")
    for name in "abc":
        for key in range(2):
            write(stash, [key], "replace", name)
            stash.push(name)
    make_newer(objects, next(key for key in objects.keys("datasets/b/") if newer in key))
    before = objects.keys("datasets/b/")
    assert stash.list(remote=True) == list("ac" if newer == "manifest" else "abc")
    # A replaced version is read only while it is young enough to be kept.
    stash.clean_remote(older_than=0 if newer == "manifest" else 3600)
    assert objects.keys("datasets/b/") == before
    stash.clean_remote(older_than=0)
    assert objects.keys("datasets/a/replaced/") + objects.keys("datasets/c/replaced/") == []


@pytest.mark.parametrize("fault", [reset, stall])
def test_what_is_here_serves_while_the_remote_is_down(bucket, source, host, proxy, fault):
    here = host("here")
    write(source, range(5), name="whole")
    source.push("whole")
    keys_in(here.dataset("whole"))
    assert key_of(here.dataset("d")[55]) == 55
    write(here, [1], name="own")
    kill_daemon(here)

    proxy.inject(fault, ALWAYS)
    assert keys_in(here.dataset("whole")) == list(range(5))
    # That open has found the remote down, so nothing else waits for it.
    asked = len(proxy.requests)
    for decode in ("mapped", "client", "daemon"):
        stash = host("here", decode=decode)
        assert keys_in(stash.dataset("whole")) == list(range(5))
        assert [key_of(stash.dataset("d")[55]) for _ in range(40)] == [55] * 40
        assert (keys_in(stash.dataset("own")), stash.list()) == ([1], ["d", "own", "whole"])
    write(here, [2], name="new")
    with here.writer("put", "resume", length=1) as writer:
        writer.put(0, element(3))
    assert list(here.build("built", lambda number: [number], range(3), 0)) == [0, 1, 2]
    assert list(here.cache("cache", lambda index: index, length=3)) == [0, 1, 2]
    here.delete("own")
    assert len(proxy.requests) == asked


def test_an_unmounted_share_is_not_taken_for_an_empty_one(source, host, scratch):
    here = host("here")
    keys_in(here.dataset("d"))
    (scratch / "remote").rename(scratch / "away")
    kill_daemon(here)
    assert keys_in(here.dataset("d")) == list(range(100))
    with pytest.raises(ts.Unavailable, match="mount"):
        here.dataset("other")


def test_a_hung_mount_holds_up_neither_local_data_nor_a_stop(source, remote, daemons, scratch, monkeypatch):
    # A sanitizer's search for leaks at exit would wait for the thread that is stuck.
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    address = f"unix:{scratch}/socket"
    daemon = daemons.launch(scratch / "here", address, "--remote", remote)
    here = ts.connect(address)
    copy = here.dataset("d")
    assert key_of(copy[55]) == 55
    with hung(scratch / "remote"):
        write(here, [1], name="own")
        # This leaves a fetch waiting for the mount, while the open gives up on its look there.
        reader = in_process({}, lambda: copy[5])
        assert (key_of(here.dataset("d")[55]), keys_in(here.dataset("own"))) == (55, [1])
        reader.kill()
        finish(reader, status=-9)
        daemon.terminate()
        assert daemon.wait(PATIENCE_SECONDS) == 0


def test_a_mistyped_folder_is_named_and_not_made(daemons, scratch):
    here = daemons.serve(scratch / "here", remote=f"file://{scratch}/typo")
    write(here, [1])
    for call in (here.push, here.pull, lambda _: here.dataset("other"), lambda _: here.list(remote=True)):
        with pytest.raises(ts.Unavailable, match=r"typo.* does not exist"):
            call("d")
    assert keys_in(here.dataset("d")) == [1]
    (scratch / "typo").mkdir()
    assert here.push("d") > ELEMENT_BYTES


def test_a_read_works_again_once_the_remote_does(bucket, source, host, proxy, decode):
    copy = host("here", decode=decode).dataset("d")
    proxy.inject(error(403, "AccessDenied"), ALWAYS)
    with pytest.raises(ts.PermissionDenied):
        copy[5]
    proxy.clear()
    assert key_of(copy[5]) == 5


def test_a_pushed_cache_is_read_by_hosts_with_the_same_key(either_remote, host, timeless_host, tmp_path):
    a, b = host("a"), timeless_host("b")
    calls = Calls(tmp_path / "calls")
    values(a.cache("c", Squares(calls, scale=3)))
    cache = a.cache("c", Squares(calls))
    cache[0]
    with pytest.raises(ts.Incomplete):
        a.push("c")
    squares = values(cache)
    a.push("c")
    calls.clear()
    assert values(b.cache("c", Squares(calls))) == squares
    assert b.info("c")["from_remote"]
    spot_checks = len(calls)
    assert spot_checks < 10
    assert values(b.cache("c", Squares(calls, scale=3))) == [3 * square for square in squares]
    assert len(calls) >= spot_checks + 40
