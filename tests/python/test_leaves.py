"""Each kind of value comes back as the type that went in; what cannot is refused, with its field named."""

import collections
import struct
import types

import numpy as np
import pytest

import tensorstash as ts
from elements import DTYPES, assert_same, random_bits

SIGNALLING_NAN = struct.unpack("d", bytes.fromhex("0100000000 00f07f"))[0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_in_every_layout(store, dtype):
    array = random_bits(np.random.default_rng(0), dtype, (6, 40, 3))
    read_only = np.frombuffer(array.tobytes(), dtype)
    unaligned = np.frombuffer(b"-" + array.tobytes(), dtype, offset=1)
    big_endian = array.byteswap().view(dtype.newbyteorder(">"))
    element = {
        "whole": array,
        "empty": [array[:0], array[:, :0]],
        "0-d": array[1, 2, 0, ...],
        "scalar": array[1, 2, 0],
        "scalars": list(array[0, :, 0]),
        "strided": (array[::2, ::-3], array.T, np.broadcast_to(array[0, 0], (4, 3))),
        "as it lies": (read_only, unaligned),
        "big-endian": big_endian[::-1],
    }
    assert_same(store([element])[0], element | {"big-endian": array[::-1]})


def test_builtins(store):
    values = [
        *(None, True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1, 7**9000),
        *(0.0, -0.0, 5e-324, float("inf"), SIGNALLING_NAN),
        *("", "text", "\0", "naïve 語 🙂", "\ud83d\ude42", "\udc80", b"", b"\0\xff\0"),
        *([], (), {}, [1, 2], [0.5, -0.0], [True, False], ["a", "", "é\udfff"], [b"a", b""], (1, 2)),
        *([1, 2.0], [1, True], [1, 2**64], [None, None], ["a", b"a"], [[1], [2, 3]], [np.int8(1), np.int16(1)]),
        {"": 0, 1: "int", "1": "str", -(2**70): None, "a/b": {"é\ud800": ()}},
    ]
    assert_same(list(store(values)), values)


def test_strings_in_numpy(store):
    words = [["a", "", "naïve"], ["語🙂", "x\0y", "longer"]]
    encoded = [[word.encode() for word in row] for row in words]
    arrays = [
        *(np.array(words, dtype) for dtype in ("U9", ">U6", object, np.dtypes.StringDType())),
        *(np.array(encoded, dtype) for dtype in ("S9", object)),
    ]
    values = [view for array in arrays for view in (array, array.T, array[:0], array[1, 0, ...], array[1, 0])]
    values += [np.str_(""), np.bytes_(b""), np.array(["\ud800"], object), np.ndarray(3, "U0")]
    assert_same(list(store(values)), values)


def test_a_list_of_like_scalars_is_one_field(store):
    element = {"ids": list(range(100_000)), "scores": list(np.arange(100_000, dtype=np.float32))}
    dataset = store([element])
    assert {path: (field["dtype"], field["shape"]) for path, field in dataset.info()["fields"].items()} == {
        "ids": ("int64", (100_000,)),
        "scores": ("float32", (100_000,)),
    }
    assert dataset[0] == element


def test_any_mapping_comes_back_as_a_dict(store):
    reordered = collections.OrderedDict(b=2, a=1)
    reordered.move_to_end("b")
    plain = {"a": 1, "b": 2}
    mappings = [reordered, collections.UserDict(plain), types.MappingProxyType(plain), collections.Counter(plain)]
    assert_same(list(store(mappings)), [plain] * 4)


def test_a_memmap_is_stored_as_an_array(store, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(2, 3))
    assert_same(store([np.load(tmp_path / "a.npy", mmap_mode="r")[1]])[0], np.arange(3, 6))


class Text(str):
    pass


class Number(np.float32):
    pass


def _masked():
    return np.ma.masked_array([1, 2], [True, False])


@pytest.mark.parametrize(
    "value",
    [object(), {1}, 1j, bytearray(1), Text("a"), Number(1), _masked(), np.datetime64(0, "s"), range(3)],
    ids=repr,
)
def test_an_unknown_type_names_its_field_and_register(stash, name, value):
    with stash.writer(name) as writer:
        with pytest.raises(TypeError, match=rf'"meta/1/x".*{type(value).__name__}.*ts\.register'):
            writer.append({"ok": 1, "meta": [None, {"x": value}]})
        writer.append("after")
    assert list(stash.dataset(name)) == ["after"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (np.zeros(2, np.longdouble), "float128"),
        (np.zeros(2, [("a", "i1"), ("b", "f4")]), "dtype"),
        (np.zeros(2, [("qint8", "i2")]), "dtype"),
        (np.array(["a", None]), "NoneType"),
        (np.array(["a", b"b"], object), "bytes"),
        (np.array(["a"], np.dtypes.StringDType(na_object=None)), "missing"),
        ({True: 1}, "key of type bool"),
        ({(1, 2): 1}, "key of type tuple"),
    ],
    ids=repr,
)
def test_other_values_that_cannot_be_stored(stash, name, value, cause):
    with stash.writer(name) as writer, pytest.raises(TypeError, match=f'field "x" .*{cause}'):
        writer.append({"x": value})


def _nested(depth, width=1):
    value = None
    for _ in range(depth):
        value = [value] * width
    return value


def _containing_itself():
    inner = []
    inner.append({"again": inner})
    return {"outer": inner}


def _broadcast(value, *shape):
    return np.broadcast_to(value, shape)


PAST_A_LIMIT = {
    "one view": (lambda: _broadcast(np.uint8(0), 5 * 10**9), "5000000000 bytes.*4294967295"),
    "several views": (lambda: [_broadcast(np.uint8(0), 3 * 10**9)] * 3, "9000000000 bytes"),
    "a sum that overflows": (lambda: [_broadcast(np.uint8(0), 2**62)] * 4, "overflows"),
    "shared bytes": (lambda: [bytes(2**20)] * 2**20, "limit of 4294967295"),
    "shared text": (lambda: ["a" * 2**20] * 2**20, "limit of 4294967295"),
    "many strings": (lambda: _broadcast(np.array("", object), 2**40), "limit of 4294967295"),
    "exponential": (lambda: _nested(60, width=2), "65536 fields"),
    "deep": (lambda: _nested(65), "64 containers deep"),
    "endless": (_containing_itself, '"outer" contains itself'),
    "long keys": (lambda: [{"k" * 2**19: 0}] * 2**14, "keys and structure"),
}


@pytest.mark.parametrize(("make", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_writer_refuses_and_carries_on(stash, name, make, cause):
    with stash.writer(name) as writer:
        writer.append(_nested(64))
        with pytest.raises(ts.OutOfRange, match=cause):
            writer.append(make())
        writer.append("after")
    assert list(stash.dataset(name)) == [_nested(64), "after"]
