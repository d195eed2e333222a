"""Nine kinds of dataset element that people cache, generated from public data.

Pictures (MATE's nature backgrounds, Zalando's Fashion-MNIST), text (the Python documentation) and speech (Asterisk's
English prompts) are real. `features_bf16` passes real pictures through random weights, and `clicks` follows Zipf laws.

The kinds in `SOURCE_SIZES` repeat once their source is used up.
"""

import functools
import gzip
import io
import itertools
import re
import wave
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
Element = dict[str, Array | bytes | str]
Kind = Callable[[Generator], Iterator[Element]]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
VOCABULARY_SIZE = 50_257
CLICK_TABLE_HEIGHT = 10_000_000
CLIP_SAMPLES_MAX = 160_000


def source_files(package: str, folder: str, pattern: str) -> list[Path]:
    """The files of a Debian data package, in a fixed order."""
    paths = sorted(Path(folder).glob(pattern))
    if not paths:
        raise FileNotFoundError(f"{folder} has no {pattern}: run `apt-get install {package}`")
    return paths


@functools.cache
def _pictures() -> list[Image.Image]:
    pictures = []
    for path in source_files("mate-backgrounds", "/usr/share/backgrounds/mate/nature", "*.jpg"):
        with Image.open(path) as file:
            picture = file.convert("RGB")
        picture.thumbnail((1024, 1024))
        pictures.append(picture)
    return pictures


@functools.cache
def _garments() -> tuple[Array, Array]:
    images, labels = (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)
        for path in source_files("dataset-fashion-mnist", "/usr/share/datasets/fashion-mnist", "train-*-ubyte.gz")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:].astype(np.int64)  # past the IDX headers


def documents() -> list[str]:
    paths = source_files("python3.11-doc", "/usr/share/doc/python3.11/html/_sources", "**/*.txt")
    return [path.read_text(encoding="utf-8") for path in paths]


@functools.cache
def corpus() -> Array:
    """The documents as one run of word ids, commonest word first; 0 stands for a rare word."""
    words = re.findall(r"\w+|[^\w\s]+", "\n".join(documents()))
    ids = {word: i for i, (word, _) in enumerate(Counter(words).most_common(VOCABULARY_SIZE - 1), start=1)}
    return np.fromiter((ids.get(word, 0) for word in words), np.int64, len(words))


def _recordings() -> list[Path]:
    return source_files("asterisk-core-sounds-en-wav", "/usr/share/asterisk/sounds/en_US_f_Allison", "*.wav")


def _shuffled_forever(rng: Generator, count: int) -> Iterator[int]:
    return itertools.cycle(rng.permutation(count).tolist())


def crops(rng: Generator, side: int = 224) -> Iterator[tuple[Array, Array]]:
    """Random square crops as (height, width, 3) bytes, each with the number of its picture."""
    pictures = _pictures()
    while True:
        number = int(rng.integers(len(pictures)))
        width, height = pictures[number].size
        extent = int(rng.uniform(0.4, 1.0) * min(width, height))
        left, top = int(rng.integers(width - extent + 1)), int(rng.integers(height - extent + 1))
        box = (left, top, left + extent, top + extent)
        yield np.array(pictures[number].resize((side, side), Image.Resampling.BILINEAR, box)), np.array(number)


