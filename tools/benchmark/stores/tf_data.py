"""tf.data: `save` and `load`, and the compressed elements that its service passes around."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import compression_ops

from .. import harness
from ..samples import Batch, Field, Sample
from .base import Options, Store

SHUFFLE_BUFFER_BATCHES = 8


def _column(field: Field, values: list[Any]) -> Any:
    if field.python_type is not np.ndarray:
        return tf.constant(values)
    if field.ragged:
        return tf.RaggedTensor.from_row_lengths(np.concatenate(values), [len(value) for value in values])
    return tf.constant(np.stack(values))


def _to_numpy(field: Field, tensor: Any) -> Any:
    """`numpy()` copies, but TensorFlow has no other way to a writable array."""
    if field.python_type is not np.ndarray:
        texts = tensor.numpy().tolist()
        return [text.decode() for text in texts] if field.python_type is str else texts
    if field.ragged:
        joined = tensor.values.numpy()
        return [joined[a:b] for a, b in itertools.pairwise(tensor.row_splits.numpy().tolist())]
    return tensor.numpy()


class TfSave(Store):
    """`load` reads in order, so this shuffles only within a window: an easier job than the other stores have."""

    @classmethod
    def obstacle(cls, sample: Sample, figure: str) -> str | None:
        return "no random access" if figure == "get" else None

    def prepare_write(self) -> None:
        columns = {f.name: _column(f, [e[f.name] for e in self.sample.elements]) for f in self.sample.fields}
        self._source = tf.data.Dataset.from_tensor_slices(columns)
        if any(isinstance(column, tf.RaggedTensor) for column in columns.values()):
            self._source = self._source.map(lambda element: element)  # makes the rows plain tensors

    def write(self) -> None:
        self._source.save(str(self.folder))
        harness.sync(self.folder)

    def prepare_read(self) -> None:
        tf.constant(0)  # starts the runtime

    def open(self) -> None:
        window = SHUFFLE_BUFFER_BATCHES * self.sample.batch_size
        self._batches = self._batched(tf.data.Dataset.load(str(self.folder)).shuffle(window, seed=0))

    def epoch(self) -> Iterator[Batch]:
        for batch in self._batches:
            yield {field.name: _to_numpy(field, batch[field.name]) for field in self.sample.fields}

    def _batched(self, elements: Any) -> Any:
        ragged = any(field.ragged and field.python_type is np.ndarray for field in self.sample.fields)
        batch = elements.ragged_batch if ragged else elements.batch
        return batch(self.sample.batch_size).prefetch(tf.data.AUTOTUNE)


class TfCompressed(TfSave):
    """Snappy-compressed elements, saved to disk, and loaded into memory so that they can be shuffled fully."""

    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return {"threads": (harness.CORES, None)} if figure == "warm" else {}

    def prepare_write(self) -> None:
        super().prepare_write()
        self._source = self._source.map(compression_ops.compress, harness.CORES)

    def open(self) -> None:
        spec = {
            f.name: tf.TensorSpec([None if extent < 0 else extent for extent in f.shape], f.dtype)
            if f.python_type is np.ndarray
            else tf.TensorSpec([], tf.string)
            for f in self.sample.fields
        }
        compressed = tf.data.Dataset.load(str(self.folder)).cache()
        list(compressed.skip(len(self.sample)))  # fills the cache
        shuffled = compressed.shuffle(len(self.sample), seed=0)
        threads = self.setting.get("threads", harness.CORES)
        self._batches = self._batched(shuffled.map(lambda element: compression_ops.uncompress(element, spec), threads))
