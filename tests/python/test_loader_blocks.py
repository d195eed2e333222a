import collections
import itertools
import json
import pickle
import random

import numpy as np
import pytest

import tensorstash as ts

MIB = 1 << 20
LENGTH = 403
BLOCKS = {"shuffle": "blocks", "window": 2 * MIB}


def element(number):
    return {"n": number, "noise": np.frombuffer(np.random.default_rng(number).bytes(32_000), np.uint8)}


def rest(loader, steps=None):
    return [batch["n"].tolist() for batch in itertools.islice(loader, steps)]


def joined(lists):
    return list(itertools.chain.from_iterable(lists))


def runs_in(numbers):
    return len(set(numbers) - {number + 1 for number in numbers})


@pytest.fixture(scope="module")
def appended(stash):
    with stash.writer("appended blocks") as writer:
        for number in range(LENGTH):
            writer.append(element(number))
    return stash.dataset("appended blocks")


@pytest.fixture(scope="module")
def put(stash):
    with stash.writer("put blocks", length=LENGTH) as writer:
        for number in random.Random(0).sample(range(LENGTH), LENGTH):
            writer.put(number, element(number))
    return stash.dataset("put blocks")


@pytest.fixture(params=["appended", "put", "mapped", "sliced", "mixed"])
def view(request, appended, put):
    mixed = ts.mix([appended[:100], put[100:]])
    views = {"appended": appended, "put": put, "mapped": put.map(dict), "sliced": appended[::-1], "mixed": mixed}
    return views[request.param]


def test_each_element_comes_once_however_often_the_world_changes(view):
    chance = random.Random(1)
    for epoch in range(4):
        first = view.loader(1, seed=epoch, **BLOCKS)
        first.set_epoch(epoch)
        state, seen = first.state_dict(), []
        for steps in [chance.randrange(6), chance.randrange(6), chance.randrange(6), None]:
            world_size, batch_size = chance.randint(1, 4), chance.randint(2, 9)
            last = chance.choice(["short", "drop"]) if steps else "short"
            options = {"world_size": world_size, "last": last, "fields": ["n"], **BLOCKS}
            loaders = [view.loader(batch_size, rank=rank, **options) for rank in range(world_size)]
            for loader in loaders:
                loader.load_state_dict(json.loads(json.dumps(state)))
            ranks = [rest(loader, steps) for loader in loaders]
            assert len({len(batches) for batches in ranks}) == 1
            seen += joined(joined(ranks))
            state = loaders[0].state_dict()
            assert all(loader.state_dict() == state for loader in loaders)
        assert sorted(seen) == list(range(LENGTH))
        assert (state["epoch"], state["phases"]) == (epoch + 1, [])


@pytest.mark.parametrize("last", ["short", "drop"])
def test_state_from_any_moment_continues_as_the_unbroken_run_did(view, last):
    options = {"batch_size": 20, "rank": 1, "world_size": 2, "last": last, "fields": ["n"], **BLOCKS}
    before = view.loader(7, seed=5, **BLOCKS)
    rest(before, 3)
    loader = view.loader(**options)
    loader.load_state_dict(before.state_dict())
    states, batches = [loader.state_dict()], []
    for batch in loader:
        batches.append(batch["n"].tolist())
        states.append(loader.state_dict())
    assert last == "short" or {len(batch) for batch in batches} == {20}
    next_epoch = rest(loader)
    for done, state in enumerate(states):
        assert len(state["phases"]) == (2 if done else 1)
        resumed = view.loader(**options)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert resumed.state_dict() == state
        assert rest(resumed) == batches[done:]
    assert rest(resumed) == next_epoch


def test_map_workers_and_sockets_give_the_same_order(stash, put):
    options = {"batch_size": 16, "rank": 2, "world_size": 3, **BLOCKS}
    expected = rest(put.loader(**options))
    assert rest(put.map(dict).loader(**options)) == expected
    assert rest(put.map(dict).loader(workers=2, **options)) == expected
    assert rest(ts.connect(stash.address, decode="daemon").dataset(put.name).loader(**options)) == expected


def test_a_rank_reads_a_few_runs_of_the_stored_order_in_a_shuffled_order(appended, put):
    stored = {number: place for place, number in enumerate(random.Random(0).sample(range(LENGTH), LENGTH))}
    options = {"batch_size": 8, "rank": 1, "world_size": 3, **BLOCKS}
    places = joined(rest(appended.loader(**options)))
    assert [stored[number] for number in joined(rest(put.loader(**options)))] == places
    assert runs_in(places) <= len(places) // 16 + 3
    assert runs_in(places[:8]) >= 5


def test_views_are_cut_alike_in_every_release(appended):
    """Saved states depend on these numbers. Never change them."""
    views = [appended, appended[::3], appended.select(np.arange(LENGTH) * 7 % LENGTH), ts.mix([appended, appended])]
    views.append(ts.mix([appended, appended[:7]], [9, 1], 200))
    firsts = [rest(view.loader(4, seed=1, rank=1, world_size=2, **BLOCKS), 1)[0] for view in views]
    assert firsts == [
        [322, 91, 90, 309],
        [369, 153, 150, 156],
        [322, 91, 90, 309],
        [119, 272, 47, 282],
        [312, 6, 0, 112],
    ]


def epochs_of(view, count, **options):
    loaders = [view.loader(7, rank=rank, world_size=2, fields=["n"], **BLOCKS, **options) for rank in range(2)]
    return [joined(joined(map(rest, loaders))) for _ in range(count)]


