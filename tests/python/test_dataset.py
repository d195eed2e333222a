import concurrent.futures
import gc
import pickle

import numpy as np
import pytest

import tensorstash as ts
from elements import assert_same


def sample(i):
    element = {
        "image": np.full((2, 3), i, np.uint8),
        "boxes": np.full((i, 4), i, np.float32),
        "meta": {"id": i, "file": f"{i}.jpg"},
        "pair": (i / 2, [i, i]),
    }
    return element | {"odd": True} if i % 2 else element


@pytest.fixture
def samples(store, decode):
    return store(map(sample, range(5)), decode)


def test_indices(store):
    dataset = store(range(10))
    assert [dataset[i] for i in (0, -1, -10, np.uint8(3), np.array(4))] == [0, 9, 0, 3, 4]
    for indices in (
        [9, 0, 0],
        (-1, 0, -10),
        np.array([-1, 5, 0, 5, 0])[::2],
        np.array([9, 0, 0], ">u2"),
        iter([9, 0, 0]),
    ):
        assert dataset.batch(indices).tolist() == [9, 0, 0]
    assert dataset.__getitems__(np.array([2, -1])) == [2, 9]
    assert list(reversed(dataset)) == list(range(9, -1, -1))
    for index in (10, -11, 2**63, -(2**100)):
        for read in (dataset.__getitem__, lambda i: dataset.batch([0, i]), lambda i: dataset.batch(np.array([i]))):
            with pytest.raises(IndexError):
                read(index)
    for index in (1.0, "1", None, True):
        with pytest.raises(TypeError, match="integer"):
            dataset[index]
    for indices in (np.ones(10, bool), np.ones(2), np.ones((2, 2), int), 3):
        with pytest.raises(TypeError):
            dataset.batch(indices)


def test_a_batch_stacks_what_has_one_shape_throughout(samples):
    assert_same(
        samples.batch([2, 1]),
        {
            "image": np.stack([sample(2)["image"], sample(1)["image"]]),
            "boxes": [sample(2)["boxes"], sample(1)["boxes"]],
            "meta": {"id": np.array([2, 1]), "file": ["2.jpg", "1.jpg"]},
            "pair": (np.array([1.0, 0.5]), np.array([[2, 2], [1, 1]])),
            "odd": [None, True],
        },
    )
    assert_same(samples.batch([1, 1], fields=["boxes", "odd"]), {"boxes": [sample(1)["boxes"]] * 2, "odd": [True] * 2})
    assert_same(samples.batch([], fields=["image", "boxes"]), {"image": np.zeros((0, 2, 3), np.uint8), "boxes": []})


def test_fields_and_ragged(samples):
    assert_same(samples.batch([3], fields="meta"), {"meta": {"id": np.array([3]), "file": ["3.jpg"]}})
    assert_same(
        samples.batch([3], fields=["meta/id", "pair/1"], ragged=["pair/1"]),
        {"meta": {"id": np.array([3])}, "pair": (None, [[3, 3]])},
    )
    assert_same(
        samples.batch([3, 0], fields=["image"], ragged=["image"]), {"image": [sample(i)["image"] for i in (3, 0)]}
    )
    for option in ("fields", "ragged"):
        with pytest.raises(ts.NotFound, match=r"imag.*meta/id"):
            samples.batch([0], **{option: ["imag"]})


def test_a_list_of_fields_survives_a_batch_of_its_own_length(stash, store, name):
    elements = [[np.arange(2) + 10 * i, np.arange(2) - 10 * i] for i in range(2)]
    batch = store(elements).batch([0, 1])
    assert isinstance(batch, list) and batch[1].tolist() == [[0, 1], [-10, -9]]
    with stash.writer(name) as writer:
        writer.append_batch(pickle.loads(pickle.dumps(batch)))
    assert_same(list(stash.dataset(name)), elements)


