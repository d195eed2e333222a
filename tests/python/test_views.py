import collections
import pickle

import numpy as np
import pytest
import torch

import tensorstash as ts
from elements import assert_same
from tensorstash._fingerprint import fingerprint


def same(element):
    return element


@pytest.fixture(params=["sealed", "mapped"])
def source(request, store):
    """Views of the first kind are read by the C++ library alone, and the others through Python."""
    return store if request.param == "sealed" else lambda elements: store(elements).map(same)


def epoch(loader):
    return [row for batch in loader for row in batch.tolist()]


def test_slices_and_selections_compose_like_lists(source):
    rng = np.random.default_rng(0)
    numbers = source(range(40))
    for _ in range(60):
        view, expected = numbers, list(range(40))
        for _ in range(3):
            if expected and rng.random() < 0.4:
                indices = rng.integers(-len(expected), len(expected), 25)
                view, expected = view.select(indices), [expected[i] for i in indices]
            else:
                part = slice(rng.choice([None, 1, -3, 99]), rng.choice([None, -1, 9]), rng.choice([1, 2, -1, -(2**70)]))
                view, expected = view[part], expected[part]
        assert list(view) == list(pickle.loads(pickle.dumps(view))) == expected
        assert epoch(view.loader(4, shuffle=False)) == expected
        with pytest.raises(IndexError):
            view[len(expected)]
    with pytest.raises(IndexError):
        numbers.select([40])
    with pytest.raises(TypeError):
        numbers.select(np.ones(40, bool))


def packed_by_hand(documents, length, separator):
    documents = [np.append(d, separator).astype(d.dtype) if separator is not None else d for d in documents]
    rows = sum(map(len, documents)) // length
    joined = np.concatenate(documents)[: rows * length].reshape(rows, length)
    owners = np.repeat(np.arange(len(documents)), list(map(len, documents)))[: rows * length].reshape(rows, length)
    return {
        "ids": joined,
        "document_ids": np.array([np.unique(row, return_inverse=True)[1] for row in owners]),
        "at": np.array([np.arange(length) - row.searchsorted(row) for row in owners]),
    }


@pytest.mark.parametrize("separator", [None, 7])
@pytest.mark.parametrize("length", [1, 5, 64])
def test_pack(source, length, separator):
    rng = np.random.default_rng(length)
    documents = [rng.integers(10, 1000, size, np.uint16) for size in rng.choice([0, 1, 4, 5, 150], 30)]
    view = source({"text": "x", "ids": ids} for ids in documents)[::-1]
    packed = view.pack("ids", length, separator=separator, boundaries=True, positions="at")
    expected = packed_by_hand(documents[::-1], length, separator)
    assert len(packed) == len(expected["ids"])
    assert_same(next(iter(packed.loader(len(packed), shuffle=False))), expected)
    rows = rng.integers(len(packed), size=40)
    assert_same(pickle.loads(pickle.dumps(packed)).batch(rows), {key: value[rows] for key, value in expected.items()})
    assert_same(packed.batch(rows, fields="at"), {"at": expected["at"][rows]})
    assert_same(packed[-1], {key: value[-1] for key, value in expected.items()})
    assert_same(packed.pack("ids", 3)[1], {"ids": expected["ids"].ravel()[3:6]})


def test_pack_cuts_documents_of_many_chunks(store, decode):
    documents = [np.arange(size, dtype=np.int32) for size in (700_000, 3, 300_000)]
    packed = store(documents, decode).pack("", 100_000)
    assert_same(packed.batch([9, 2, 3, 7, 7]), np.concatenate(documents)[:1_000_000].reshape(10, -1)[[9, 2, 3, 7, 7]])


def test_pack_takes_lists_tensors_and_frames(source):
    assert_same(
        source({"a": {"b": x}} for x in ([], [0.5], [1.5, 2.5])).pack("a/b", 2)[0]["a"]["b"], np.array([0.5, 1.5])
    )
    frames = torch.arange(12).reshape(6, 2)
    assert_same(source([frames[:1], frames[1:]]).pack("", 3).batch([0, 1]), frames.reshape(2, 3, 2))
    assert len(source([]).pack("ids", 4)) == 0


@pytest.mark.parametrize(
    ("other", "options", "error", "cause"),
    [
        ({"ids": np.ones(2, np.int8)}, {}, ts.InvalidArgument, "element 1 .*int8"),
        ({"ids": "text"}, {}, ts.InvalidArgument, "element 1"),
        ({"x": 1}, {}, ts.NotFound, "element 1 has no field"),
        (None, {"separator": 256}, ts.InvalidArgument, "separator"),
        (None, {"length": 0}, ts.InvalidArgument, "length"),
        (None, {"length": 2**62}, ts.OutOfRange, "limit"),
        (None, {"boundaries": "ids"}, ts.InvalidArgument, "names"),
    ],
)
def test_what_cannot_be_packed(source, other, options, error, cause):
    first = {"ids": np.ones(2, np.uint8)}
    with pytest.raises(error, match=cause):
        source([first, other or first]).pack("ids", **{"length": 2} | options)


def test_a_document_that_changes_its_length_is_an_error(store):
    size = 4
    packed = store(range(3)).map(lambda _: np.zeros(size)).pack("", 2)
    size = 3
    with pytest.raises(ts.InvalidArgument, match="when it was packed"):
        packed[0]


