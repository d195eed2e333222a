"""Loaders on hosts that read through from a remote. Each host is a daemon with a folder of its own."""

import itertools
import random
import warnings

import numpy as np
import pytest

import tensorstash as ts
from daemons import Daemons
from waiting import wait_until

MIB = 1 << 20
LENGTH = 12_000
ELEMENT_BYTES = 8192
TOTAL = LENGTH * ELEMENT_BYTES
WINDOW = 3 * MIB
BLOCKS = {"shuffle": "blocks", "window": WINDOW}


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    url = f"file://{tmp_path_factory.mktemp('remote')}"
    noise = np.frombuffer(np.random.default_rng(0).bytes(TOTAL), np.uint8).reshape(LENGTH, -1)
    with Daemons() as daemons:
        stash = daemons.serve(tmp_path_factory.mktemp("author"), remote=url)
        with stash.writer("appended") as writer:
            writer.append_batch({"n": np.arange(LENGTH), "noise": noise})
        with stash.writer("put", length=LENGTH) as writer:
            order = np.random.default_rng(1).permutation(LENGTH)
            writer.put_batch(order, {"n": order, "noise": noise})
        for name in ("appended", "put"):
            stash.push(name)
            stash.delete(name)
    return url


@pytest.fixture
def new_host(daemons, remote, tmp_path_factory):
    def start(room=None):
        folder = tmp_path_factory.mktemp("host")
        (folder / "settings.toml").write_text(f'[space]\ntotal = "{room // MIB}M"\n' if room else "")
        address = f"unix:{folder}/socket"
        daemons.launch(folder / "data", address, "--remote", remote, "--config", folder / "settings.toml")
        return ts.connect(address)

    return start


def downloaded(host):
    return host.status()["counters"]["remote_received_bytes"]


def await_download(host, size):
    wait_until(lambda: downloaded(host) >= size)


def numbers(loader, steps=None):
    return [number for batch in itertools.islice(loader, steps) for number in batch["n"].tolist()]


@pytest.mark.parametrize("name", ["appended", "put"])
@pytest.mark.parametrize("window", [None, WINDOW])
def test_each_host_downloads_little_more_than_its_share(new_host, name, window):
    seen = []
    for rank in range(3):
        host = new_host()
        seen += numbers(host.dataset(name).loader(32, shuffle="blocks", window=window, rank=rank, world_size=3))
        assert TOTAL / 3 <= downloaded(host) <= 1.25 * TOTAL / 3
    assert sorted(seen) == list(range(LENGTH))


@pytest.mark.parametrize("name", ["appended", "put"])
def test_downloads_stay_near_the_share_when_a_host_is_lost(new_host, name):
    hosts = [new_host() for _ in range(3)]
    loaders = [host.dataset(name).loader(32, rank=rank, world_size=3, **BLOCKS) for rank, host in enumerate(hosts)]
    seen = [numbers(loader, 50) for loader in loaders]
    for rank, host in enumerate(hosts[:2]):
        loader = host.dataset(name).loader(48, rank=rank, world_size=2, **BLOCKS)
        loader.load_state_dict(loaders[0].state_dict())
        seen[rank] += numbers(loader)
        assert downloaded(host) <= 1.25 * len(seen[rank]) * ELEMENT_BYTES
    assert sorted(itertools.chain(*seen)) == list(range(LENGTH))


@pytest.mark.parametrize(("name", "workers"), [("appended", None), ("put", None), ("put", 2)])
def test_a_dataset_that_is_many_times_the_room_is_downloaded_once(new_host, name, workers):
    room = 3 * WINDOW
    host = new_host(room)
    dataset = host.dataset(name)
    seen = []
    for batch in (dataset.map(dict) if workers else dataset).loader(32, workers=workers or 0, **BLOCKS):
        seen += batch["n"].tolist()
    assert sorted(seen) == list(range(LENGTH))
    assert downloaded(host) <= 1.25 * TOTAL
    assert host.info(name)["local_bytes"] <= room


def test_the_next_window_is_fetched_while_this_one_is_read(new_host):
    host = new_host()
    dataset = host.dataset("appended").map(dict)
    window = 16 * MIB
    batches = iter(dataset.loader(32, shuffle="blocks", window=window))
    next(batches)
    await_download(host, 0.9 * window)
    assert downloaded(host) < 1.25 * window
    numbers(batches, window // 3 // ELEMENT_BYTES // 32)
    await_download(host, 1.8 * window)
    assert downloaded(host) < 2.5 * window


def test_without_a_shuffle_it_fetches_some_way_ahead(new_host):
    host = new_host()
    batches = iter(host.dataset("appended").loader(32, shuffle=False))
    assert numbers(batches, 1) == list(range(32))
    await_download(host, 40 * MIB)
    assert downloaded(host) < 60 * MIB
    assert numbers(batches) == list(range(32, LENGTH))


def test_without_a_shuffle_a_small_room_is_enough(new_host):
    host = new_host(12 * MIB)
    assert numbers(host.dataset("appended").loader(32, shuffle=False)) == list(range(LENGTH))
    assert downloaded(host) <= 1.25 * TOTAL


def test_a_shuffle_that_would_thrash_warns_once(new_host):
    roomy, cramped = new_host().dataset("appended"), new_host(20 * MIB).dataset("appended")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        roomy.loader(32)
        cramped.loader(32, shuffle=False)
        cramped.loader(32, **BLOCKS)
        with pytest.warns(RuntimeWarning, match=r"two windows take 3\d.* MB .* smaller window="):
            cramped.loader(32, shuffle="blocks")
        with pytest.warns(RuntimeWarning, match=r'takes 9\d.* MB .* room for 2\d.* MB .*shuffle="blocks"') as caught:
            ts.mix([roomy, cramped.map(dict)]).loader(32)
        assert [warning.filename for warning in caught] == [__file__]
        cramped.loader(32)


def cached(number):
    return {"n": number, "noise": np.frombuffer(np.random.default_rng(number).bytes(ELEMENT_BYTES), np.uint8)}


def test_hosts_share_one_fill_of_a_cache(new_host):
    length = 3000
    author, reader, loner = new_host(), new_host(), new_host()
    own = loner.cache("crops", cached, length=length)
    cache = author.cache("crops", cached, length=length)
    unshared = cache.loader(32, **BLOCKS)
    numbers(unshared, 1)
    cache.batch(random.Random(0).sample(range(length), length))
    author.push("crops")

    shared = [cache, reader.cache("crops", cached, length=length)]
    before = downloaded(reader)
    loaders = [view.loader(32, rank=rank, world_size=2, **BLOCKS) for rank, view in enumerate(shared)]
    assert sorted(numbers(loaders[0]) + numbers(loaders[1])) == list(range(length))
    assert downloaded(reader) - before <= 1.25 * length / 2 * ELEMENT_BYTES
    assert downloaded(reader) < 0.8 * length * ELEMENT_BYTES
    with pytest.raises(ts.InvalidArgument, match="was pushed"):
        loaders[0].load_state_dict(unshared.state_dict())
    with pytest.raises(ts.InvalidArgument, match="one fill"):
        own.loader(32, **BLOCKS)
