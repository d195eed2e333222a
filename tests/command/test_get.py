from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
import torch

FLOAT8_KINDS = ["e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz", "e4m3", "e3m4", "e8m0fnu"]
FLOATS = [np.float16, np.float32, np.float64, ml_dtypes.bfloat16]
FLOATS += [getattr(ml_dtypes, f"float8_{kind}") for kind in FLOAT8_KINDS]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS += [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]


@pytest.fixture
def fields_of(command, store):
    def fields_of(element):
        store("a", [element])
        return {field["path"]: field for field in command.json("get", "a", 0)["fields"]}

    return fields_of


def bit_patterns(dtype):
    """All of them, or else a sample with the special values."""
    size = np.dtype(dtype).itemsize
    if size <= 2:
        return np.arange(256**size, dtype=f"u{size}").view(dtype)
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e16, 3, np.finfo(dtype).smallest_subnormal], dtype)
    return np.concatenate([special, np.frombuffer(np.random.default_rng(0).bytes(size * 20_000), dtype)])


@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_floats_are_exact(fields_of):
    element = {np.dtype(dtype).name: bit_patterns(dtype) for dtype in FLOATS}
    fields = fields_of(element)
    for name, array in element.items():
        assert fields[name]["dtype"] == name
        shown = np.array([float(value) for value in fields[name]["values"]])
        expected = array.astype(np.float64)
        is_nan = np.isnan(expected)
        assert np.array_equal(np.isnan(shown), is_nan), name
        assert shown[~is_nan].tobytes() == expected[~is_nan].tobytes(), name
        assert [int(bits, 16) for bits in fields[name]["nan_bits"]] == array.view(f"u{array.itemsize}")[is_nan].tolist()


def test_integers_are_exact(fields_of):
    limits = {np.dtype(dtype).name: ml_dtypes.iinfo(dtype) for dtype in INTEGERS}
    expected = {name: [int(limit.min), 1, int(limit.max)] for name, limit in limits.items()}
    fields = fields_of({name: np.array(values, name) for name, values in expected.items()})
    assert {field["dtype"]: field["values"] for field in fields.values()} == expected


LEAVES = [
    (None, "none", [], None, "None"),
    (True, "bool", [], True, "true"),
    (-3, "int64", [], -3, "-3"),
    (0.1, "float64", [], 0.1, "0.1"),
    (np.float32(0.1), "float32", [], float(np.float32(0.1)), "0.1"),
    (np.complex64(1 - 2j), "complex64", [], [1.0, -2.0], "1-2j"),
    (np.array([3j]), "complex128", [1], [[0.0, 3.0]], "0+3j"),
    (-(2**70), "int", [], "-0x400000000000000000", "-0x400000000000000000"),
    ('é "x"\n', "str", [], 'é "x"\n', r'"é \"x\"\x0a"'),
    (b"\xffa", "bytes", [], {"hex": "ff61"}, r'b"\xffa"'),
    ([1.5, 2.0], "float64", [2], [1.5, 2.0], "1.5  2"),
    (["a", ""], "str", [2], ["a", ""], '"a"  ""'),
    (np.array([["é写😀", "a\0b"]]), "str", [1, 2], [["é写😀", "a\0b"]], r'[0, :]  "é写😀"  "a\x00b"'),
    (np.array(["\ud800"]), "str", [1], [{"hex": "eda080"}], r'"\xed\xa0\x80"'),
    (np.array([b"ab", b"c"]), "bytes", [2], [{"hex": "6162"}, {"hex": "63"}], 'b"ab"  b"c"'),
    (np.array(["a", "bc"], object), "str", [2], ["a", "bc"], '"a"  "bc"'),
    (np.arange(6, dtype=">i2").reshape(2, 3).T, "int16", [3, 2], [[0, 3], [1, 4], [2, 5]], "[2, :]  2  5"),
    (np.zeros((2**40, 0)), "float64", [2**40, 0], [], "float64[1099511627776, 0]"),
]


