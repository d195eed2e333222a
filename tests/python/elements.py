"""Exact comparison of elements, and random ones."""

import collections
import struct
import sys

import ml_dtypes
import numpy as np

NUMPY_DTYPES = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")]
NUMPY_DTYPES += [np.dtype("c8"), np.dtype("c16")]
FLOAT8_KINDS = ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz", "e4m3", "e3m4", "e8m0fnu")
ML_DTYPES = [
    np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "int4", "uint4", "int2", "uint2", *(f"float8_{kind}" for kind in FLOAT8_KINDS))
]
QUANTIZED_DTYPES = [np.dtype([(f"q{name}", name)]) for name in ("int8", "uint8", "int16", "uint16", "int32")]
DTYPES = NUMPY_DTYPES + ML_DTYPES + QUANTIZED_DTYPES

Pair = collections.namedtuple("Pair", ["left", "right"])


def assert_same(got, expected, path="element"):
    """The same types, keys, order, shapes and bits; arrays come back in native byte order."""
    assert type(got) is type(expected), path
    torch = sys.modules.get("torch")
    if isinstance(expected, dict):
        assert list(got) == list(expected), path
        for key in expected:
            assert_same(got[key], expected[key], f"{path}/{key!r}")
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), path
        for position, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, f"{path}/{position}")
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), path
    elif isinstance(expected, np.ndarray | np.generic) and not isinstance(expected, str | bytes):
        assert got.shape == expected.shape, path
        if expected.dtype.kind in "OT":
            assert got.dtype == expected.dtype, path
            assert_same(got.tolist(), expected.tolist(), path)
        else:
            native = expected.dtype.newbyteorder("=")
            assert got.dtype == native, path
            assert got.tobytes() == (expected if expected.dtype == native else expected.byteswap()).tobytes(), path
    elif torch is not None and isinstance(expected, torch.Tensor):
        assert (got.dtype, got.shape, got.requires_grad) == (expected.dtype, expected.shape, False), path
        assert tensor_bytes(got) == tensor_bytes(expected), path
    else:
        assert got == expected, path


def tensor_bytes(tensor):
    torch = sys.modules["torch"]
    plain = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg().flatten()
    return plain.clone(memory_format=torch.contiguous_format).view(torch.uint8).tolist() if plain.numel() else []


def random_bits(rng, dtype, shape):
    """Any bit patterns, so NaNs with payloads and denormals too."""
    count = int(np.prod(shape)) * dtype.itemsize
    return rng.integers(0, 2 if dtype.kind == "b" else 256, count, np.uint8).view(dtype).reshape(shape)


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _random_text(rng):
    return "".join(_pick(rng, ["a", "Z", "/", " ", "\0", "é", "語", "🙂", "\ud800"]) for _ in range(rng.integers(6)))


def _random_array(rng):
    dtype = _pick(rng, DTYPES)
    shape = tuple(_pick(rng, [0, 1, 2, 3, 5, 17, 33]) for _ in range(rng.integers(4)))
    array = random_bits(rng, dtype, shape)
    if rng.random() < 0.5 and array.size:  # Few values, or a ramp: what the filters look for.
        values = array.flatten()
        array = values[rng.integers(min(5, array.size), size=array.size)].reshape(shape)
        if dtype.kind in "iu" and rng.random() < 0.5:
            array = rng.integers(3, size=array.size).cumsum().astype(dtype).reshape(shape)
    if array.ndim and rng.random() < 0.3:
        array = _pick(rng, [array.T, array[::-1], array[..., ::2]])
    if rng.random() < 0.2 and dtype not in ML_DTYPES:
        array = array.byteswap().view(dtype.newbyteorder(">"))
    return array


def _random_leaf(rng):
    size = int(rng.integers(5))
    makers = [
        lambda: None,
        lambda: bool(rng.integers(2)),
        lambda: int(rng.integers(-(2**63), 2**63)) >> int(rng.integers(64)),
        lambda: int.from_bytes(rng.bytes(12), "little", signed=True),
        lambda: struct.unpack("d", rng.bytes(8))[0],
        lambda: _random_text(rng),
        lambda: rng.bytes(int(rng.integers(300))),
        lambda: random_bits(rng, _pick(rng, NUMPY_DTYPES), ())[()],
        lambda: rng.integers(50_000, size=size).tolist(),
        lambda: rng.random(size).tolist(),
        lambda: list(random_bits(rng, _pick(rng, NUMPY_DTYPES), (size,))),
        lambda: [_random_text(rng) for _ in range(size)],
        lambda: np.array([_random_text(rng) for _ in range(size)], _pick(rng, [object, str])),
    ]
    return _random_array(rng) if rng.random() < 0.5 else _pick(rng, makers)()


def random_element(rng, depth=0):
    if depth == 4 or rng.random() < 0.15 + 0.2 * depth:
        return _random_leaf(rng)
    children = [random_element(rng, depth + 1) for _ in range(rng.integers(5))]
    kind = _pick(rng, [dict, dict, tuple, list, Pair])
    if kind is dict:
        return {_random_text(rng) if rng.random() < 0.8 else int(rng.integers(-3, 3)): child for child in children}
    return Pair(_random_leaf(rng), children) if kind is Pair else kind(children)
