"""The types of Pillow and torchvision that need no registering."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

_PIL_IMAGE = "PIL.Image:Image"
_TV_TENSORS = "torchvision.tv_tensors"
_TV_KINDS = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")

STACKED = tuple(f"{_TV_TENSORS}:{kind}" for kind in ("Image", "Video", "Mask"))
"""The types that may have a batch's axis in front. Boxes and points belong to one canvas each, and stay in lists."""


def _plain(value: object) -> object:
    """An entry of an image's `info` as builtins; None for an object of a file format's own."""
    if type(value) in (bool, int, bytes):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if type(key) in (str, int)}
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return None


def _encode_image(image: Any) -> object:
    stored = {"pixels": np.asarray(image), "mode": image.mode, "info": _plain(image.info)}
    if image.palette is not None:
        stored["palette"] = (image.palette.mode, bytes(image.getpalette(image.palette.mode)))
    return stored


def _decode_image(stored: Any) -> object:
    from PIL import Image, ImageMode

    mode = stored["mode"]
    pixels = stored["pixels"].astype(ImageMode.getmode(mode).typestr, copy=False)
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels, "raw", "1;8" if mode == "1" else mode)
    if "palette" in stored:
        palette_mode, colours = stored["palette"]
        image.putpalette(colours, palette_mode)
    image.info = stored["info"]
    return image


def _encode_tv_tensor(tensor: Any) -> object:
    import torch

    if not vars(tensor):
        return tensor.as_subclass(torch.Tensor)
    stored = {"data": tensor.as_subclass(torch.Tensor), **vars(tensor)}
    if "format" in stored:
        stored["format"] = stored["format"].name
    if "canvas_size" in stored:
        stored["canvas_size"] = tuple(stored["canvas_size"])  # It may be a torch.Size.
    return stored


def unstack(stack: Any) -> list[object]:
    """The rows of one of the `STACKED` types, which indexing would make plain tensors."""
    return [row.as_subclass(type(stack)) for row in stack]


def _tv_tensor_decoder(kind: str) -> Callable[[Any], object]:
    def decode(stored: Any) -> object:
        from torchvision import tv_tensors

        if not isinstance(stored, dict):
            return stored.as_subclass(getattr(tv_tensors, kind))
        tensor = stored.pop("data").as_subclass(getattr(tv_tensors, kind))
        if "format" in stored:
            stored["format"] = tv_tensors.BoundingBoxFormat[stored["format"]]
        vars(tensor).update(stored)
        return tensor

    return decode


DECODERS = {_PIL_IMAGE: _decode_image} | {f"{_TV_TENSORS}:{kind}": _tv_tensor_decoder(kind) for kind in _TV_KINDS}


def encoder_for(cls: type) -> tuple[str, Callable[[Any], object]] | None:
    """The stored name and the encoder of one of these libraries' own classes. Imports neither."""
    if cls.__module__.startswith("PIL.") and any(f"{c.__module__}:{c.__name__}" == _PIL_IMAGE for c in cls.__mro__):
        return _PIL_IMAGE, _encode_image
    if cls.__module__.startswith(_TV_TENSORS) and cls.__name__ in _TV_KINDS:
        return f"{_TV_TENSORS}:{cls.__name__}", _encode_tv_tensor
    return None
