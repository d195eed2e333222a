"""Between NumPy's dtypes and the names of the stored ones."""

import functools
from typing import Any

import numpy as np

# TensorFlow gives its quantized types to NumPy as records of one integer.
_QUANTIZED = {
    name: np.dtype([(name, name.removeprefix("q"))]) for name in ("qint8", "quint8", "qint16", "quint16", "qint32")
}
_QUANTIZED_NAMES = {dtype: name for name, dtype in _QUANTIZED.items()}


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The name to store, which the extension then checks against those that it knows."""
    if dtype.names is not None:
        return _QUANTIZED_NAMES.get(dtype.newbyteorder("="), "")
    return dtype.name if dtype.type.__module__.partition(".")[0] in ("numpy", "ml_dtypes") else ""


@functools.lru_cache(maxsize=256)
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype for a stored name, or for one such as "U12"."""
    if name in _QUANTIZED:
        return _QUANTIZED[name]
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        scalar_type: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar_type)