def test_mix_has_exact_proportions_and_cycles_without_replacement(source):
    sizes = [50, 3, 11, 5]
    sources = [source(range(100 * i, 100 * i + size)) for i, size in enumerate(sizes)]
    mixed = ts.mix(sources, [0.7, 0.2, 0.1, 0], length=30)
    in_order, shuffled = mixed.loader(7, shuffle=False), mixed.loader(7)
    epochs = [epoch(in_order) for _ in range(12)]
    for number, drawn in enumerate(epochs):
        assert collections.Counter(n // 100 for n in drawn) == {0: 21, 1: 6, 2: 3}
        assert sorted(epoch(shuffled)) == sorted(drawn)
        assert all(abs(sum(n < 100 for n in drawn[:end]) - 0.7 * end) <= 1 for end in range(30))
        mixed.set_epoch(number)
        assert list(pickle.loads(pickle.dumps(mixed))) == drawn
    for i, size in enumerate(sizes[:3]):
        own = [n % 100 for drawn in epochs for n in drawn if n // 100 == i]
        cycles = [own[start : start + size] for start in range(0, len(own) - size + 1, size)]
        assert all(sorted(cycle) == list(range(size)) for cycle in cycles) and len(set(map(tuple, cycles))) > 1
    assert sorted(ts.mix(sources)) == [n for source in sources for n in source]
    assert list(ts.mix(sources)) != list(ts.mix(sources, seed=1))


@pytest.mark.parametrize(("context", "persistent"), [(None, False), ("fork", False), ("fork", True), ("spawn", True)])
def test_each_pass_of_torchs_data_loader_is_the_next_epoch_of_a_mix(store, context, persistent):
    mixed = ts.mix([store(range(30)), store(range(100, 104))], [1, 1], length=12)
    own = mixed.loader(12)
    epochs = [sorted(epoch(own)) for _ in range(5)]
    workers = {None: 0, "fork": 2, "spawn": 1}[context]
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": persistent}
    loader = torch.utils.data.DataLoader(mixed.map(int), 5, shuffle=True, **options)
    assert [sorted(epoch(loader)) for _ in range(3)] == epochs[:3]
    assert sorted(mixed[i] for i in range(12)) == epochs[0]
    for number in (4, 4, 0):
        mixed.set_epoch(number)
        assert sorted(epoch(loader)) == epochs[number]


def test_a_mix_moves_on_under_a_distributed_sampler(store):
    mixed = ts.mix([store(range(1000))], length=200)
    sampler = torch.utils.data.DistributedSampler(mixed, 4, 1)
    loader = torch.utils.data.DataLoader(mixed, 25, sampler=sampler)
    seen = set()
    for number in range(5):
        sampler.set_epoch(number)
        seen.update(epoch(loader))
    assert len(seen) == 5 * 50


def test_splits_of_a_mix_that_holds_everything_stay_apart(store):
    mixed = ts.mix([store(range(30)), store(range(100, 110))])
    for part in (mixed[:20], torch.utils.data.Subset(mixed, range(20))):
        loader = torch.utils.data.DataLoader(part, 5)
        assert epoch(loader) == epoch(loader) == list(mixed)[:20]


def test_both_ways_of_reading_agree_on_a_deep_view(store):
    def build(a, b):
        inner = ts.mix([a.pack("ids", 8, separator=0), b[::2].pack("ids", 8)], [3, 1], length=9)
        return ts.mix([inner[1:], ts.mix([a, b]).pack("ids", 8)], [1, 1], seed=3)

    a, b = (store({"ids": np.arange(n) + offset} for n in range(15)) for offset in (100, 200))
    sealed, mapped = build(a, b).loader(5), build(a, b.map(same)).loader(5)
    for _ in range(3):
        assert_same(list(sealed), list(mapped))


def test_a_mix_lists_what_its_sources_disagree_on(store):
    mixed = ts.mix([store([{"x": np.zeros(2), "y": 1}]), store([{"x": np.zeros(3), "y": 2, "z": "a"}])])
    assert_same(mixed.batch([0, 1]), {"x": [np.zeros(2), np.zeros(3)], "y": np.array([1, 2]), "z": [None, "a"]})


@pytest.mark.parametrize("weights", [[1], [], [-1, 2], [0, 0], [float("nan"), 1], [1, 1]])
def test_bad_weights(store, weights):
    with pytest.raises(ts.InvalidArgument, match="weight"):
        ts.mix([store([1]), store([])], weights)


def test_find(source):
    elements = [{"file": f"{i % 300}.jpg", "meta": {"id": -i, "size": np.array([i, 2])}} for i in range(600)]
    view = source([*elements, {"file": "", "rare": b"x"}])
    assert view.find("file", "7.jpg") == [7, 307] and view.find("file", "none") == []
    assert view.find("meta/id", -1) == [1] and view.find("meta/id", np.int8(-2)) == [2]
    assert view.find("meta/size", (5, 2)) == [5] and view.find("rare", b"x") == [600]
    assert view[300:].find("file", "7.jpg") == [7]
    with pytest.raises(ts.NotFound, match="fiel"):
        view.find("fiel", 1)
    with pytest.raises(ts.InvalidArgument, match="several"):
        view.find("meta", 1)


def test_fingerprints_tell_views_apart(store):
    a, b = store([[1, 2]] * 4), store([[1, 2]] * 4)

    def views():
        return [a, b, a[:2], a[2:], a.select([1]), a.map(same), a.map(lambda x: x[:1]), a.pack("", 2), ts.mix([a, b])]

    keys = [fingerprint(view).key for view in views()]
    used = views()
    for view in used:
        view.batch([0])
    assert len(set(keys)) == len(keys) and keys == [fingerprint(view).key for view in used]
