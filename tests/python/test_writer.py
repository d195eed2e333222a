import collections
import concurrent.futures

import numpy as np
import pytest

import tensorstash as ts
from elements import assert_same


def write(stash, name, elements, **options):
    with stash.writer(name, **options) as writer:
        for element in elements:
            writer.append(element)


def interrupt_after(stash, name, elements, **options):
    with pytest.raises(KeyError), stash.writer(name, **options) as writer:
        for element in elements:
            writer.append(element)
            writer.flush()
        raise KeyError


def test_create_refuses_a_name_in_use(stash, name):
    with stash.writer(name) as writer:
        writer.append(1)
        with pytest.raises(ts.AlreadyExists):
            stash.writer(name)
    with pytest.raises(ts.AlreadyExists, match="replace"):
        stash.writer(name)
    assert list(stash.dataset(name)) == [1]


def test_create_takes_over_a_fill_that_was_never_flushed(stash, name):
    with pytest.raises(KeyError), stash.writer(name) as writer:
        writer.append("interrupted")
        raise KeyError
    write(stash, name, ["again"])
    assert list(stash.dataset(name)) == ["again"]


def test_an_exception_leaves_the_dataset_filling_and_resume_goes_on(stash, name):
    interrupt_after(stash, name, range(3), metadata={"kept": True})
    assert name not in stash and name not in stash.list() and name in stash.list(filling=True)
    assert (stash.info(name)["sealed"], stash.info(name)["length"]) == (False, 3)
    with pytest.raises(ts.Incomplete):
        stash.dataset(name)
    with pytest.raises(ts.AlreadyExists, match="resume"):
        stash.writer(name)
    with stash.writer(name, mode="resume") as writer:
        assert writer and name in repr(writer)
        for store_blindly in (writer.append, writer.append_batch):
            with pytest.raises(ts.InvalidArgument, match="len"):
                store_blindly([0])
        for i in range(len(writer), 5):
            writer.append(i)
    assert list(stash.dataset(name)) == [0, 1, 2, 3, 4]
    assert stash.dataset(name).metadata == {"kept": True}


def test_resume_shuts_out_the_previous_writer(stash, name):
    old = stash.writer(name)
    old.append(0)
    old.flush()
    with stash.writer(name, mode="resume") as new:
        assert len(new) == 1
        with pytest.raises(ts.Error):
            old.append("late")
            old.close()
        new.append(1)
    assert list(stash.dataset(name)) == [0, 1]


def test_replace_hides_nothing_until_it_is_sealed(stash, name):
    write(stash, name, ["old"])
    reader = stash.dataset(name)
    interrupt_after(stash, name, ["failed"], mode="replace")
    assert list(stash.dataset(name)) == ["old"]
    write(stash, name, ["new"], mode="replace")
    assert (list(reader), list(stash.dataset(name))) == (["old"], ["new"])


def test_extend(stash, name):
    write(stash, name, [0, 1], mode="extend")
    reader = stash.dataset(name)
    with stash.writer(name, mode="extend", codec="zstd") as writer:
        writer.append(2)
        assert len(writer) == 3
    assert (list(reader), list(stash.dataset(name))) == ([0, 1], [0, 1, 2])


def test_a_dropped_writer_seals_nothing(stash, name):
    stash.writer(name).append(1)
    assert name not in stash
    write(stash, name, [2])


def test_a_closed_writer_refuses_elements(stash, name):
    with stash.writer(name) as writer:
        writer.append(1)
        writer.close()
    assert len(writer) == 1
    with pytest.raises(ts.InvalidArgument, match="closed"):
        writer.append(2)


def test_writers_with_a_length_fill_one_dataset(stash, name):
    with stash.writer(name, length=5) as first, stash.writer(name, length=5) as second:
        first.put_batch(np.array([4, 0]), {"x": np.array([40, 0])})
        first.flush()
        second.put(4, {"x": np.int64(-1)})
        second.put(np.int32(2), {"x": np.int64(20)})
        with pytest.raises(IndexError):
            second.put_batch([1, 5], {"x": np.array([-1, -1])})
        with pytest.raises(ts.InvalidArgument, match="1 indices for a batch of 2"):
            second.put_batch([1], {"x": np.array([-1, -1])})
        with pytest.raises(ts.InvalidArgument):
            second.append({"x": -1})
        assert second.missing() == [1, 3]
    assert name not in stash
    with stash.writer(name, length=5) as last:
        last.put_batch(last.missing(), {"x": np.array([10, 30])})
    assert stash.dataset(name).batch(range(5))["x"].tolist() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_changing_an_array_afterwards_changes_nothing(stash, name, size):
    array = np.zeros(size, np.uint8)
    with stash.writer(name) as writer:
        for store in (writer.append, lambda row: writer.append_batch(row[None])) * 2:
            store(array)
            array += 1
    assert [np.unique(element).tolist() for element in stash.dataset(name)] == [[0], [1], [2], [3]]


