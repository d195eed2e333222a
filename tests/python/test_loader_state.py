import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorstash as ts


def noisy(number):
    return number + np.random.rand() / 2


def rest(loader):
    return [batch.tolist() for batch in loader]


def in_global_order(ranks):
    return [number for step in zip(*ranks, strict=True) for batch in step for number in batch]


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.fixture(params=["dataset", "mapped", "mixed"])
def view(request, store):
    numbers = store(range(23))
    mixed = ts.mix([numbers[:20], numbers[20:]], [1, 1], length=23)
    return {"dataset": numbers, "mapped": numbers.map(noisy), "mixed": mixed}[request.param]


@pytest.mark.parametrize("last", ["short", "drop"])
def test_state_from_any_moment_continues_as_the_unbroken_run_did(view, last):
    options = {"batch_size": 3, "rank": 1, "world_size": 2, "last": last}
    loader = view.loader(seed=-5, **options)
    events, states = [], {0: loader.state_dict()}
    for _ in range(3):
        for batch in loader:
            events.append(batch.tolist())
            states[len(events)] = loader.state_dict()
        events.append("end of the loop")
        states[len(events)] = loader.state_dict()
    for done, state in states.items():
        resumed = view.loader(**options)
        resumed.load_state_dict(through_json(state))
        assert resumed.state_dict() == state
        after = [event for _ in range(resumed.epoch, 3) for event in [*rest(resumed), "end of the loop"]]
        assert after == events[done:]


@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 1), (1, 50), (3, 2), (8, 1)])
def test_state_suits_any_world_and_batch_size(view, world_size, batch_size):
    unbroken = view.loader(5, seed=1)
    expected = in_global_order([rest(unbroken) + rest(unbroken)])
    before = [view.loader(2, seed=1, rank=rank, world_size=2) for rank in range(2)]
    seen = in_global_order([rest(itertools.islice(loader, 2)) for loader in before])
    assert before[0].state_dict() == before[1].state_dict()
    after = [view.loader(batch_size, rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert seen + in_global_order([rest(loader) + rest(loader) for loader in after]) == expected


def test_a_new_process_resumes(store):
    numbers = store(range(30))
    view = ts.mix([numbers[::2], numbers.select([1, 3])], [2, 1]).map(np.random.normal)
    loader = view.loader(4)
    next(iter(loader))
    program = (
        "import pickle, sys, numpy as np; view, state = pickle.load(sys.stdin.buffer); "
        "loader = view.map(np.random.normal).loader(4); loader.load_state_dict(state); "
        "print([batch.tolist() for batch in loader])"
    )
    given = pickle.dumps((ts.mix([numbers[::2], numbers.select([1, 3])], [2, 1]), loader.state_dict()))
    output = subprocess.run([sys.executable, "-c", program], input=given, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(output) == rest(loader)


def test_set_epoch_keeps_the_position_that_was_just_restored(view):
    loader = view.loader(4)
    loader.set_epoch(3)
    whole = rest(loader)
    loader.set_epoch(3)
    states = [loader.state_dict() for _ in loader]
    for done, state in enumerate(states, 1):
        loader.load_state_dict(state)
        loader.set_epoch(3)
        assert rest(loader) == whole[done:]
        loader.set_epoch(3)
        assert rest(loader) == whole
    loader.load_state_dict(states[1])
    loader.set_epoch(4)
    assert len(rest(loader)) == len(whole)


def test_state_from_other_data_is_refused(stash, store):
    numbers = store([np.arange(4)] * 8)
    with stash.writer(numbers.name, "replace") as writer:
        writer.append_batch(np.zeros((8, 4), int))
    views = [numbers, stash.dataset(numbers.name), numbers[:4], numbers[4:], numbers.select([0, 1, 2, 4])]
    views += [numbers.select([0, 1, 2, 5]), numbers.pack("", 4), numbers.pack("", 4, separator=0)]
    views += [ts.mix(views[:2]), ts.mix(views[:2], seed=1), ts.mix(views[:2], [1, 3])]
    for taken_from, other in itertools.permutations(views, 2):
        with pytest.raises(ts.InvalidArgument, match="other data"):
            other.loader(2).load_state_dict(taken_from.loader(2).state_dict())


def test_state_from_another_cache_with_the_same_version_is_refused(stash, name):
    first, second = (stash.cache(name + part, abs, version="1", length=8) for part in "ab")
    with pytest.raises(ts.InvalidArgument, match="other data"):
        second.loader(2).load_state_dict(first.loader(2).state_dict())


@pytest.mark.parametrize("change", [{"position": 9}, {"position": -1}, {"epoch": -1}, {"shuffle": False}, None])
def test_bad_state_is_refused_and_changes_nothing(store, change):
    loader = store(range(8)).loader(2)
    state = loader.state_dict()
    with pytest.raises(ts.InvalidArgument):
        loader.load_state_dict({"epoch": 1} if change is None else state | {"seed": 1} | change)
    assert loader.state_dict() == state


@pytest.mark.parametrize("mapped", [False, True])
def test_short_lengths_on_eight_ranks(store, mapped):
    numbers = store({"n": n} for n in range(20))
    for length, batch_size in itertools.product(range(21), (1, 2, 3)):
        view = numbers[:length].map(dict) if mapped and length else numbers[:length]
        loaders = [view.loader(batch_size, rank=rank, world_size=8) for rank in range(8)]
        ranks = [[batch["n"].tolist() for batch in loader] for loader in loaders]
        assert {len(batches) for batches in ranks} == {len(loader) for loader in loaders}
        assert sorted(in_global_order(ranks)) == list(range(length))
        assert all(map(all, ranks)) == (length >= 8 * len(loaders[0]))
