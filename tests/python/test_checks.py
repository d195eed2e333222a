import numpy as np
import pytest
import torch

import tensorstash as ts
from daemons import stop

BAG = ts.EmbeddingBag(indices="ids", offsets="offsets", table_height=10)
LENGTHS = ts.SparseLengthsSum("user/ids", "user/lengths", "weights", table_height=10)


def bag(*ids):
    return {"ids": np.array(ids, np.int64), "offsets": np.array([0, len(ids)], np.int32)}


def user(ids=(1, 2, 3), lengths=(2, 1), weights=(0.5, 0.5, 1.0)):
    return {"user": {"ids": list(ids), "lengths": list(lengths)}, "weights": list(weights)}


def refused_indices(writer, indices):
    refused = []
    for index in indices:
        try:
            writer.put(index, bag(10))
        except ts.InvalidArgument:
            refused.append(index)
    return refused


def test_a_bad_element_raises_at_its_append_and_the_writer_goes_on(stash, name):
    with stash.writer(name, checks=[BAG]) as writer:
        writer.append(bag(0, 9))
        with pytest.raises(ts.InvalidArgument, match=r'element 1: field "ids" has 10 at position 2; .* \[0, 10\)'):
            writer.append(bag(1, 2, 10))
        writer.append(bag(3))
    assert [element["ids"].tolist() for element in stash.dataset(name)] == [[0, 9], [3]]
    assert stash.dataset(name).verify().ok


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (user(ids=(1, -2, 3)), 'field "user/ids" has -2 at position 1'),
        (user(lengths=(4, -1)), 'field "user/lengths" has 4 at position 0'),
        (user(weights=(1.0,)), 'weights in field "weights" is 1'),
        (user(ids=(1.0, 2.0, 3.0)), 'field "user/ids" has dtype float64'),
        (user(weights="abc"), 'field "weights" has dtype str'),
        (user() | {"user": None}, 'field "user/ids" is missing'),
        (user() | {"ids": [1], "offsets": [0, 2]}, 'field "offsets" has 2 at position 1'),
    ],
)
def test_every_check_is_run(stash, name, element, message):
    with stash.writer(name, checks=[LENGTHS, BAG]) as writer:
        writer.append(bag(1) | user())
        with pytest.raises(ts.InvalidArgument, match=f"element 1: .*{message}"):
            writer.append(bag(1) | element)
        writer.append(user((), (), ()) | bag())
    assert len(stash.dataset(name)) == 2


@pytest.mark.parametrize("convert", [torch.from_numpy, lambda ids: ids.astype(">i4"), lambda ids: ids.reshape(1, -1)])
def test_values_are_checked_as_they_are_stored(stash, name, convert):
    with stash.writer(name, checks=ts.EmbeddingBag(0, 1, table_height=10, include_last_offset=False)) as writer:
        writer.append((convert(np.array([1, 9, 2])), [0, 2]))
        with pytest.raises(ts.InvalidArgument, match='field "0" has 16777216 at position 1'):
            writer.append((convert(np.array([0, 2**24, 0])), [0, 2]))


def test_one_bad_row_refuses_a_whole_batch(stash, name):
    batch = {"ids": np.array([[1], [2], [10]]), "offsets": np.array([[0, 1]] * 3)}
    with stash.writer(name, checks=[BAG]) as writer:
        writer.append(bag())
        with pytest.raises(ts.InvalidArgument, match="element 3: "):
            writer.append_batch(batch)
        assert len(writer) == 1
    with stash.writer(name, "replace", length=9, checks=[BAG]) as writer:
        with pytest.raises(ts.InvalidArgument, match="element 4: "):
            writer.put_batch([8, 0, 4], batch)
        assert len(writer.missing()) == 9


