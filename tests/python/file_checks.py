"""What the tests of NumPy's, safetensors' and WebDataset's files share."""

import itertools
import re

import numpy as np
import pytest

import tensorstash as ts

_numbers = itertools.count()


def imported(stash, path, **options):
    name = f"import {next(_numbers)}"
    stash.import_files(name, path, **options)
    return stash.dataset(name)


def refusal(stash, path, kind=ts.Error, **options):
    """The message of an import that must fail, name its file and an offset, and leave nothing."""
    name = f"import {next(_numbers)}"
    with pytest.raises(kind) as caught:
        stash.import_files(name, path, **options)
    message = str(caught.value)
    assert re.search(rf'{re.escape(path.name)}".* at offset \d+', message), message
    assert name not in stash.list(filling=True)
    return message


def export_refusal(dataset, path):
    with pytest.raises(ts.InvalidArgument) as caught:
        dataset.export(path)
    assert list(path.parent.iterdir()) == []
    return str(caught.value)


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]


def random_array(dtype, shape):
    """Any bits, NaNs included."""
    dtype = np.dtype(dtype)
    bits = np.random.default_rng(0).integers(2 if dtype.kind == "b" else 256, size=(*shape, dtype.itemsize), dtype="u1")
    return bits.view(dtype)[..., 0]


def assert_same(got, expected):
    """In type, dtype, shape and bits, but for byte order."""
    assert type(got) is type(expected)
    got, expected = np.asarray(got), np.asarray(expected)
    native = expected.astype(expected.dtype.newbyteorder("="))
    assert (got.dtype, got.shape) == (native.dtype, native.shape)
    assert got.tobytes() == native.tobytes()


def assert_rows(dataset, arrays):
    if isinstance(arrays, np.ndarray):
        for got, expected in zip(dataset, arrays, strict=True):
            assert_same(got, expected)
        return
    elements = list(dataset)
    assert all(element.keys() == arrays.keys() for element in elements)
    for key, array in arrays.items():
        assert_rows([element[key] for element in elements], array)
