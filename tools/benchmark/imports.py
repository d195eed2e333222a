"""Time each import beside a Python loop over that format's own reader, and beside the writer's top speed."""

import argparse
import dataclasses
import functools
import itertools
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import samples, workloads

ROUNDS = 3
BATCH_SIZE = 256
# The most elements that are generated. More are repeats of these.
DISTINCT = 256
LOOP_RATIO_MIN = 2
WRITER_RATIO_MIN = 0.8


@dataclasses.dataclass(frozen=True)
class Case:
    format: str
    file: str
    """The name to export to, whose ending may ask for compression."""
    kind: str
    count: int
    read: Callable[[Path, Any], Iterable[Any]]
    """The format's own reader. It is given the path, and an element as the import stores it."""
    prepare: Callable[[Any], Any] = lambda element: element
    """Makes an element of the kind into one that the format can hold."""
    resave: Callable[[Path], None] | None = None
    """Changes the export into a form that only the format's own library writes. Its name is shown as the file's."""


def _read_examples(path: Path, _: Any) -> Iterator[Any]:
    """This reader is several times faster than TFRecordDataset for one record at a time."""
    import tensorflow as tf

    dtypes = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}
    for record in tf.compat.v1.io.tf_record_iterator(str(path), "GZIP" if path.suffix == ".gz" else ""):
        element = {}
        for key, feature in tf.train.Example.FromString(record).features.feature.items():
            kind = feature.WhichOneof("kind")
            element[key] = np.array(getattr(feature, kind).value, dtypes[kind])
        yield element


def _read_saved_dataset(path: Path, _: Any) -> Iterator[Any]:
    import tensorflow as tf

    yield from tf.data.Dataset.load(str(path)).as_numpy_iterator()


def _read_compressed_elements(path: Path, like: Any) -> Iterator[Any]:
    import tensorflow as tf
    from tensorflow.core.framework import tensor_pb2

    types, shapes = [tf.as_dtype(each.dtype) for each in like], [each.shape for each in like]
    wrapper = tensor_pb2.TensorProto(
        dtype="DT_VARIANT", variant_val=[{"type_name": "tensorflow.data.CompressedElement"}]
    )
    for file in sorted(path.iterdir()):
        wrapper.variant_val[0].metadata = file.read_bytes()
        variant = tf.io.parse_tensor(wrapper.SerializeToString(), tf.variant)
        components = tf.raw_ops.UncompressElement(compressed=variant, output_types=types, output_shapes=shapes)
        yield tuple(each.numpy() for each in components)


def _read_tensor_protos(path: Path, _: Any) -> Iterator[Any]:
    import tensorflow as tf
    from tensorflow.core.framework import tensor_pb2

    for file in sorted(path.iterdir()):
        yield tf.make_ndarray(tensor_pb2.TensorProto.FromString(file.read_bytes()))


def _read_npy(path: Path, _: Any) -> Iterator[Any]:
    yield from np.asarray(np.load(path, mmap_mode="r"))


def _rows(arrays: dict[str, Any]) -> Iterator[Any]:
    for values in zip(*arrays.values(), strict=True):
        yield dict(zip(arrays, values, strict=True))


def _read_npz(path: Path, _: Any) -> Iterator[Any]:
    return _rows(dict(np.load(path)))


def _read_safetensors(path: Path, _: Any) -> Iterator[Any]:
    import safetensors.numpy

    return _rows(safetensors.numpy.load_file(path))


def _read_shard(path: Path, _: Any) -> Iterator[Any]:
    import webdataset

    yield from webdataset.WebDataset(str(path), shardshuffle=False)


def _fortran(path: Path) -> None:
    np.save(path, np.asfortranarray(np.load(path)))


def _compressed(path: Path) -> None:
    np.savez_compressed(path, **np.load(path))


def _image(element: Any) -> Any:
    return element["image"]


