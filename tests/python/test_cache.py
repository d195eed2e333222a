import os
import pickle
import random
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import tensorstash as ts
from daemons import run_python, stop
from sources import FORK, Calls, Squares, die, finish, start, values
from waiting import PATIENCE_SECONDS, wait_until

SQUARES = [i * i for i in range(40)]
ONCE_EACH = dict.fromkeys(range(40), 1)


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls")


def unchecked(stash, name, source, **options):
    return stash.cache(name, source, version="1", deterministic=False, **options)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_compute_each_element_once(stash, name, calls, context):
    cached = stash.cache(name, Squares(calls))
    assert 0 < len(calls) <= 16
    calls.clear()
    loader = DataLoader(
        cached, 4, shuffle=True, num_workers=2, multiprocessing_context=context, persistent_workers=context == "spawn"
    )
    for _ in range(2):
        assert sorted(x for batch in loader for x in batch["x"][:, 0].tolist()) == SQUARES
    assert calls.counts() == ONCE_EACH
    assert values(stash.dataset(name)) == SQUARES


def test_jobs_share_a_fill_and_its_first_values(stash, name, calls, decode):
    def noisy(index):
        calls.add(index)
        time.sleep(0.001)
        return {f"key {index // 10}": np.frombuffer(os.urandom(64), np.uint8)}

    def job(seed):
        cached = unchecked(ts.connect(stash.address, decode=decode), name, noisy, length=40)
        seen = {}
        for indices in np.random.default_rng(seed).permutation(40).reshape(8, 5).tolist():
            seen.update(zip(indices, cached.__getitems__(indices), strict=True))
        np.testing.assert_equal([seen[i] for i in range(40)], list(cached))

    finish(*[start(job, seed) for seed in range(3)])
    assert calls.counts() == ONCE_EACH