def test_what_was_read_stays_valid_and_writable(stash, store, decode):
    dataset = store([{"x": np.full(100_000, i), "y": np.full(50_000 + i, i)} for i in range(8)], decode)
    held = [dataset[1]["x"], dataset.batch([2, 3])["x"][0], dataset.batch([0, 3])["y"][1], next(iter(dataset))["y"]]
    for array in held:
        array.flags.writeable = False
        array.flags.writeable = True
        array += 100
    for i in range(8):
        assert (dataset[i]["x"] == i).all() and (dataset.batch([i, i])["x"] == i).all()
    stash.delete(dataset.name)
    del dataset
    gc.collect()
    assert [np.unique(array).tolist() for array in held] == [[101], [102], [103], [100]]


def test_an_empty_dataset(store, decode):
    dataset = store([], decode)
    assert (len(dataset), list(dataset), list(dataset.loader(4)), dataset.verify().ok) == (0, [], [], True)
    assert "0 elements" in repr(dataset)


def test_info_and_repr(samples):
    info = samples.info()
    assert (info["length"], info["sealed"], info["codec"], info["metadata"]) == (5, True, "snappy", {})
    assert {path: (field["dtype"], field["shape"], field["elements"]) for path, field in info["fields"].items()} == {
        "image": ("uint8", (2, 3), 5),
        "boxes": ("float32", (None, 4), 5),
        "meta/id": ("int64", (), 5),
        "meta/file": ("str", (), 5),
        "pair/0": ("float64", (), 5),
        "pair/1": ("int64", (2,), 5),
        "odd": ("bool", (), 2),
    }
    assert info["raw_bytes"] == sum(field["raw_bytes"] for field in info["fields"].values()) == 377
    assert all(part in repr(samples) for part in (samples.name, "5 elements", "377 B raw", "'boxes': float32[?, 4]"))


def test_a_pickle_names_one_version(stash, store):
    dataset = store(["old"])
    pickled = pickle.dumps(dataset)
    with stash.writer(dataset.name, mode="replace") as writer:
        writer.append("new")
    assert list(pickle.loads(pickled)) == ["old"]


def test_threads_share_a_dataset(store, decode):
    elements = [{f"key {i % 50}": np.arange(i)} for i in range(500)]
    dataset = store(elements, decode)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(dataset.__getitem__, range(500))), elements)


def test_damage_is_data_loss_for_that_element_alone(daemons, tmp_path, decode):
    elements = [np.random.default_rng(i).bytes(1000) for i in range(5)]
    stash = daemons.serve(tmp_path, decode=decode)
    with stash.writer("damaged", codec="none", filters=False) as writer:
        writer.append_batch(elements)
    (segment,) = (path for path in tmp_path.rglob("*") if path.is_file() and elements[3] in path.read_bytes())
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(elements[3]))
        file.write(bytes([elements[3][0] ^ 1]))

    dataset = stash.dataset("damaged")
    for read in (lambda: dataset[3], lambda: dataset.batch([0, 3]), lambda: list(dataset.loader(2))):
        with pytest.raises(ts.DataLoss, match=r"element 3.*damaged|damaged.*element 3"):
            read()
    iterator = iter(dataset)
    assert [next(iterator) for _ in range(3)] + [dataset[4]] == elements[:3] + elements[4:]
    with pytest.raises(ts.DataLoss):
        next(iterator)
    found = dataset.verify()
    assert not found and list(found.bad_elements) == [3]


@pytest.mark.parametrize("options", [{}, {"fields": ["scaled"]}, {"pad": {"rows": ts.Pad(-1)}}], ids=str)
def test_batches_that_are_written_past_the_cache(store, decode, options):
    rng = np.random.default_rng(0)
    elements = [
        {
            "noisy": rng.standard_normal((101, 333), np.float32).cumsum(axis=0),
            "scaled": np.append(rng.integers(-999, 999, 70_000) / 64, np.nan),
            "rows": rng.integers(0, 9, (100 + i, 77)),
        }
        for i in range(16)
    ]
    batch = store(elements, decode).batch(range(16), **options)
    assert batch["scaled"].nbytes > 8 * 2**20
    for field in options.get("fields", elements[0]):
        for element, row in zip(elements, batch[field], strict=True):
            assert row[: len(element[field])].tobytes() == element[field].tobytes()