def normalise(pixels: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    """Channels-last bytes to channels-last float32, with the arithmetic of torchvision."""
    scaled: Array = pixels.astype(np.float32) / np.float32(255)
    scaled -= np.array(mean, np.float32)
    scaled /= np.array(std, np.float32)
    return scaled


def speech(rng: Generator) -> Iterator[tuple[Array, str]]:
    """Clips of 8 kHz speech as int16 samples, each with its name."""
    paths = _recordings()
    for i in _shuffled_forever(rng, len(paths)):
        with wave.open(str(paths[i])) as recording:
            frames = recording.readframes(CLIP_SAMPLES_MAX)
        yield np.frombuffer(frames, "<i2"), paths[i].stem


def unit_range(samples: Array) -> Array:
    """Int16 samples as float32 in [-1, 1), as audio libraries load them."""
    return samples.astype(np.float32) * np.float32(2**-15)


def photos_f32(rng: Generator) -> Iterator[Element]:
    for pixels, label in crops(rng):
        yield {"image": normalise(pixels, IMAGENET_MEAN, IMAGENET_STD).transpose(2, 0, 1).copy(), "label": label}


def photos_u8(rng: Generator) -> Iterator[Element]:
    return ({"image": pixels, "label": label} for pixels, label in crops(rng))


def jpeg_bytes(rng: Generator) -> Iterator[Element]:
    for pixels, label in crops(rng):
        with io.BytesIO() as file:
            Image.fromarray(pixels).save(file, format="JPEG", quality=95)
            yield {"jpeg": file.getvalue(), "label": label}


def features_bf16(rng: Generator) -> Iterator[Element]:
    """A vision transformer's activations in miniature: 16x16 patches, a residual MLP and a layer norm."""
    up, down = rng.standard_normal((2, 768, 768), np.float32) / 28
    for pixels, label in crops(rng):
        patches = pixels.reshape(14, 16, 14, 16, 3).transpose(0, 2, 1, 3, 4).reshape(196, 768)
        hidden = patches.astype(np.float32) / 128 - 1
        hidden += (hidden @ up).clip(min=0) @ down
        hidden -= hidden.mean(axis=1, keepdims=True)
        hidden /= hidden.std(axis=1, keepdims=True) + 1e-5
        yield {"features": hidden.astype(ml_dtypes.bfloat16), "label": label}


def small_images(rng: Generator) -> Iterator[Element]:
    images, labels = _garments()
    return ({"image": np.array(images[i]), "label": np.array(labels[i])} for i in _shuffled_forever(rng, len(images)))


def tokens(rng: Generator) -> Iterator[Element]:
    """Windows of text in a context of 2,048; a third of them end in padding."""
    text, context = corpus(), 2048
    while True:
        length = min(int(rng.integers(context // 2, 2 * context)), context)
        start = int(rng.integers(len(text) - length))
        yield {
            "input_ids": np.pad(text[start : start + length], (0, context - length)),
            "attention_mask": (np.arange(context) < length).astype(np.int64),
        }


def waveforms(rng: Generator) -> Iterator[Element]:
    return ({"audio": unit_range(samples), "name": name} for samples, name in speech(rng))


def spectrograms(rng: Generator) -> Iterator[Element]:
    window, hop, bins = 160, 40, 80
    for samples, name in speech(rng):
        centred = np.pad(unit_range(samples), window // 2)
        starts = np.arange(0, len(centred) - window + 1, hop)
        spectrum = np.fft.rfft(centred[starts[:, None] + np.arange(window)] * np.hanning(window))[:, :bins]
        yield {"log_power": np.log(np.abs(spectrum) ** 2 + 1e-10).astype(np.float32), "name": name}


def clicks(rng: Generator) -> Iterator[Element]:
    """A recommender's sample: 13 counts, and 26 bags of ids laid out for an EmbeddingBag."""
    while True:
        offsets = np.zeros(27, np.int64)
        np.cumsum(rng.poisson(3, size=26), out=offsets[1:])
        counts = rng.zipf(1.6, size=13) % 10_000
        yield {
            "dense": np.log1p(counts).astype(np.float32),
            "indices": rng.zipf(1.15, size=offsets[-1]) % CLICK_TABLE_HEIGHT,
            "offsets": offsets,
            "label": np.array(rng.random() < 0.25),
        }


KINDS: dict[str, Kind] = {
    "photos_f32": photos_f32,
    "photos_u8": photos_u8,
    "jpeg_bytes": jpeg_bytes,
    "features_bf16": features_bf16,
    "small_images": small_images,
    "tokens": tokens,
    "waveforms": waveforms,
    "spectrograms": spectrograms,
    "clicks": clicks,
}

# How many elements a kind yields before it has spent its source.
SOURCE_SIZES: dict[str, Callable[[], int]] = {
    "small_images": lambda: len(_garments()[0]),
    "tokens": lambda: len(corpus()) // 2048,
    "waveforms": lambda: len(_recordings()),
    "spectrograms": lambda: len(_recordings()),
}


def take(kind: str, count: int, seed: int = 0) -> list[Element]:
    """The first `count` elements of a kind. The same seed gives the same elements."""
    return list(itertools.islice(KINDS[kind](np.random.default_rng(seed)), count))


def raw_bytes(element: Element) -> int:
    """The payload of an element, without names, dtypes or shapes."""
    payloads = (value.encode() if isinstance(value, str) else value for value in element.values())
    return sum(len(payload) if isinstance(payload, bytes) else payload.nbytes for payload in payloads)