def test_threads_share_a_handle(stash, name, calls):
    cached = unchecked(stash, name, Squares(calls))
    seen = []
    threads = [threading.Thread(target=lambda: seen.append(values(cached))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (seen, calls.counts()) == ([SQUARES] * 4, ONCE_EACH)


def test_a_partial_fill_is_read_as_it_grows(stash, name, calls, decode):
    cached = unchecked(ts.connect(stash.address, decode=decode), name, Squares(calls))
    for end in (3, 10, 39):
        for _ in range(2):
            assert cached.batch(range(end))["x"][:, 0].tolist() == SQUARES[:end]
    assert (cached.info()["length"], len(cached), name in stash) == (39, 40, False)
    with pytest.raises(ts.Incomplete, match="read through it"):
        stash.dataset(name)
    assert values(cached.__getitems__([-1, 39])) == [39 * 39] * 2
    assert name in stash
    assert sorted(x for batch in cached.loader(7) for x in batch["x"][:, 0]) == SQUARES
    assert calls.counts() == ONCE_EACH


def test_a_claim_ends_with_its_process_and_the_fill_keeps_what_it_has(stash, name, calls):
    squares, parent, claimed = Squares(calls), os.getpid(), FORK.Event()

    def source(index):
        if index == 20 and os.getpid() != parent:
            claimed.set()
            time.sleep(0.1)
            die()
        return squares[index]

    cached = unchecked(stash, name, source, length=40)
    worker = start(lambda: [cached.batch(range(20)), cached.batch(range(20, 40))])
    assert claimed.wait(PATIENCE_SECONDS)
    assert values(cached.__getitems__(range(40))) == SQUARES
    finish(worker, status=-9)
    assert calls.counts() == ONCE_EACH


@pytest.mark.parametrize("error", [KeyError("k"), StopIteration(), ts.Unavailable("the source's own")])
def test_an_exception_arrives_unchanged_and_frees_the_claims(stash, name, error):
    parent = os.getpid()

    def source(index):
        if index == 2 and os.getpid() == parent:
            raise error
        return index

    cached = unchecked(stash, name, source, length=5)
    with pytest.raises(type(error)) as raised:
        cached.batch(range(5))
    assert raised.value is error
    finish(start(lambda: np.testing.assert_equal(cached.batch(range(5)), range(5))))


def test_the_first_read_is_as_later_ones_and_shares_no_memory(stash, name):
    buffer = np.zeros(3, ">i4")

    def source(index):
        buffer[:] = index
        return {"x": buffer, "t": torch.ones(2, requires_grad=True) * index, "more": [(1, "a"), None]}

    cached = stash.cache(name, source, version="1", length=3)
    first = cached.__getitems__([0, 1, 1, 2])
    first[1]["x"] += 7
    assert [element["x"][0] for element in first] == [0, 8, 1, 2]
    assert repr(first[2]) == repr(cached[1])


def test_keys_live_side_by_side(stash, name, calls, caplog):
    for scale, length in [(1, 40), (2, 40), (2, 30)]:
        assert values(stash.cache(name, Squares(calls, length, scale))) == [scale * x for x in SQUARES[:length]]
    assert ["scale" in caplog.messages[0], "length" in caplog.messages[1]] == [True, True]
    calls.clear()
    cached = stash.cache(name, Squares(calls))
    assert values(cached) == values(stash.dataset(name)) == SQUARES
    assert (len(calls), len(caplog.messages), stash.info(name)["cache_key"]) == (5, 2, cached.key)
    stash.delete(name)
    assert name not in stash.list(filling=True)


def test_version_stands_in_for_a_source_that_has_no_fingerprint(stash, name):
    running = (i for i in range(3))

    def source(index):
        return index if running else None

    with pytest.raises(ts.InvalidArgument, match="version="):
        stash.cache(name, source, length=3)
    assert list(stash.cache(name, source, version="a", length=3)) == [0, 1, 2]
    assert list(stash.cache(name, source, version="a", length=4)) == [0, 1, 2, 3]
    assert list(stash.cache(name, lambda index: -1, version="a", length=3, deterministic=False)) == [0, 1, 2]


def test_a_cache_of_a_view_covers_its_function(stash, name, store):
    numbers = store(range(40))
    for function in (lambda x: x, lambda x: x + (x == 17)):
        assert list(stash.cache(name, numbers.map(function), deterministic=False)) == list(map(function, range(40)))


def test_a_cache_of_a_cache_that_was_filled_afresh_is_too(stash, name):
    for offset in (0, 5):
        inner = stash.cache(f"{name} inner", [offset + i for i in range(4)], version="1")
        assert list(stash.cache(name, inner.map(str), deterministic=False)) == [str(offset + i) for i in range(4)]


def test_a_name_is_a_cache_or_a_kept_dataset(stash, name, store):
    with pytest.raises(ts.AlreadyExists, match="kept dataset"):
        stash.cache(store([1]).name, [1, 2])
    stash.cache(name, [1, 2])
    with pytest.raises(ts.AlreadyExists, match="name of a cache"):
        stash.writer(name, mode="replace")


@pytest.mark.parametrize("stored", [10, 40])
def test_a_change_that_the_key_misses_is_caught(stash, name, calls, caplog, tmp_path, stored):
    stash.cache(name, Squares(calls), version="1").batch(range(stored))
    (tmp_path / "hidden").write_text("5")
    calls.clear()
    cached = stash.cache(name, Squares(calls), version="1")
    assert len(calls) <= 16
    assert "field 'x'" in caplog.text
    assert values(cached) == [x + 5 for x in SQUARES]


def test_a_stale_job_keeps_out_of_the_new_fill(stash, name):
    old = stash.cache(name, lambda index: index, version="1", length=10)
    old.batch(range(5))
    new = stash.cache(name, lambda index: -index - 1, version="1", length=10)
    with pytest.warns(RuntimeWarning, match="without storing"):
        assert list(old) == list(range(10))
    assert list(new) == list(range(-1, -11, -1))


def test_the_guards_run_once_for_a_job(timeless_stash, name, calls):
    stash = timeless_stash
    for at_most in (16, 5):
        calls.clear()
        together = FORK.Barrier(4)

        def rank(together=together):
            together.wait()
            stash.cache(name, Squares(calls))

        finish(*[start(rank) for _ in range(4)])
        assert 0 < len(calls) <= at_most
        list(stash.cache(name, Squares(calls)))


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1)])
def test_a_random_source_is_refused_and_the_generators_are_kept(stash, name, draw):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))

    def source(index):
        return {"label": index, "meta": {"crop": draw()}}

    before = states()
    with pytest.raises(ts.InvalidArgument, match=r"'meta/crop'.*\.map\("):
        stash.cache(name, source, version="1", length=9)
    assert states() == before
    frozen = list(unchecked(stash, name, source, length=9))
    with pytest.raises(ts.InvalidArgument, match="is random"):
        stash.cache(name, source, version="1", length=9)
    assert list(unchecked(stash, name, source, length=9)) == frozen


