import gzip
import io
import re
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tensorstash as ts
from file_checks import assert_rows, assert_same, export_refusal, flipped, imported, random_array, refusal

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
WORDS = np.array(["", "a", "naïve", "日本語", "🙂\0x", "\udc80"] * 5)


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def every_kind():
    arrays = {code: random_array(code, (5, 3, 2)) for code in NUMBERS}
    arrays |= {f"{code} scalars": random_array(code, (5,)) for code in NUMBERS}
    arrays |= {
        "words": WORDS[:5],
        "text": WORDS.reshape(5, 3, 2),
        "names": np.array([b"", b"a\0b", b"\xff", b"x", b"y"]),
    }
    arrays |= {"codes": random_array("S3", (5, 4)), "empty": np.zeros((5, 0, 2)), "é/ü": np.arange(5)}
    return arrays | {"quantized": random_array([("qint16", "i2")], (5, 2))}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_every_dtype_comes_in(stash, tmp_path, save, order, byte_order):
    arrays = {key: array.astype(array.dtype.newbyteorder(byte_order), order) for key, array in every_kind().items()}
    save(tmp_path / "a.npz", **arrays)
    assert_rows(imported(stash, tmp_path / "a.npz"), arrays)


def test_numpy_reads_every_dtype_that_goes_out(stash, store, tmp_path):
    arrays = every_kind()
    store({key: array[i] for key, array in arrays.items()} for i in range(5)).export(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as loaded:
        assert loaded.keys() == arrays.keys()
        for key, array in arrays.items():
            assert_same(loaded[key], array)
    assert_rows(imported(stash, tmp_path / "a.npz"), arrays)


def test_python_values_and_nesting_go_out(store, tmp_path):
    first = {"n": 1, "meta": {"name": "é", "ids": [1, 2]}, "pair": (0.5, np.array(["x"], object))}
    second = {"pair": (1.5, np.array(["long"], "T")), "meta": {"ids": [3, 4], "name": "longer"}, "n": 2}
    store([first, second]).export(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as loaded:
        assert {key: array.tolist() for key, array in loaded.items()} == {
            "n": [1, 2],
            "meta/name": ["é", "longer"],
            "meta/ids": [[1, 2], [3, 4]],
            "pair/0": [0.5, 1.5],
            "pair/1": [["x"], ["long"]],
        }


@pytest.mark.parametrize("shape", [(700, 1000), (3,), (4, 0)])
def test_npy_both_ways(stash, tmp_path, shape):
    array = random_array(">f4", shape)
    np.save(tmp_path / "in.npy", array)
    dataset = imported(stash, tmp_path / "in.npy")
    assert_rows(dataset, array)
    for name in ("out.npy", "out.npy.gz", "out.npz"):
        dataset.export(tmp_path / name)
    assert_same(np.load(tmp_path / "out.npy"), array)
    with gzip.open(tmp_path / "out.npy.gz") as unzipped, np.load(tmp_path / "out.npz") as loaded:
        assert_same(np.load(unzipped), array)
        assert_same(loaded["arr_0"], array)
    assert_rows(imported(stash, tmp_path / "out.npy.gz"), array)


def test_no_rows(stash, tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((0, 3)))
    dataset = imported(stash, tmp_path / "in.npy")
    dataset.export(tmp_path / "out.npy")
    dataset.export(tmp_path / "out.npz")
    assert len(dataset) == len(np.load(tmp_path / "out.npy")) == len(np.load(tmp_path / "out.npz")) == 0
    assert len(imported(stash, tmp_path / "out.npz")) == 0


def test_arrays_with_no_axes(stash, tmp_path):
    np.save(tmp_path / "one.npy", np.array(2.5, ">f4"))
    assert_rows(imported(stash, tmp_path / "one.npy"), np.array([2.5], "f4"))
    np.savez(tmp_path / "a.npz", rate=np.array(8000, ">i4"), x=np.arange(3), unit="Hz")
    expected = {"rate": np.full(3, 8000, "i4"), "x": np.arange(3), "unit": np.array(["Hz"] * 3)}
    assert_rows(imported(stash, tmp_path / "a.npz"), expected)


def test_every_version_and_arrays_that_follow_one_another(stash, tmp_path):
    array = random_array("i2", (2, 3))
    python_2 = npy_bytes(array).replace(b"(2, 3), }  ", b"(2L, 3L), }")
    (tmp_path / "no extension").write_bytes(python_2 + b"".join(npy_bytes(array, (v, 0)) for v in (1, 2, 3)))
    assert_rows(imported(stash, tmp_path / "no extension"), np.concatenate([array] * 4))


@pytest.mark.parametrize(
    ("shape", "name"),
    [((4500, 7, 11), "a.npy"), ((37, 500, 251), "a.npy"), ((4500, 2, 501), "a.npz"), ((2_200_000, 2), "a.npz")],
    ids=["straight from the file", "short runs", "in a zip file", "long runs in a zip file"],
)
def test_fortran_order_in_several_blocks(stash, tmp_path, shape, name):
    array = np.arange(np.prod(shape)).reshape(shape[::-1]).T
    (np.savez if name == "a.npz" else np.save)(tmp_path / name, array)
    imported(stash, tmp_path / name).export(tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), array)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16", "S3", "S70"])
@pytest.mark.parametrize("shape", [(70, 13, 11), (3, 2), (129, 1, 64)])
def test_fortran_order_across_the_edges_of_tiles(stash, tmp_path, dtype, shape):
    array = random_array(dtype, shape)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    assert_rows(imported(stash, tmp_path / "a.npy"), array)


def test_zip64_and_what_archivers_add(stash, tmp_path, monkeypatch):
    arrays = {"x": random_array("f4", (9, 40)), "y": np.arange(9)}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    with zipfile.ZipFile(tmp_path / "DATA.NPZ", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"a comment"
        for name in ("__MACOSX/", "__MACOSX/._x.npy", "._y.npy", ".DS_Store", "folder/"):
            archive.writestr(name, b"")
        archive.writestr("./x.npy", npy_bytes(arrays["x"]))
        archive.writestr("y.NPY", npy_bytes(arrays["y"]))
    assert b"PK\x06\x06" in (tmp_path / "DATA.NPZ").read_bytes()
    assert_rows(imported(stash, tmp_path / "DATA.NPZ"), arrays)


@pytest.mark.parametrize(
    ("array", "kind", "words"),
    [
        (np.array([{}, None]), ts.InvalidArgument, "pickled"),
        (np.zeros(2, [("a", "i4"), ("b", "O")]), ts.InvalidArgument, "pickled"),
        (np.zeros(2, [("a", "i4"), ("b", "f4")]), ts.Unimplemented, "structured"),
        (np.zeros(2, "M8[s]"), ts.Unimplemented, "M8"),
        (np.zeros(2, ml_dtypes.bfloat16), ts.Unimplemented, "bfloat16"),
        (np.array([0x110000] * 2, "u4").view("U1"), ts.DataLoss, "Unicode"),
        (np.zeros(3), ts.InvalidArgument, '"good" has 2, "bad" has 3; .* --field'),
    ],
)
def test_what_cannot_come_in(stash, tmp_path, array, kind, words):
    np.savez(tmp_path / "a.npz", good=np.zeros(2), bad=array)
    message = refusal(stash, tmp_path / "a.npz", kind)
    assert re.search(words, message)
    assert '"bad"' in message


@pytest.mark.parametrize("shape", [(1, 2**32), (2**62, 2**62), (2**50, 0)])
def test_huge_shapes_are_refused_at_once(stash, tmp_path, shape):
    with gzip.open(tmp_path / "a.npy.gz", "wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
    refusal(stash, tmp_path / "a.npy.gz", ts.OutOfRange)


def test_a_cut_or_damaged_npy(memory_stash, tmp_path):
    whole = npy_bytes(np.arange(12).reshape(4, 3))
    cut = [whole[:size] for size in range(0, len(whole), 9)]
    for content in [*cut, whole + b"more bytes", *(flipped(whole, offset) for offset in range(0, 128, 5))]:
        (tmp_path / "a.npy").write_bytes(content)
        refusal(memory_stash, tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_cut_or_damaged_npz(memory_stash, tmp_path, save):
    arrays = {"x": np.asfortranarray(random_array("f4", (4, 6))), "y": np.arange(4)}
    path = tmp_path / "a.npz"
    save(path, **arrays)
    whole = path.read_bytes()
    for size in range(0, len(whole), 41):
        path.write_bytes(whole[:size])
        refusal(memory_stash, path, ts.DataLoss)
    for offset in range(0, len(whole), 11):
        path.write_bytes(flipped(whole, offset))
        try:
            dataset = imported(memory_stash, path)
        except ts.Error:
            refusal(memory_stash, path)
        else:  # Such as a date.
            assert_rows(dataset, arrays)


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        ([{"x": np.zeros(2)}, {"x": np.zeros(3)}], r'element 1: .*field "x", which is float64\[3\] here'),
        ([{"x": 1}, {"x": 1.5}], 'element 1: .*field "x", which is float64'),
        ([{"a": 1}, {"a": 1, "x": 1}], 'field "x", which the first element lacks'),
        ([{"a": 1, "x": 1}, {"a": 1}], 'field "x", which the first element has'),
        ([{"a": {"x": None}}], 'field "a/x", which is None'),
        ([{"x": 2**70}], 'field "x", which is an int beyond'),
        ([{"x": b"a\0"}], 'field "x", since .* NUL'),
        ([{"x": np.zeros(2, ml_dtypes.bfloat16)}], 'field "x", whose dtype is bfloat16'),
        ([{"a/x": 1, "a": {"x": 2}}], 'field "a/x", since another'),
        ([{".x": 1}], 'name ".x"'),
    ],
)
def test_an_export_names_the_field_that_does_not_fit(store, tmp_path, elements, words):
    assert re.search(words, export_refusal(store(elements), tmp_path / "a.npz"))


def test_npy_holds_one_field(store, tmp_path):
    assert 'field "y"' in export_refusal(store([{"x": 1, "y": 2}]), tmp_path / "a.npy")
