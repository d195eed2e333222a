import json
import struct

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tensorstash as ts
from file_checks import assert_rows, export_refusal, flipped, imported, random_array, refusal

TORCH_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 "
    "float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu"
)


def with_header(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_every_dtype_both_ways(stash, tmp_path):
    import ml_dtypes
    import safetensors.torch
    import torch

    arrays = {name: random_array(getattr(ml_dtypes, name, name), (5, 3)) for name in TORCH_DTYPES.split()}
    tensors = {name: torch.from_numpy(array.view("u1")).view(getattr(torch, name)) for name, array in arrays.items()}
    safetensors.torch.save_file(tensors, tmp_path / "in.safetensors", metadata={"format": "pt"})
    dataset = imported(stash, tmp_path / "in.safetensors")
    assert_rows(dataset, arrays)

    dataset.export(tmp_path / "out.safetensors")
    loaded = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert loaded[name].dtype == tensor.dtype
        assert torch.equal(loaded[name].view(torch.uint8), tensor.view(torch.uint8))


def test_scalars_empty_rows_and_large_columns(stash, tmp_path):
    arrays = {"é": np.arange(600), "none": np.zeros((600, 0), "f4"), "wide": random_array("u2", (600, 2001))}
    safetensors.numpy.save_file(arrays | {"rate": np.array(7)}, tmp_path / "no extension")
    dataset = imported(stash, tmp_path / "no extension")
    arrays["rate"] = np.full(600, 7)
    assert_rows(dataset, arrays)
    dataset.export(tmp_path / "OUT.SAFETENSORS")
    assert_rows(dataset, safetensors.numpy.load_file(tmp_path / "OUT.SAFETENSORS"))


def test_bare_values_and_no_elements_go_out(store, tmp_path):
    store([[1, 2], [3, 4]]).export(tmp_path / "a.safetensors")
    assert safetensors.numpy.load_file(tmp_path / "a.safetensors")["data"].tolist() == [[1, 2], [3, 4]]
    store([]).export(tmp_path / "b.safetensors")
    assert safetensors.numpy.load_file(tmp_path / "b.safetensors") == {}


@pytest.mark.parametrize(
    "change",
    [
        {"data_offsets": [0, 4]},
        {"data_offsets": [6, 10]},
        {"data_offsets": [8, 4]},
        {"data_offsets": [4]},
        {"shape": [2, -1]},
        {"shape": [2.0]},
        {"shape": [2, 2**62, 2**62]},
        {"dtype": "F128"},
        {"dtype": 3},
    ],
    ids=str,
)
def test_headers_that_the_library_refuses(stash, tmp_path, change):
    entry = {"dtype": "I16", "shape": [2], "data_offsets": [0, 4]}
    content = with_header({"a": entry, "b": entry | {"data_offsets": [4, 8]} | change}, bytes(8))
    with pytest.raises(safetensors.SafetensorError):
        safetensors.numpy.load(content)
    (tmp_path / "a.safetensors").write_bytes(content)
    refusal(stash, tmp_path / "a.safetensors")


def test_a_cut_or_damaged_file(memory_stash, tmp_path):
    whole = safetensors.numpy.save({"x": np.zeros((4, 3), "f4"), "y": np.arange(4)})
    path = tmp_path / "a.safetensors"
    for content in [*(whole[:size] for size in range(0, len(whole), 7)), whole + b"\0"]:
        path.write_bytes(content)
        refusal(memory_stash, path, ts.DataLoss)
    names = {whole.index(b'"x"') + 1, whole.index(b'"y"') + 1}  # With one changed, it is another sound file.
    for offset in sorted(set(range(0, whole.index(b"}}"), 4)) - names):
        path.write_bytes(flipped(whole, offset))
        refusal(memory_stash, path)


@pytest.mark.parametrize("value", ["text", np.array([b"a"]), np.zeros(2, "c16"), None])
def test_an_export_names_the_field_that_does_not_fit(store, tmp_path, value):
    assert 'field "meta/x"' in export_refusal(store([{"a": 1, "meta": {"x": value}}]), tmp_path / "a.safetensors")


def test_the_reserved_name_is_refused(store, tmp_path):
    assert '"__metadata__"' in export_refusal(store([{"__metadata__": 1}]), tmp_path / "a.safetensors")
