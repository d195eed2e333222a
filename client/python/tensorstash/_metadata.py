"""A dataset's metadata, which is stored as JSON."""

import json
from typing import Any

import numpy as np

from tensorstash._errors import InvalidArgument


def _as_builtin(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"metadata is stored as JSON, which cannot hold a {type(value).__name__}")


def encode(metadata: object) -> str:
    try:
        return json.dumps(metadata, default=_as_builtin, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"metadata is stored as JSON: {error}") from None


def decode(stored: bytes) -> Any:
    """What a C++ writer stored may be no JSON, and then comes as bytes."""
    try:
        return json.loads(stored or b"{}")
    except ValueError:
        return stored


def decoded_in(info: dict[str, Any]) -> dict[str, Any]:
    """As users see it."""
    shown = {name: value for name, value in info.items() if name not in ("origin", "checkpoint")}
    return shown | {"metadata": decode(info["metadata"])}