def test_elements_larger_than_a_frame(stash, name):
    element = {"before": np.ones(300_000), "ids": np.arange(600_000) % 10, "offsets": np.arange(600_001)}
    with stash.writer(name, checks=[BAG]) as writer:
        writer.append(element)
        element["ids"][-1] = 10
        with pytest.raises(ts.InvalidArgument, match="10 at position 599999"):
            writer.append(element)
        writer.append(bag(1))
    assert stash.dataset(name).verify().ok


@pytest.mark.parametrize("percent", [0, 1, 37, 99, 100])
def test_writer_and_daemon_sample_the_same_exact_share(stash, name, percent):
    with stash.writer(name, length=300, checks=[BAG], check_percent=percent) as writer:
        refused = refused_indices(writer, range(300))
        assert len(refused) == 3 * percent
        assert writer.missing() == refused


def test_verify_checks_what_was_not_sampled(store, decode):
    dataset = store([bag(1), bag(10), bag(2), {"offsets": [0]}], decode, checks=[BAG], check_percent=0)
    result = dataset.verify()
    assert not result.ok
    assert dict(result.bad_elements) == {
        1: 'element 1: field "ids" has 10 at position 0; an index must be in [0, 10)',
        3: 'element 3: field "ids" is missing, and a check needs it',
    }
    assert dataset[1]["ids"] == 10


def test_checks_outlive_the_daemon_and_pass_to_later_writers(daemons, tmp_path):
    stash = daemons.serve(tmp_path)
    writer = stash.writer("clicks", checks=[BAG], check_percent=99)
    writer.append_batch([bag(1), bag(2)])
    writer.abandon()
    for mode in ("resume", "extend"):
        stop(stash.status()["pid"])
        with stash.writer("clicks", mode) as writer:
            assert len(writer) == 2
            with pytest.raises(ts.InvalidArgument, match="element 2: "):
                writer.append(bag(10))
    fields = {"indices": "ids", "offsets": "offsets", "weights": None, "table_height": 10, "include_last_offset": True}
    assert stash.info("clicks")["checks"] == [{"kind": "EmbeddingBag"} | fields]
    assert stash.info("clicks")["check_percent"] == 99


def test_a_later_writer_may_change_the_checks(stash, name):
    with stash.writer(name, checks=[BAG]) as writer:
        writer.append(bag(9))
    stash.writer(name, "extend", checks=[ts.EmbeddingBag("ids", "offsets", table_height=9)]).close()
    assert not stash.dataset(name).verify().ok
    with stash.writer(name, "replace") as writer:
        writer.append(bag(10))
    assert stash.info(name)["checks"] == []


def test_writers_of_one_fill_share_its_checks(stash, name):
    with stash.writer(name, length=2, checks=[BAG]), stash.writer(name, length=2) as second:
        assert refused_indices(second, range(2)) == [0, 1]
        stash.writer(name, length=2, checks=[BAG], check_percent=100).close()
        for options in ({"checks": []}, {"check_percent": 50}):
            with pytest.raises(ts.InvalidArgument, match="live writer with other checks"):
                stash.writer(name, length=2, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"check_percent": 101}, ts.InvalidArgument, "from 0 to 100"),
        ({"check_percent": -1}, ts.InvalidArgument, "from 0 to 100"),
        ({"check_percent": 0.5}, ts.InvalidArgument, "whole number"),
        ({"check_percent": "50"}, TypeError, "check_percent"),
        ({"checks": ["ids"]}, TypeError, "ts.EmbeddingBag"),
        ({"checks": [ts.EmbeddingBag("a", "b", table_height=-1)]}, ts.InvalidArgument, "table_height"),
        ({"checks": [ts.EmbeddingBag(np.zeros(3), "b", table_height=1)]}, TypeError, "names of fields"),
        ({"checks": [BAG] * 1025}, ts.OutOfRange, "1024"),
    ],
)
def test_bad_options_open_nothing(stash, name, options, error, message):
    with pytest.raises(error, match=message):
        stash.writer(name, **options)
    assert name not in stash.list(filling=True)
