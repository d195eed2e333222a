"""Views as tf.data pipelines."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorstash import _dtypes
from tensorstash._errors import InvalidArgument
from tensorstash._types import children_of

if TYPE_CHECKING:
    from tensorstash._view import View


def _rebuild(value: Any, path: str, is_batch: bool, make_leaf: Callable[[Any, str], Any]) -> Any:
    """With tuples for lists of fields, and `()` for None, as tf.data has no other way to hold them."""
    children = children_of(value)
    if type(value) is list and not all(isinstance(item, str | bytes | int | float | np.generic) for item in value):
        if is_batch:
            raise InvalidArgument(f"field {path!r} cannot be stacked; name it in pad=, or leave it out with fields=")
        children = enumerate(value)
    if children is None:
        return () if value is None else make_leaf(_as_array(value, path), path)
    items = {
        key: _rebuild(child, f"{path}/{key}" if path else str(key), is_batch, make_leaf) for key, child in children
    }
    if isinstance(value, dict):
        return items
    return value._make(items.values()) if hasattr(value, "_make") else tuple(items.values())


def _as_array(value: Any, path: str) -> np.ndarray[Any, Any]:
    if hasattr(value, "untyped_storage"):  # A torch tensor, perhaps of a dtype that `numpy()` refuses.
        import torch

        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        value = raw.view(_dtypes.numpy_dtype(str(value.dtype).removeprefix("torch."))).reshape(value.shape)
    # NumPy's own string types would drop trailing NULs.
    first = value[0] if type(value) is list and value else value
    array = np.asarray(value, object if isinstance(first, str | bytes) else None)
    if array.dtype.kind in "UST":
        return array.astype(object)
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        raise TypeError(f"field {path!r} holds a {type(value).__name__}, for which TensorFlow has no tensor")
    return array


def to_tf(view: "View", batch_size: int | None, options: dict[str, Any]) -> Any:
    import tensorflow as tf

    if batch_size is None and options:
        raise TypeError(f"to_tf takes {', '.join(options)} only with a batch_size")
    if len(view) == 0:
        raise InvalidArgument("an empty dataset has no element to take TensorFlow's signature from")
    is_batch = batch_size is not None
    native = view._native()
    shapes = {} if native is None else native.shapes()

    def describe(array: np.ndarray[Any, Any], path: str) -> Any:
        shape = array.shape[is_batch:]
        known = shapes[path] if len(shapes.get(path, ())) == len(shape) > 0 else [None] * len(shape)
        sizes = [None] * is_batch + [size if size == usual else None for size, usual in zip(shape, known, strict=True)]
        return tf.TensorSpec(sizes, tf.string if array.dtype == object else tf.as_dtype(array.dtype))

    epochs = itertools.count()

    def one_epoch() -> Iterator[Any]:
        source: Iterator[Any]
        if batch_size is None:
            source = view._iterate(next(epochs))
        else:
            loader = view.loader(batch_size, **options)
            loader.set_epoch(next(epochs))
            source = iter(loader)
        return (_rebuild(value, "", is_batch, lambda array, _: array) for value in source)

    if batch_size is None:
        example, length = view[0], len(view)
    else:
        example = view.batch([0], **{name: options[name] for name in options.keys() & {"fields", "ragged", "pad"}})
        length = len(view.loader(batch_size, **options))
    pipeline = tf.data.Dataset.from_generator(one_epoch, output_signature=_rebuild(example, "", is_batch, describe))
    return pipeline.apply(tf.data.experimental.assert_cardinality(length))
