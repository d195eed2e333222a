"""Computing a few elements again, to catch random sources and what a cache's key cannot see."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tensorstash import _core, _randomness
from tensorstash._dataset import Dataset
from tensorstash._errors import DataLoss, InvalidArgument
from tensorstash._sources import Indexed, Stream

COMPUTATIONS_MAX = 16
STORED_CHECKED = 5
"""A mismatch doubles this, and the rest must still do for a check of the fresh fill."""

Digests = dict[str, object]


class Guards:
    """The checks of one opening, which share one allowance of computations."""

    def __init__(self, name: str, source: Indexed | Stream) -> None:
        self._name = name
        self._source = source
        self._left = COMPUTATIONS_MAX

    def find_stale(self, dataset: Dataset, indices: Sequence[int]) -> str | None:
        """Says where the source now differs from what is stored, if it does. A stream's indices start at 0."""
        with _undisturbed(self._source.given):
            answers = self._answers(indices)
            for index, answer in zip(indices, answers, strict=True):
                try:
                    field = _differing_field(_core.Copy(dataset[index]).digests(), answer)
                except DataLoss:
                    continue
                if field is not None:
                    self._refuse_changes(indices, answers)
                    return f"{field} of element {index}"
        return None

    def check_repeatable(self) -> None:
        """Raises InvalidArgument if the source gives two answers for one index."""
        count, length = self._left // 2, self._source.length
        indices: Sequence[int] = range(count)
        if length is not None:
            indices = sorted({part * (length - 1) // (count - 1) for part in range(count)}) if length else []
        with _undisturbed(self._source.given):
            self._refuse_changes(indices, self._answers(indices))

    def _refuse_changes(self, indices: Sequence[int], answers: list[Digests | None]) -> None:
        for index, first, second in zip(indices, answers, self._answers(indices), strict=True):
            if (field := _differing_field(first, second)) is not None:
                raise InvalidArgument(
                    f"the source of cache {self._name!r} is random: {field} of element {index} differed between two "
                    "reads, and a cache would freeze one of them. Move the random steps after it, as in "
                    "cache(...).map(augment), or pass deterministic=False to accept that"
                )

    def _answers(self, indices: Sequence[int]) -> list[Digests | None]:
        """None where a stream has ended."""
        self._left -= len(indices)
        if isinstance(self._source, Indexed):
            return [_as_stored(self._source.compute(index)) for index in indices]
        found = [_as_stored(_core.Copy(element)) for element in itertools.islice(self._source.start(), len(indices))]
        return [*found, *[None] * (len(indices) - len(found))]


def holds(dataset: Dataset | None, index: int, element: object) -> bool:
    with contextlib.suppress(DataLoss):
        return dataset is not None and _core.Copy(dataset[index]).digests() == _as_stored(_core.Copy(element))
    return False


def _as_stored(copy: _core.Copy) -> Digests:
    """A registered type may not decode to what was encoded."""
    return _core.Copy(copy.take()).digests()


def _differing_field(first: Digests | None, second: Digests | None) -> str | None:
    if first == second:
        return None
    if first is None or second is None:
        return "the presence"
    path = next(path for path in first | second if first.get(path) != second.get(path))
    return f"field {path!r}" if path else "the value"


@contextlib.contextmanager
def _undisturbed(source: object) -> Iterator[None]:
    """Puts back the random generators, and the attributes of a dataset that opened something on first use: it means
    each worker to open its own, and forked ones would share one file position."""
    states = [(vars(dataset), dict(vars(dataset))) for dataset in _datasets_in(source, set())]
    torch = sys.modules.get("torch")
    gpu_states = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else None
    try:
        with _randomness.kept():
            yield
    finally:
        if torch and gpu_states:
            torch.cuda.set_rng_state_all(gpu_states)
        for now, before in states:
            if any(value is not None and before.get(name) is None for name, value in now.items()):
                now.clear()
                now.update(before)


def _datasets_in(source: Any, seen: set[int]) -> Iterator[object]:
    """The source and the datasets that it wraps, by the attribute names that torch's wrappers use."""
    if id(source) in seen or not isinstance(attributes := getattr(source, "__dict__", None), dict):
        return
    seen.add(id(source))
    yield source
    several = attributes.get("datasets")
    for wrapped in [attributes.get("dataset"), *(several if isinstance(several, list | tuple) else ())]:
        yield from _datasets_in(wrapped, seen)
