"""Seeding the global random generators for a mapped function, without the rest of the program noticing."""

import contextlib
import os
import random
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

# The generators belong to the whole process, so threads take turns.
_turn = threading.RLock()


def _reset_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_reset_turn)


def derive(seed: int, first: int = 0, second: int = 0) -> int:
    """Another 64-bit seed, unrelated to this one."""
    return xxhash.xxh3_64_intdigest(struct.pack("<QQQ", seed, first, second))


def worker_seed() -> int:
    """What torch's DataLoader gave this worker process, which is new whenever it starts one; elsewhere 0."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return worker.seed % 2**64 if worker else 0


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Puts the generators of Python, NumPy and torch's CPU back as they were."""
    torch = sys.modules.get("torch")
    with _turn:
        python_state = random.getstate()
        numpy_state: Any = np.random.get_state(legacy=False)
        torch_state = torch and torch.default_generator.get_state()
        try:
            yield
        finally:
            random.setstate(python_state)
            if "key" in numpy_state["state"]:
                # NumPy reads it item by item, which is much quicker from a list.
                numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
            np.random.set_state(numpy_state)
            if torch:
                torch.default_generator.set_state(torch_state)


def call_each(function: Callable[[Any], Any], elements: Iterable[Any], seeds: Iterable[int]) -> list[Any]:
    results = []
    torch = sys.modules.get("torch")
    with kept():
        for element, seed in zip(elements, seeds, strict=True):
            # All three are Mersenne Twisters, which must not be given the same start.
            random.seed(seed)
            np.random.seed(seed >> 32)
            if torch:
                torch.default_generator.manual_seed(seed % 2**32)
            results.append(function(element))
    return results
