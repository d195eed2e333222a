"""A cache that is larger than the room keeps the part that fits."""

import pytest
from rig import Daemon, element, is_element

from sources import Calls, finish, start

pytestmark = pytest.mark.filterwarnings("ignore:cache 'c' computes what it lacks:RuntimeWarning")

LENGTH, SIZE = 200, 50_000


class Source:
    def __init__(self, calls):
        self.calls = calls

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        self.calls.add(index)
        return element(index, SIZE)


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls")


@pytest.fixture
def daemon(tmp_path):
    """With room for half."""
    with Daemon(tmp_path / "data", settings=f"[space]\ntotal = {LENGTH * SIZE // 2 + 100_000}") as started:
        yield started


def keys_of(elements):
    assert all(is_element(found, found["key"], SIZE) for found in elements)
    return [found["key"] for found in elements]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_half_the_room_gives_half_the_hits(daemon, calls, workers):
    import torch

    order = torch.Generator().manual_seed(0)
    for opening in range(2):
        cached = daemon.connect().cache("c", Source(calls), version="1")
        loader = torch.utils.data.DataLoader(cached, 4, shuffle=True, generator=order, collate_fn=keys_of, **workers)
        for epoch in range(2):
            calls.clear()
            assert sorted(key for batch in loader for key in batch) == list(range(LENGTH))
            assert len(calls) == LENGTH if opening == epoch == 0 else 0.49 * LENGTH <= len(calls) <= 0.52 * LENGTH
        del loader, cached
        daemon.kill()
        daemon.start()


def test_nobody_waits_for_a_reader_whose_elements_were_refused(daemon, calls):
    cached = daemon.connect().cache("c", Source(calls), version="1")
    cached.__getitems__(range(96))
    # One frame, whose refusal this process hears of only when it next asks.
    cached.__getitems__(range(100, 110))
    finish(start(cached.__getitems__, range(100, 110)))


class Stream:
    def __init__(self, calls, keys=range(LENGTH)):
        self.calls, self.keys = calls, keys

    def __iter__(self):
        return map(Source(self.calls).__getitem__, self.keys)


def test_an_iterable_keeps_its_beginning_and_is_finished_once_there_is_room(daemon, calls):
    stash = daemon.connect()
    with pytest.warns(RuntimeWarning, match="limit of 5.1 MB"):
        first = stash.cache("c", Stream(calls), version="1")
    # As the next rank would, while the first has it open.
    second = stash.cache("c", Stream(calls), version="1")
    for cached in (first, second):
        calls.clear()
        assert keys_of(cached.__getitems__(range(79, -1, -1))) == list(range(79, -1, -1)) and not calls
        assert keys_of(list(cached)) == list(range(LENGTH))
    version = first.info()["version"]

    daemon.stop()
    daemon.settings.write_text("")
    daemon.start()
    assert stash.cache("c", Stream(calls), version="1").info()["version"] == version
    assert keys_of(list(stash.dataset("c"))) == list(range(LENGTH))


@pytest.mark.parametrize("keys", [[*range(60), 61, 60, *range(62, 90)], list(range(50))])
def test_a_beginning_that_the_next_pass_does_not_repeat_is_dropped(daemon, calls, keys):
    stash = daemon.connect()
    stash.cache("c", Stream(calls), version="1")
    assert keys_of(list(stash.cache("c", Stream(calls, keys), version="1"))) == keys
    assert keys_of(list(stash.dataset("c"))) == keys


def test_passes_that_may_differ_are_never_mixed(daemon, calls):
    stream = Stream(calls)
    cached = daemon.connect().cache("c", stream, version="1", deterministic=False)
    stream.keys = range(LENGTH)[::-1]
    assert keys_of(list(cached)) == list(stream.keys)


def test_a_stale_cache_that_has_taken_all_the_room_is_filled_afresh(tmp_path):
    with Daemon(tmp_path, settings='[space]\ntotal = "100 kB"') as daemon:
        for shift in (0, 1):
            cached = daemon.connect().cache("c", [element(i + shift, 1000) for i in range(200)], version="1")
            assert [found["key"] - shift for found in cached] == list(range(200))
            assert 60 < cached.info()["length"] < 100
            del cached
