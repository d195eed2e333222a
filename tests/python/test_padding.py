import ml_dtypes
import numpy as np
import pytest
import torch

import tensorstash as ts
from elements import assert_same


@pytest.fixture(params=["sealed", "mapped"])
def source(request, store):
    return store if request.param == "sealed" else lambda elements: store(elements).map(lambda element: element)


def padded_by_hand(arrays, value, shape=None):
    out = np.full((len(arrays), *(shape or np.max([array.shape for array in arrays], axis=0))), value, arrays[0].dtype)
    for row, array in zip(out, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return out


def test_fields_are_padded_on_every_axis(source):
    rng = np.random.default_rng(0)
    for rank, most in [(1, 9), (2, 5), (3, 4), (2, 900)]:
        arrays = [rng.random(rng.integers(0, most, rank), np.float32) for _ in range(6)]
        view = source({"x": x, "n": 1, "y": -x} for x in arrays)
        indices = [5, 0, 3, 3, 1]
        chosen = [arrays[i] for i in indices]
        expected = {
            "x": padded_by_hand(chosen, -1.5),
            "n": np.ones(5, int),
            "y": padded_by_hand([-x for x in chosen], 0, [most] * rank),
            "size": np.array([x.shape[-1] for x in chosen]),
        }
        pad = {"x": ts.Pad(-1.5, lengths="size", axis=-1), "y": ts.Pad(to=[most] * rank)}
        assert_same(view.batch(indices, pad=pad), expected)
        assert_same(list(view.select(indices).loader(5, shuffle=False, pad=pad)), [expected])


def test_lists_tensors_and_absent_fields_are_padded(source):
    view = source([{"a": {"ids": [1, 2]}, "t": torch.ones(1)}, {"a": {"ids": []}}, {"a": {"ids": [3]}}])
    assert_same(
        view.batch([0, 1, 2], pad={"a/ids": ts.Pad(-100, to=3, lengths="n"), "t": 2}),
        {
            "a": {"ids": np.array([[1, 2, -100], [-100] * 3, [3, -100, -100]]), "n": np.array([2, 0, 1])},
            "t": torch.tensor([[1.0], [2], [2]]),
        },
    )
    assert_same(view.batch([], fields="a", pad={"a/ids": ts.Pad(to=3)}), {"a": {"ids": np.zeros((0, 3), int)}})


@pytest.mark.parametrize(
    ("pad", "error", "cause"),
    [
        ({"x": ts.Pad(to=1)}, ts.InvalidArgument, r"element 1 has shape \[2\]"),
        ({"x": ts.Pad(to=(2, 2))}, ts.InvalidArgument, "axes"),
        ({"x": ts.Pad(to=-1)}, ts.InvalidArgument, "size"),
        ({"x": ts.Pad(to=2**62)}, ts.OutOfRange, "limit"),
        ({"x": ts.Pad(lengths="text")}, ts.InvalidArgument, "another field"),
        ({"x": -1}, ts.InvalidArgument, "uint8 cannot hold"),
        ({"x": 0.5}, ts.InvalidArgument, "uint8 cannot hold"),
        ({"x": "0"}, TypeError, "number"),
        (["x", "text"], ts.InvalidArgument, "cannot be padded"),
        (["x", "absent"], ts.NotFound, "absent"),
    ],
)
def test_bad_pads(source, pad, error, cause):
    with pytest.raises(error, match=cause):
        source({"x": np.ones(n, np.uint8), "text": "a"} for n in (1, 2)).batch([0, 1], pad=pad)


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        (np.zeros(2), np.zeros(3), r"float64\[2\] in element 0, but float64\[3\] in element 2"),
        (1, 1.5, "int64 in element 0, but float64 in element 2"),
        (None, np.zeros(1), "none in element 0"),
        ([{"a": 1}], [{"a": 1}] * 2, "a list of 1 .* a list of 2"),
    ],
)
def test_a_mismatch_in_an_open_layout_names_the_ways_out(store, first, second, told):
    view = store([first, first, second]).map(lambda value: {"x": value})
    with pytest.raises(ts.InvalidArgument, match=f"x.*{told}.*ragged=.*pad="):
        view.batch([0, 1, 2])
    assert_same(view.batch([0, 2], ragged="x"), {"x": [first, second]})
    assert_same(view.batch([0, 1], ragged="x"), {"x": [first, first]})


def test_an_open_layout_lists_what_holds_no_numbers(store):
    elements = [{"a": "x", "b": []}, {"a": None, "b": ["y"], "c": b"z"}]
    assert store(elements).map(dict).batch([0, 1]) == {"a": ["x", None], "b": [[], ["y"]], "c": [None, b"z"]}


def test_pad_agrees_with_numpy():
    rng = np.random.default_rng(0)
    dtypes = [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32, float, np.complex64, complex]
    for dtype in dtypes * 10:
        array = rng.integers(0, 99, rng.integers(0, 4, rng.integers(1, 5))).astype(dtype).T
        paddings = rng.integers(0, 3, (array.ndim, 2))
        assert_same(ts.pad(array, paddings, 1), np.ascontiguousarray(np.pad(array, paddings, constant_values=1)))
    assert_same(ts.pad(torch.ones(1), [[1, 0]]), torch.tensor([0.0, 1]))
    assert_same(ts.pad([[1]], 1), np.pad([[1]], 1))
    assert_same(ts.pad(np.array(3), []), np.array(3))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_value_is_rounded_to_the_nearest(dtype):
    for value in (0.1, -0.0, 6e-8, 1e-40, 5e-324, 2049, 2051, 65519, 1.9999, -np.inf, np.nan, np.float32(3), True):
        assert ts.pad(np.zeros(0, dtype), [[1, 0]], value).tobytes() == np.array([value], dtype).tobytes()


@pytest.mark.parametrize(
    ("paddings", "error"),
    [
        (
            [[125106557, 1415887920], [747509374, 2136925906], [413308538, 904601717], [1900762018, 831358864]],
            ts.OutOfRange,
        ),
        ([[2**63 - 1, 2**63 - 1]] + [[0, 0]] * 3, ts.OutOfRange),
        ([[2**64, 0]] * 4, ts.OutOfRange),
        ([[0, 10**6]] + [[0, 0]] * 3, ts.OutOfRange),
        ([[0, -1]] * 4, ts.InvalidArgument),
        ([[0, 1]] * 3, ts.InvalidArgument),
        ([[0, 0.5]] * 4, TypeError),
    ],
)
def test_pad_checks_sizes_first(paddings, error):
    with pytest.raises(error):
        ts.pad(np.zeros((1, 32, 32, 3), np.float32), paddings)
