"""Folders of JPEG files, and the ways of caching what is decoded from them."""

import contextlib
import functools
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litdata
import monai
import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset
from torchvision import datasets, transforms

import tensorstash as ts

from . import harness, workloads

BATCH_SIZE = 32
_CROP = [transforms.Resize(256), transforms.CenterCrop(224)]
_NORMALISE = transforms.Normalize(workloads.IMAGENET_MEAN, workloads.IMAGENET_STD)
TRANSFORMS = {"uint8": [*_CROP, transforms.PILToTensor()], "float32": [*_CROP, transforms.ToTensor(), _NORMALISE]}


def write_pictures(folder: Path, count: int, side: int, distinct: int) -> None:
    """An image folder of crops from photographs, in 100 classes."""

    def encode(pixels: workloads.Array) -> bytes:
        with io.BytesIO() as file:
            Image.fromarray(pixels).save(file, format="JPEG", quality=95)
            return file.getvalue()

    crops = itertools.islice(workloads.crops(np.random.default_rng(0), side), distinct)
    for i, jpeg in zip(range(count), itertools.cycle(encode(pixels) for pixels, _ in crops)):
        path = folder / f"class{i % 100:02}" / f"{i:06}.jpg"
        if i < 100:
            path.parent.mkdir(parents=True)
        path.write_bytes(jpeg)


def image_folder(folder: Path, kind: str, step: int = 1) -> Any:
    source = datasets.ImageFolder(folder, transforms.Compose(TRANSFORMS[kind]))
    return source if step == 1 else Subset(source, range(0, len(source), step))


def data_loader(dataset: Any, workers: int) -> Any:
    """The one set-up that every dataset is read through. LitData shuffles by itself."""
    shuffle = not isinstance(dataset, IterableDataset)
    return DataLoader(dataset, BATCH_SIZE, shuffle, num_workers=workers, persistent_workers=workers > 0)


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[ts.Stash]:
    with ts.serve(folder) as stash:
        try:
            yield stash
        finally:
            harness.stop(stash.status()["pid"])


def _contiguous(source: Any, index: int) -> tuple[Any, int]:
    """MONAI would keep PILToTensor's strides, and pay for them in every batch."""
    image, label = source[index]
    return image.contiguous(), label


class _Decode(monai.transforms.Transform):  # type: ignore[misc]
    """MONAI caches only what its own kind of transform gives."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __call__(self, index: int) -> tuple[Any, int]:
        return _contiguous(self._source, index)


def persistent_dataset(source: Any, folder: Path) -> Any:
    """With MONAI's quickest settings: short keys, no MetaTensor, and the unrestricted unpickler."""
    indices = range(len(source))
    return monai.data.PersistentDataset(indices, _Decode(source), folder, track_meta=False, weights_only=False)


def optimize(source: Any, folder: Path) -> None:
    """Writes LitData's chunks: raw tensors, uncompressed, in the size that it recommends."""
    for variable in ("DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER"):
        os.environ[variable] = str(
            folder.with_name(variable)
        )  # It empties these, by default /tmp/chunks and /tmp/data.
    with contextlib.redirect_stdout(io.StringIO()):
        litdata.optimize(
            functools.partial(_contiguous, source),
            list(range(len(source))),
            str(folder),
            chunk_bytes="64MB",
            num_workers=harness.CORES,
            start_method="fork",
            verbose=False,
        )


def streaming_dataset(folder: Path) -> Any:
    """For large tensors, decoding one at a time is twice as fast as LitData's default."""
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, batch_decode=0)
    dataset.set_batch_size(BATCH_SIZE)
    return dataset


def streaming_loader(folder: Path) -> Any:
    """LitData's own loader on threads, which spares it the hand-over between processes."""
    return litdata.StreamingDataLoader(
        streaming_dataset(folder),
        batch_size=BATCH_SIZE,
        num_workers=harness.CORES,
        persistent_workers=True,
        backend="thread",
    )