def test_the_guards_leave_a_file_for_each_worker_to_open(stash, name):
    class Lazy:
        file = None

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.file = self.file or object()
            return index

    source = Lazy()
    stash.cache(name, torch.utils.data.Subset(source, [0, 1]), version="1")
    assert source.file is None


class Counting(IterableDataset):
    def __iter__(self):
        return iter(range(20))

    def __len__(self):
        return 20


def count():
    yield from range(20)


@pytest.mark.parametrize("make", [lambda: count, Counting, count])
def test_an_iterable_gets_random_access(stash, name, make):
    for _ in range(2):
        cached = stash.cache(name, make(), version="1")
        assert (len(cached), cached[13], pickle.loads(pickle.dumps(cached))[-1]) == (20, 13, 19)


@pytest.mark.parametrize(("source", "options"), [([], {}), (lambda: iter(()), {}), (abs, {"length": 0})])
def test_an_empty_source(stash, name, source, options):
    assert list(stash.cache(name, source, **options)) == []
    assert name in stash


def test_another_takes_over_from_a_dead_filler_and_starts_again(stash, name, calls):
    midway = FORK.Event()

    def doomed():
        yield from (np.full(200_000, -i) for i in range(3))
        midway.set()
        time.sleep(0.2)
        die()

    def sound():
        calls.add(0)
        yield from (np.full(2, i) for i in range(5))

    def job():
        assert [x[0] for x in unchecked(stash, name, sound)] == [0, 1, 2, 3, 4]

    first = start(unchecked, stash, name, doomed)
    assert midway.wait(PATIENCE_SECONDS)
    assert name not in stash
    finish(start(job), start(job))
    finish(first, status=-9)
    assert len(calls) == 1


def test_a_shuffling_iterable_is_refused(stash, name):
    with pytest.raises(ts.InvalidArgument, match="is random"):
        stash.cache(name, lambda: iter(np.random.permutation(1000)), version="1")


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        (lambda index: index, {}, ts.InvalidArgument, "length="),
        (count, {"length": 3}, ts.InvalidArgument, "length="),
        ("./images", {}, TypeError, "name"),
        (7, {}, TypeError, "int"),
        ([object()], {"version": "1"}, TypeError, "register"),
    ],
)
def test_bad_sources(stash, name, source, options, error, words):
    with pytest.raises(error, match=words):
        stash.cache(name, source, **options)


def noise(index):
    return np.random.default_rng(index).bytes(30_000)


def noises():
    return map(noise, range(40))


