import itertools

import numpy as np
import pytest
import torch.distributed

import tensorstash as ts


def epoch(loader):
    return [batch.tolist() for batch in loader]


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


@pytest.fixture
def numbers(store):
    return store(range(103))


def test_each_loop_is_a_new_shuffle_that_seed_and_epoch_fix(numbers):
    loader = numbers.loader(10, seed=7)
    first, second = epoch(loader), epoch(loader)
    assert len(loader) == 11 and [len(batch) for batch in first] == [10] * 10 + [3]
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(103))
    assert first != second and first != epoch(numbers.loader(10, seed=-7))
    assert loader.epoch == 2
    loader.set_epoch(1)
    assert epoch(loader) == second
    assert flat(epoch(numbers.loader(7, seed=7))) == flat(first)


def test_without_shuffling_and_with_full_batches_only(numbers):
    loader = numbers.loader(50, shuffle=False, last="drop")
    assert len(loader) == 2 and epoch(loader) == [list(range(50)), list(range(50, 100))]


def test_after_an_early_break_the_next_loop_gives_the_rest_of_the_epoch(numbers):
    unbroken = numbers.loader(10)
    first, second = epoch(unbroken), epoch(unbroken)
    loader = numbers.loader(10)
    stopped = iter(loader)
    assert epoch(itertools.islice(stopped, 2)) + epoch(itertools.islice(loader, 2)) + epoch(loader) == first
    with pytest.raises(ts.InvalidArgument, match="newer loop"):
        next(stopped)
    assert next(iter(loader)).tolist() == second[0]
    loader.set_epoch(1)
    assert epoch(itertools.islice(loader, len(loader))) == second
    assert loader.epoch == 2


def test_ranks_share_one_order(numbers):
    ranks = [epoch(numbers.loader(4, rank=rank, world_size=3)) for rank in range(3)]
    assert flat(flat(zip(*ranks, strict=True))) == flat(epoch(numbers.loader(12)))


def test_rank_and_world_default_to_the_launcher(numbers, monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert epoch(numbers.loader(8)) == epoch(numbers.loader(8, rank=1, world_size=2))
    assert len(flat(epoch(numbers.loader(8, world_size=1)))) == 103
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        assert len(flat(epoch(numbers.loader(8)))) == 103
    finally:
        torch.distributed.destroy_process_group()


def test_batches_that_are_kept_are_not_reused(store, decode):
    dataset = store([{"x": np.full(40_000, i), "y": np.full(i, i), "unread": i} for i in range(64)], decode)
    loader = dataset.loader(4, fields=["x", "y"])
    batches = list(loader) + list(loader)
    del loader, dataset
    assert sorted(len(y) for batch in batches for y in batch["y"]) == sorted([*range(64)] * 2)
    for batch in batches:
        assert list(batch) == ["x", "y"] and batch["x"].flags.writeable
        assert all((x == len(y)).all() and (y == len(y)).all() for x, y in zip(batch["x"], batch["y"], strict=True))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"batch_size": 0}, ts.InvalidArgument, "batch"),
        ({"batch_size": -1}, ts.InvalidArgument, "batch_size"),
        ({"batch_size": 2.0}, TypeError, "batch_size"),
        ({"rank": 2, "world_size": 2}, ts.InvalidArgument, "rank"),
        ({"world_size": 2}, ts.InvalidArgument, "rank="),
        ({"last": "pad"}, ts.InvalidArgument, "drop"),
        ({"fields": ["absent"]}, ts.NotFound, "absent"),
    ],
)
def test_bad_options(numbers, options, error, cause):
    with pytest.raises(error, match=cause):
        numbers.loader(**{"batch_size": 4} | options)