CASES = [
    Case("tfrecord", "a.tfrecord", "jpeg_bytes", 4000, _read_examples),
    Case("tfrecord", "a.tfrecord", "clicks", 20_000, _read_examples),
    Case("tfrecord", "a.tfrecord.gz", "jpeg_bytes", 2000, _read_examples),
    Case("tf-dataset", "saved", "photos_u8", 500, _read_saved_dataset),
    Case("tf-dataset", "saved", "small_images", 8000, _read_saved_dataset),
    Case("compressed-element", "elements", "photos_u8", 500, _read_compressed_elements),
    Case("compressed-element", "elements", "small_images", 3000, _read_compressed_elements),
    Case("tensor-proto", "tensors", "photos_u8", 500, _read_tensor_protos, _image),
    Case("tensor-proto", "tensors", "small_images", 3000, _read_tensor_protos, _image),
    Case("npy", "a.npy", "photos_u8", 500, _read_npy, _image),
    Case("npy", "a.npy", "small_images", 60_000, _read_npy, _image),
    Case("npy", "a.npy", "photos_u8", 500, _read_npy, _image, _fortran),
    Case("npz", "a.npz", "photos_u8", 500, _read_npz),
    Case("npz", "a.npz", "small_images", 60_000, _read_npz),
    Case("npz", "a.npz", "photos_u8", 250, _read_npz, resave=_compressed),
    Case("npz", "a.npz", "small_images", 30_000, _read_npz, resave=_compressed),
    Case("safetensors", "a.safetensors", "photos_u8", 500, _read_safetensors),
    Case("safetensors", "a.safetensors", "small_images", 60_000, _read_safetensors),
    Case("webdataset", "a.tar", "jpeg_bytes", 2000, _read_shard),
    Case("webdataset", "a.tar.gz", "jpeg_bytes", 2000, _read_shard),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = ",".join(dict.fromkeys(case.format for case in CASES))
    parser.add_argument("--formats", default=formats, help="which formats, separated by commas")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")


@functools.cache
def _distinct(kind: str) -> list[Any]:
    return workloads.take(kind, DISTINCT)


def _write(stash: Any, name: str, elements: Iterable[Any], method: str = "append") -> None:
    with stash.writer(name) as writer:
        add = getattr(writer, method)
        for element in elements:
            add(element)


def _measure(stash: Any, case: Case, path: Path) -> tuple[float, ...]:
    """GB/s of the import, the loop and the writer, each the best of some rounds, up to the sealed dataset."""
    _write(stash, "source", map(case.prepare, itertools.islice(itertools.cycle(_distinct(case.kind)), case.count)))
    stash.dataset("source").export(path, case.format, progress=False)
    stash.delete("source")
    if case.resave:
        case.resave(path)
    dataset = stash.import_files("imported", path, progress=False)
    elements, raw_bytes = list(dataset), dataset.info()["raw_bytes"]
    batches = list(dataset.loader(BATCH_SIZE, shuffle=False))
    stash.delete("imported")

    ways: list[Callable[[], object]] = [
        lambda: stash.import_files("timed", path, progress=False),
        lambda: _write(stash, "timed", case.read(path, elements[0])),
        lambda: _write(stash, "timed", elements),
        lambda: _write(stash, "timed", batches, "append_batch"),
    ]
    speeds = [0.0] * len(ways)
    for _, (position, way) in itertools.product(range(ROUNDS), enumerate(ways)):
        started = time.perf_counter()
        way()
        speeds[position] = max(speeds[position], raw_bytes / (time.perf_counter() - started) / 1e9)
        if len(stash.dataset("timed")) != len(elements):
            raise RuntimeError(f"a way to store {case.format} lost elements")
        stash.delete("timed")
    return speeds[0], speeds[1], max(speeds[2:])


def run(arguments: argparse.Namespace) -> int:
    import tensorstash as ts

    # Its fastest reader is deprecated, and would say so in the middle of the table.
    logging.getLogger("tensorflow").disabled = True
    print("| Format | File | Data | Import (GB/s) | Loop | Writer | Over the loop | Of the writer | Target |")
    print("|---|---|---|--:|--:|--:|--:|--:|---|")
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder, ts.serve(Path(folder, "stash")) as stash:
        for case in CASES:
            if case.format not in arguments.formats.split(","):
                continue
            with tempfile.TemporaryDirectory(dir=folder) as files:
                ours, loop, writer = _measure(stash, case, Path(files, case.file))
            met = ours >= LOOP_RATIO_MIN * loop or ours >= WRITER_RATIO_MIN * writer
            form = case.resave.__name__[1:] if case.resave else "gzip" if case.file.endswith("gz") else "plain"
            print(
                f"| {case.format} | {form} | {case.kind} | {ours:.3f} "
                f"| {loop:.3f} | {writer:.3f} | {ours / loop:.1f}x | {ours / writer:.0%} "
                f"| {'met' if met else 'MISSED'} |",
                flush=True,
            )
    return 0
