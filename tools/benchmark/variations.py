"""Kinds that nothing was tuned to: other layouts, constants and dtypes, noise, and data that changes character."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from . import workloads
from .workloads import Array, Element, Kind, crops, normalise

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
EMBEDDED_TOKENS = 64


def _relief(pixels: Array, radius: int) -> Array:
    """A picture's blurred brightness, whose contours follow the outlines of real objects."""
    return np.array(Image.fromarray(pixels).convert("L").filter(ImageFilter.GaussianBlur(radius)))


def channels_last_f32(rng: Generator) -> Iterator[Element]:
    return ({"pixels": normalise(pixels, CLIP_MEAN, CLIP_STD), "class": label} for pixels, label in crops(rng, 171))


def photos_f16(rng: Generator) -> Iterator[Element]:
    for pixels, _ in crops(rng, 256):
        yield {"x": normalise(pixels, [0.5] * 3, [0.5] * 3).transpose(2, 0, 1).astype(np.float16, order="C")}


def masks(rng: Generator) -> Iterator[Element]:
    """Segmentation maps: six bands of brightness, each given one of 150 classes."""
    for pixels, _ in crops(rng, 320):
        yield {"mask": rng.integers(150, size=6, dtype=np.uint8)[_relief(pixels, 6) // 43]}


def depth_maps(rng: Generator) -> Iterator[Element]:
    """A simulated depth camera: a sloping floor with relief, noise and holes, in whole millimetres."""
    side = 240
    for pixels, _ in crops(rng, side):
        floor = np.linspace(rng.uniform(2500, 6000), rng.uniform(500, 1200), side)[:, None]
        relief = _relief(pixels, 3)
        depth = (floor + 6.0 * relief) * rng.normal(1, 0.001, (side, side))
        yield {"depth": np.where(relief < 20, 0, depth).astype(np.uint16)}


def tokens_i32(rng: Generator) -> Iterator[Element]:
    """Text of any length, with ids scattered over a large vocabulary and not ranked by frequency."""
    text = rng.permutation(128_000).astype(np.int32)[workloads.corpus()]
    while True:
        ends = np.cumsum(rng.integers(256, 1792, size=len(text) // 256))
        for ids in np.split(text, ends[ends < len(text)])[:-1]:
            yield {"ids": ids.copy()}


def stereo_audio(rng: Generator) -> Iterator[Element]:
    """Speech as interleaved int16: the second microphone hears it later, quieter and with its own hiss."""
    for near, _ in workloads.speech(rng):
        far = rng.uniform(0.5, 0.9) * np.roll(near, rng.integers(1, 8)) + rng.normal(0, 2, len(near))
        yield {"pcm": np.stack([near, far.round().astype(np.int16)], axis=1)}


def embeddings(rng: Generator) -> Iterator[Element]:
    """A pretrained sentence encoder's last hidden state on passages that do not overlap."""
    import huggingface_hub
    import onnxruntime
    import tokenizers

    model = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx"))
    tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(EMBEDDING_MODEL, "tokenizer.json"))
    encode = tokenizer.compile().encode
    words = " ".join(workloads.documents()).split()
    for start in itertools.cycle(rng.permutation(len(words) // EMBEDDED_TOKENS) * EMBEDDED_TOKENS):
        ids = np.array([encode(" ".join(words[start : start + EMBEDDED_TOKENS])).ids[:EMBEDDED_TOKENS]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        yield {"hidden": model.run(None, inputs)[0][0]}


def noise(rng: Generator) -> Iterator[Element]:
    while True:
        yield {"bits": rng.integers(2**32, size=4096, dtype=np.uint32).view(np.float32)}


def _before_change(rng: Generator) -> Iterator[Element]:
    return ({"x": normalise(pixels, CLIP_MEAN, CLIP_STD).transpose(2, 0, 1).copy()} for pixels, _ in crops(rng, 128))


def _after_change(rng: Generator) -> Iterator[Element]:
    """The same field once it holds rectified activations: no table of values fits, and half of them are zero."""
    while True:
        yield {"x": rng.standard_normal((3, 128, 128), np.float32).clip(min=0)}


KINDS: dict[str, Kind] = {
    "channels_last_f32": channels_last_f32,
    "photos_f16": photos_f16,
    "masks": masks,
    "depth_maps": depth_maps,
    "tokens_i32": tokens_i32,
    "stereo_audio": stereo_audio,
    "embeddings": embeddings,
    "noise": noise,
    "changing": _before_change,
}

# What takes a kind's place from the middle of the dataset on.
SECOND_HALVES: dict[str, Kind] = {"changing": _after_change}

SOURCE_SIZES: dict[str, Callable[[], int]] = {
    "tokens_i32": lambda: len(workloads.corpus()) // 1100,  # passages average 1,024 tokens; this stops short of the end
    "stereo_audio": workloads.SOURCE_SIZES["waveforms"],
}