@pytest.mark.parametrize("nested", [False, True])
def test_a_mix_keeps_its_proportions_and_repeats_nothing_early(appended, put, nested):
    large = ts.mix([appended[:200], appended[200:360]], [5, 4], 90) if nested else appended[:360]
    mixed = ts.mix([appended[:0], large, put[360:400], put[400:]], [0, 120, 50, 7], 177)
    epochs = epochs_of(mixed, 6)
    for numbers, count in [(range(360), 120), (range(360, 400), 50), (range(400, 403), 7)]:
        assert [sum(n in numbers for n in epoch) for epoch in epochs] == [count] * 6
        for done in range(1, 7) if not nested or numbers[0] else (3, 6):
            times = collections.Counter(joined(epochs[:done]))
            assert max(times[n] for n in numbers) - min(times[n] for n in numbers) <= (count * done % len(numbers) > 0)
    assert {n // 90 for n in epochs[0] if n < 360} == {0, 1, 2, 3}


def test_a_mix_has_one_order_with_map_and_workers(appended, put):
    def mix(wrap):
        return ts.mix([wrap(ts.mix([wrap(put), appended[:9]], [2, 1], 150)), wrap(appended[::2])], [3, 1], 250)

    expected = epochs_of(mix(lambda view: view), 2)
    assert epochs_of(mix(lambda view: view.map(dict)), 2) == expected
    assert epochs_of(pickle.loads(pickle.dumps(mix(lambda view: view))).map(dict), 2, workers=2) == expected


def test_an_element_that_a_mix_repeats_is_mapped_with_other_draws(appended):
    mixed = ts.mix([appended[:5]], length=40).map(lambda _: {"n": random.getrandbits(60)})
    assert len(set(epochs_of(mixed, 1)[0])) == 40


def test_a_part_of_a_mix_keeps_its_own_elements(appended):
    part = ts.mix([appended], length=100)[:60]
    assert sorted(epochs_of(part, 1)[0]) == sorted(element["n"] for element in part)


def test_an_extended_dataset_keeps_its_stored_order(stash, name):
    stored = random.Random(0).sample(range(200), 200)
    with stash.writer(name, length=200) as writer:
        for number in stored:
            writer.put(number, element(number))
    for number in (200, 201):
        with stash.writer(name, mode="extend") as writer:
            writer.append(element(number))
    dataset = stash.dataset(name)
    assert sorted(epochs_of(dataset, 1)[0]) == list(range(202))
    share = joined(rest(dataset.loader(8, rank=1, world_size=3, **BLOCKS)))
    assert runs_in([[*stored, 200, 201].index(number) for number in share]) <= len(share) // 16 + 3


def test_packed_rows(appended):
    for documents in (appended, appended.map(dict)):
        rows = documents[:100].pack("noise", 20_000)
        loaders = [rows.loader(8, rank=rank, world_size=2, **BLOCKS) for rank in range(2)]
        seen = [row.tobytes() for loader in loaders for batch in loader for row in batch["noise"]]
        assert sorted(seen) == sorted(row["noise"].tobytes() for row in rows)


def test_short_lengths_on_eight_ranks(appended):
    for length, batch_size in itertools.product((0, 1, 7, 8, 9, 17, 20), (1, 2)):
        loaders = [appended[:length].loader(batch_size, rank=rank, world_size=8, **BLOCKS) for rank in range(8)]
        ranks = [rest(loader) for loader in loaders]
        assert {len(batches) for batches in ranks} == {len(loader) for loader in loaders}
        assert sorted(joined(joined(ranks))) == list(range(length))
        assert all(map(all, ranks)) == (length >= 8 * len(loaders[0]))


def test_a_cache_that_hosts_fill_for_themselves_keeps_one_order_while_it_fills(stash, name):
    cache = stash.cache(name, element, length=40)
    early = cache.loader(4, rank=0, world_size=2, **BLOCKS)
    seen = rest(early, 2)
    list(cache)
    late = cache.loader(4, rank=1, world_size=2, **BLOCKS)
    assert sorted(joined(seen + rest(early) + rest(late))) == list(range(40))


def test_a_dataset_that_is_being_written_is_refused(stash, name):
    with stash.writer(name) as writer:
        writer.append(element(0))
        writer.flush()
        with pytest.raises(ts.Incomplete, match="sealed"):
            stash.dataset(name, follow=True).loader(1, shuffle="blocks")


def test_state_of_another_order_is_refused(appended):
    orders = [{"shuffle": True}, {"shuffle": False}, {"shuffle": "blocks"}, BLOCKS, BLOCKS | {"window": 3 * MIB}]
    for taken_with, other in itertools.permutations(orders, 2):
        with pytest.raises(ts.InvalidArgument, match=r"taken with (shuffle|window)="):
            appended.loader(2, **other).load_state_dict(appended.loader(2, **taken_with).state_dict())


@pytest.mark.parametrize(
    "phases",
    [[], None, [[1, 2, "short"]], [[1, 2, "long", 6]], [[1, 4, "short", 6]], [[1, 2, "short", 4]], [[0, 2, "drop", 6]]],
)
def test_bad_phases_are_refused_and_change_nothing(appended, phases):
    loader = appended.loader(2, **BLOCKS)
    state = loader.state_dict()
    with pytest.raises(ts.InvalidArgument):
        loader.load_state_dict(state | {"seed": 1, "position": 6, "phases": phases})
    assert loader.state_dict() == state


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": "block"}, '"blocks", not'),
        ({"window": MIB}, 'is for shuffle="blocks"'),
        ({"shuffle": "blocks", "window": 10_000}, "counted in bytes"),
    ],
)
def test_bad_options_are_refused(appended, options, message):
    with pytest.raises(ts.InvalidArgument, match=message):
        appended.loader(2, **options)