def test_every_kind_of_leaf(command, store):
    store("a", [leaf for leaf, *_ in LEAVES])
    for index, (_, dtype, shape, values, ending) in enumerate(LEAVES):
        (field,) = command.json("get", "a", index)["fields"]
        assert repr((field["dtype"], field["shape"], field["values"])) == repr((dtype, shape, values))
        text = command.text("get", "a", index)
        assert text.startswith(f"(element): {dtype}")
        assert text.endswith(f" {ending}\n")


def test_structure(command, store):
    point = namedtuple("Point", "x")
    store("a", [{1: (b"", {}), "1": point(2)}])
    element = command.json("get", "a", 0)
    numbered, named = element["structure"]["children"]
    assert numbered == {
        "kind": "tuple",
        "integer_key": "1",
        "children": [{"kind": "leaf", "field": 0}, {"kind": "dict", "children": []}],
    }
    assert "Point" in named.pop("type")
    assert named == {"kind": "named_tuple", "key": "1", "children": [{"kind": "leaf", "key": "x", "field": 1}]}
    assert [field["path"] for field in element["fields"]] == ["1/0", "1/x"]
    assert "1/1: empty dict\n" in command.text("get", "a", 0)


def test_people_get_the_ends_of_an_array(command, store):
    store("a", [{"image": np.arange(3 * 20 * 30, dtype=np.int16).reshape(3, 20, 30)}])
    assert command.text("get", "a", 0).splitlines() == [
        "image: int16[3, 20, 30]",
        "  [0, 0, :]      0     1     2     3  ...    26    27    28    29",
        "  [0, 1, :]     30    31    32    33  ...    56    57    58    59",
        "  [0, 2, :]     60    61    62    63  ...    86    87    88    89",
        "  [0, 3, :]     90    91    92    93  ...   116   117   118   119",
        "  ...",
        "  [2, 16, :]  1680  1681  1682  1683  ...  1706  1707  1708  1709",
        "  [2, 17, :]  1710  1711  1712  1713  ...  1736  1737  1738  1739",
        "  [2, 18, :]  1740  1741  1742  1743  ...  1766  1767  1768  1769",
        "  [2, 19, :]  1770  1771  1772  1773  ...  1796  1797  1798  1799",
    ]


def test_only_people_get_long_values_abridged(command, fields_of):
    element = {"deep": np.ones((2,) * 16, np.uint8), "text": "写" * 100_000, "bytes": bytes(range(256)) * 1000}
    fields = fields_of(element)
    assert fields["deep"]["values"] == element["deep"].tolist()
    assert fields["text"]["values"] == element["text"]
    assert bytes.fromhex(fields["bytes"]["values"]["hex"]) == element["bytes"]
    text = command.text("get", "a", 0)
    assert len(text) < 1500
    assert '写"... (300 kB)' in text


def test_indices(command, store):
    store("a", range(100, 112))
    for typed, index in [("010", 10), ("-1", 11), ("-12", 0)]:
        element = command.json("get", "a", typed)
        assert (element["index"], element["fields"][0]["values"]) == (index, 100 + index)
    for typed in (12, -13, -(2**63)):
        assert command.error("get", "a", typed) == {
            "error": "IndexError",
            "message": f'index {typed} is out of bounds for "a", whose length is 12',
        }


def test_forms(fields_of):
    element = {
        "array": np.ones(1),
        "scalar": np.int8(1),
        "builtin": 1,
        "list": [1],
        "scalar_list": [np.int8(1)],
        "torch": torch.ones(1, dtype=torch.bfloat16),
        "string_array": np.array(["1"], np.dtypes.StringDType()),
    }
    fields = fields_of(element)
    assert [field["form"] for field in fields.values()] == list(element)
    assert [field["values"] for field in fields.values()] == [[1], 1, 1, [1], [1], [1], ["1"]]