@pytest.mark.parametrize(("source", "options"), [(noise, {"length": 40}), (noises, {})])
def test_a_damaged_element_is_computed_again(stash, name, caplog, source, options):
    cached = stash.cache(name, source, **options)
    assert list(cached) == list(noises())
    [segment] = Path(stash.status()["data_folder"], "versions", cached.info()["version"]).glob("*.segment")
    with open(segment, "r+b") as file:
        file.seek(segment.stat().st_size // 2)
        file.write(b"damage")
    assert not stash.dataset(name).verify()
    for handle in (cached, stash.cache(name, source, **options)):
        assert list(handle) == [x for batch in handle.loader(8, shuffle=False) for x in batch] == list(noises())
    assert "damaged" in caplog.text
    assert list(stash.cache(name, source, **options)) == list(noises()) == list(cached)
    assert stash.dataset(name).verify()


@pytest.mark.parametrize("region", ["1,2:-", (..., 2), (slice(None, None, -2), 1)])
def test_part_of_an_element_is_the_same_before_and_after_sealing(stash, name, store, region):
    elements = [{"a": {"x": np.arange(12).reshape(4, 3) + i}} for i in range(2)]
    cached = stash.cache(name, elements)
    expected = store(elements).slice(1, "a/x", region)
    for _ in range(2):
        np.testing.assert_array_equal(cached.slice(1, "a/x", region), expected, strict=True)
        with pytest.raises(IndexError):
            cached.slice(1, "a/x", "3,2")
        with pytest.raises(ts.InvalidArgument):
            cached.slice(1, "a/x", "-:-:-")
        with pytest.raises(ts.NotFound, match="a/y"):
            cached.slice(1, "a/y", region)
        list(cached)
    assert name in stash


def test_part_of_an_array_in_a_list_before_sealing(stash, name):
    cached = stash.cache(name, [{"views": [np.zeros(3), np.arange(3)]}] * 2)
    assert cached.slice(0, "views/1", "1,2").tolist() == [1, 2] and name not in stash


def test_a_folder_named_backup_beside_a_store_is_part_of_the_key(daemons, tmp_path):
    (tmp_path / "backup").mkdir()
    stash = daemons.serve(tmp_path)
    keys = set()
    for text in ("a", "longer"):
        (tmp_path / "backup" / "0.txt").write_text(text)
        keys.add(stash.cache("c", lambda index: (tmp_path / "backup" / f"{index}.txt").read_text(), length=1).key)
    assert len(keys) == 2


def test_a_store_among_the_sources_is_no_part_of_the_key(daemons, tmp_path):
    (tmp_path / "0.txt").write_text("a")
    stash = daemons.serve(tmp_path)

    def key():
        return stash.cache("c", lambda index: (tmp_path / f"{index}.txt").read_text(), length=1).key

    before = key()
    for arguments in (["certificate"], ["token", "create", "t"]):
        subprocess.run(["tensorstash", "--address", tmp_path, *arguments], check=True, capture_output=True)
    assert set(os.listdir(tmp_path)) - ts._core.STORE_ENTRIES == {"0.txt"}
    assert key() == before
    (tmp_path / "0.txt").write_text("longer")
    assert key() != before


@pytest.mark.parametrize("room_bytes", [0, 300_000])
@pytest.mark.parametrize("source", ["noise, length=40", "lambda: map(noise, range(40))"])
def test_a_full_disk_costs_one_warning(daemons, tmp_path, source, room_bytes):
    stash = daemons.serve(tmp_path)
    resource.prlimit(stash.status()["pid"], resource.RLIMIT_FSIZE, (room_bytes, resource.RLIM_INFINITY))
    script = f"""
        import sys, warnings, numpy as np, tensorstash as ts
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *more: print(message, flush=True)
        noise = lambda index: np.random.default_rng(index).bytes(30_000)
        cached = ts.connect(sys.argv[1]).cache("c", {source}, version="1")
        loader = cached.loader(2, workers=2)
        for epoch in range(2):
            assert sorted(x for batch in loader for x in batch) == sorted(map(noise, range(40)))
    """
    [warning] = run_python(script, stash.address).splitlines()
    assert "without storing" in warning


def test_a_fill_goes_on_after_the_daemon_is_killed(daemons, tmp_path, calls, decode):
    stash = daemons.serve(tmp_path / "stash", decode=decode)
    cached = unchecked(stash, "c", Squares(calls))
    for _ in range(2):
        cached.batch(range(20))
    stop(stash.status()["pid"], signal.SIGKILL)
    assert values(cached) == SQUARES
    wait_until(lambda: "c" in stash)
    assert calls.counts() == ONCE_EACH


def test_a_tf_data_pipeline(stash, name):
    import tensorflow as tf

    pipeline = tf.data.Dataset.range(6).map(lambda i: {"x": tf.fill([2], i), "text": tf.strings.as_string(i)})
    for _ in range(2):
        cached = stash.cache(name, pipeline, version="1")
        assert (len(cached), cached[4]["x"].tolist(), cached[5]["text"]) == (6, [4, 4], b"5")
    with pytest.raises(ts.InvalidArgument, match="is random"):
        stash.cache(name, tf.data.Dataset.range(1000).shuffle(1000), version="2")
