"""What goes in comes back bit for bit: by every read path, and after a restart."""

import contextlib
import gc
import sys

import numpy as np
import pytest

import tensorstash as ts
from benchmark.workloads import KINDS, raw_bytes, take
from daemons import Daemons, stop
from elements import DTYPES, assert_same, random_element

COUNTS = {"small_images": 1000, "clicks": 1000, "tokens": 100}
CODINGS = [("snappy", True), ("snappy", False), ("zstd", True), ("zstd", False), ("none", True), ("none", False)]


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A folder that one daemon wrote and another serves, and the elements of its datasets."""
    folder = tmp_path_factory.mktemp("restarted")
    written = {}
    with Daemons() as daemons:
        stash = daemons.serve(folder)

        def write(name, elements, **options):
            written[name] = elements
            with stash.writer(name, **options) as writer:
                for element in elements:
                    writer.append(element)

        for kind in KINDS:
            write(kind, take(kind, COUNTS.get(kind, 40)))
        for seed, (codec, filters) in enumerate(CODINGS):
            rng = np.random.default_rng(seed)
            write(f"random {seed}", [random_element(rng) for _ in range(250)], codec=codec, filters=filters)
        first_pid = stash.status()["pid"]
        stop(first_pid)
        assert ts.serve(folder).status()["pid"] != first_pid
        yield folder, written


@pytest.mark.parametrize("kind", KINDS)
def test_the_nine_kinds(restarted, kind, decode):
    folder, written = restarted
    elements = written[kind]
    dataset = ts.serve(folder, decode=decode).dataset(kind)
    assert_same(list(dataset), elements)
    assert_same(dataset[len(elements) // 2], elements[len(elements) // 2])
    assert dataset.info()["raw_bytes"] == sum(map(raw_bytes, elements))

    order = np.random.default_rng(0).permutation(len(elements))
    batch = dataset.batch(order)
    for key, column in batch.items():
        expected = [elements[i][key] for i in order]
        stacks = all(isinstance(value, np.ndarray) and value.shape == expected[0].shape for value in expected)
        assert_same(column, np.stack(expected) if stacks else expected, key)
    assert list(batch) == list(elements[0])


def test_normalised_photos_shrink_fivefold(restarted):
    info = ts.serve(restarted[0]).info("photos_f32")
    assert info["raw_bytes"] >= 5 * info["disk_bytes"]
    assert info["fields"]["image"]["filters"]


@pytest.mark.parametrize("seed", range(len(CODINGS)))
def test_random_structures(restarted, seed, decode):
    folder, written = restarted
    elements = written[f"random {seed}"]
    dataset = ts.serve(folder, decode=decode).dataset(f"random {seed}")
    assert_same(list(dataset), elements)
    assert_same([dataset[i] for i in range(len(elements))], elements)
    assert_same(dataset.batch(range(len(elements))), elements)
    assert dataset.verify() == ts.Verification({}, [])


@pytest.mark.parametrize("seed", range(40))
def test_a_batch_of_any_structure_can_be_appended(stash, store, name, seed):
    rng = np.random.default_rng(seed)
    alike = {"same": random_element(rng), "id": 0}
    source = store([alike | {"id": i, "varies": random_element(rng)} for i in range(3)])
    with stash.writer(name) as writer:
        writer.append_batch(source.batch([2, 0, 1]))
    assert_same(stash.dataset(name).batch([1, 2, 0]), source.batch([0, 1, 2]))


def test_no_python_object_is_leaked(stash, name):
    rng = np.random.default_rng(0)
    elements = [{"x": random_element(rng), "i": i} for i in range(200)]

    def objects_after(rounds):
        for _ in range(rounds):
            with stash.writer(name, mode="replace") as writer:
                for element in elements:
                    writer.append(element)
                    with contextlib.suppress(TypeError):
                        writer.append((element, object()))
                writer.append_batch({"x": elements, "i": np.arange(200)})
            dataset = stash.dataset(name)
            assert len(list(dataset)) == 400 and len(list(dataset.loader(8))) == 50
        gc.collect()
        return sys.getallocatedblocks(), sum(map(sys.getrefcount, [*DTYPES, *(element["x"] for element in elements)]))

    before, after = objects_after(3), objects_after(10)
    assert after[0] - before[0] < 100 and after[1] - before[1] < 100


def test_an_element_of_the_largest_size(daemons, tmp_path):
    largest = np.zeros(2**32 - 1, np.uint8)
    marks = [*range(0, largest.size, 99_999_989), 2**31, largest.size - 1]
    largest[marks] = range(1, len(marks) + 1)
    stash = daemons.serve(tmp_path)
    with stash.writer("large") as writer:
        with pytest.raises(ts.OutOfRange, match=r"4294967296 bytes.*4294967295"):
            writer.append({"x": largest, "one more": True})
        writer.append({"x": largest})
    got = stash.dataset("large")[0]["x"]
    assert got.shape == largest.shape
    assert got[marks].tolist() == largest[marks].tolist()
    assert np.count_nonzero(got) == len(marks)
