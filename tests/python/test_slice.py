import numpy as np
import pytest
import torch

import tensorstash as ts
from elements import assert_same


def random_region(rng, shape):
    def bound(size):
        return None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 2))

    parts = [
        int(rng.integers(-size, size))
        if rng.random() < 0.2
        else slice(bound(size), bound(size), rng.choice([None, None, 2, 7, -1, -3]))
        for size in shape
    ]
    kept = rng.integers(len(shape) + 1)
    return (*parts[:kept],) if rng.random() < 0.7 else (..., *parts[kept:])


def test_slices_agree_with_numpy(store, decode):
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) for shape in [(9,), (4, 5, 6), (600_000,), (2, 300_000), (9, 250, 260)]]
    dataset = store(({"before": 1, "x": x, "after": np.arange(9)} for x in arrays), decode)
    for index, array in enumerate(arrays):
        for _ in range(25):
            region = random_region(rng, array.shape)
            got = dataset.slice(index, "x", region)
            assert got.shape == array[region].shape and np.array_equal(got, array[region]), region


def test_tensorflows_notation(store):
    tensor = torch.arange(120).reshape(2, 20, 3)
    dataset = store([{"image": tensor, "name": "a"}])
    assert_same(dataset.slice(-1, "image", "-:0,10:-"), tensor[:, :10].contiguous())
    assert_same(dataset.slice(0, "image", "1,1:5,0"), tensor[1:, 5:5].contiguous())
    for field, region, error in [
        ("image", "-:15,10:-", IndexError),
        ("image", (0, 20), IndexError),
        ("image", "-:-:-:-", ts.InvalidArgument),
        ("image", "0:10", ts.InvalidArgument),
        ("image", slice(0, 1, 0), ts.InvalidArgument),
        ("image", (0, ..., 0, 0, 0), ts.InvalidArgument),
        ("image", None, TypeError),
        ("name", "-", ts.InvalidArgument),
        ("absent", "-", ts.NotFound),
    ]:
        with pytest.raises(error):
            dataset.slice(0, field, region)


def test_only_the_chunks_that_are_needed_are_decoded(daemons, tmp_path, decode):
    array = np.random.default_rng(0).integers(0, 2**32, (1024, 1024), np.uint32)
    stash = daemons.serve(tmp_path, decode=decode)
    with stash.writer("large", codec="none", filters=False) as writer:
        writer.append(array)
    (segment,) = tmp_path.rglob("*.segment")
    with segment.open("r+b") as file:
        for row in (100, 900):
            file.seek(segment.read_bytes().index(array[row].tobytes()))
            file.write(bytes(8))
            file.flush()
    dataset = stash.dataset("large")
    assert_same(dataset.slice(0, "", "500,20:-"), array[500:520])
    with pytest.raises(ts.DataLoss):
        dataset.slice(0, "", "899,2:-")