def test_append_batch_stores_what_indexing_each_column_gives(stash, name):
    cube = np.arange(60).reshape(3, 4, 5)
    stacks = {
        "whole": cube,
        "reversed": cube[::-1],
        "cropped": cube[:, :2],
        "transposed": cube.T[:3],
        "big-endian": cube.astype(">f4"),
        "repeated": np.broadcast_to(cube[0], (3, 4, 5)),
        "empty": cube[:, :0],
        "numbers": cube[:, 1, 1],
    }
    lists = {"ragged": [cube[0], None, {"a": 1}], "words": np.array(["a", "bb", ""]), "ids": [[1], [2, 3], []]}
    with stash.writer(name) as writer:
        writer.append_batch(stacks)
        writer.append_batch(collections.UserDict(stacks | lists))
        writer.append_batch({"nothing": cube[:0], "at all": []})
        writer.append_batch((ts.FieldList([cube, cube[::-1]]), None))
        writer.append_batch(["a", "b"])
    expected = [
        {key: column[i] for key, column in batch.items()} for batch in (stacks, stacks | lists) for i in range(3)
    ]
    expected += [([cube[i], cube[2 - i]], None) for i in range(3)] + ["a", "b"]
    assert_same(list(stash.dataset(name)), expected)


@pytest.mark.parametrize(
    ("batch", "error", "cause"),
    [
        ({"x": np.zeros(3), "y": [1, 2]}, ts.InvalidArgument, '"y".* 2 rows.*"x" has 3'),
        ({"x": np.zeros(3), "y": [1, 2, {"z": object()}]}, TypeError, '"y/z"'),
        ({"x": np.zeros(3), "y": 1}, TypeError, '"y".*column'),
        ({"x": np.zeros(())}, ts.InvalidArgument, '"x".*0-d'),
        ({}, ts.InvalidArgument, "number of rows"),
        ({"x": np.broadcast_to(0.0, (10**6, 10**9))}, ts.OutOfRange, "8000000000 bytes"),
        ({"x": [0, np.broadcast_to(0.0, 10**9)]}, ts.OutOfRange, "8000000000 bytes"),
        ({"x": [0, (None,) * 40_000], "y": (np.zeros(2),) * 40_000}, ts.OutOfRange, "65536 fields"),
    ],
)
def test_a_bad_batch_stores_none_of_its_rows(stash, name, batch, error, cause):
    with stash.writer(name) as writer:
        with pytest.raises(error, match=cause):
            writer.append_batch(batch)
        assert len(writer) == 0
        writer.append("after")
    assert list(stash.dataset(name)) == ["after"]


def test_threads_share_a_writer(stash, name):
    def fill(thread):
        for i in range(200):
            writer.append((thread, i, np.full(400_000 if i % 20 == 0 else 4, thread, np.uint8)))
            if i % 50 == 0:
                writer.flush()

    with stash.writer(name) as writer, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    got = list(stash.dataset(name))
    assert all((array == thread).all() for thread, _, array in got)
    for thread in range(4):
        assert [i for owner, i, _ in got if owner == thread] == list(range(200))


def test_metadata(store):
    assert store([], metadata={"mean": np.array([0.5]), "語": [None]}).metadata == {"mean": [0.5], "語": [None]}
    assert store([]).metadata == {}


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"mode": "append"}, ts.InvalidArgument, "extend"),
        ({"codec": "gzip"}, ts.InvalidArgument, "zstd"),
        ({"codec": None}, TypeError, "codec"),
        ({"length": -1}, ts.InvalidArgument, "length"),
        ({"length": 2**62}, ts.OutOfRange, "limit"),
        ({"metadata": {"a": {1}}}, TypeError, "JSON"),
        ({"metadata": {"a": float("nan")}}, ts.InvalidArgument, "JSON"),
        ({"metadata": "a" * 2**23}, ts.OutOfRange, "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_options(stash, name, options, error, cause):
    with pytest.raises(error, match=cause):
        stash.writer(name, **options)
    assert name not in stash.list(filling=True)
