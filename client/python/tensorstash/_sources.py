"""What a cache computes its elements from. Elements leave here as copies, since a source may reuse its memory."""

import contextlib
import inspect
import itertools
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from tensorstash import _core
from tensorstash._errors import DataLoss, Error, InvalidArgument


class Indexed:
    """A map-style dataset, or a function of an index."""

    def __init__(self, given: Any, length: int) -> None:
        self.given = given
        self.length = length
        self._is_function = not _has(given, "__getitem__")

    def compute(self, index: int) -> _core.Copy:
        return _core.Copy(self.given(index) if self._is_function else self.given[index])


class Stream:
    """An iterable, or a function that returns one."""

    length = None

    def __init__(self, given: Any) -> None:
        self.given = given
        self._cursors: dict[tuple[int, int], tuple[int, Iterator[object]]] = {}

    @property
    def repeats(self) -> bool:
        """Whether it can be gone through more than once."""
        return self.given is not None and not isinstance(self.given, Iterator)

    def start(self) -> Iterator[object]:
        elements: Any = self.given if isinstance(self.given, Iterable) else self.given()
        iterator: Iterator[object] = iter(
            elements.as_numpy_iterator() if _has(elements, "as_numpy_iterator") else elements
        )
        return iterator

    def compute(self, index: int) -> _core.Copy:
        """Goes on from the last call where it can, and otherwise starts again."""
        if not self.repeats:
            raise DataLoss(f"element {index} cannot be read, and its source cannot be gone through again here")
        reader = os.getpid(), threading.get_ident()
        position, elements = self._cursors.pop(reader, (index + 1, iter(())))
        if position > index:
            position, elements = 0, self.start()
        for element in itertools.islice(elements, index - position, None):
            self._cursors[reader] = index + 1, elements
            return _core.Copy(element)
        raise DataLoss(f"element {index} cannot be read, and its source now ends before it")

    def __reduce__(self) -> tuple[object, ...]:
        """Workers need the source only to make up for damage, so one that cannot be pickled stays behind."""
        with contextlib.suppress(Exception):
            return _unpickle_stream, (pickle.dumps(self.given if self.repeats else None),)
        return Stream, (None,)


def _unpickle_stream(given: bytes) -> Stream:
    with contextlib.suppress(Error):  # It may hold a dataset that needs a token.
        return Stream(pickle.loads(given))
    return Stream(None)


def _has(thing: object, method: str) -> bool:
    return hasattr(type(thing), method)


def of(given: Any, length: int | None) -> Indexed | Stream:
    torch_data = sys.modules.get("torch.utils.data")
    streams = inspect.isgeneratorfunction(given) or (torch_data and isinstance(given, torch_data.IterableDataset))
    if isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"the source must be a dataset, a function or an iterable, not the name {given!r}")
    if length is not None:
        if streams or not (_has(given, "__getitem__") or callable(given)):
            raise InvalidArgument("length= is for a function of an index; an iterable has the length that it yields")
        return Indexed(given, _core.count(length, "length"))
    if not streams and _has(given, "__getitem__") and _has(given, "__len__"):
        return Indexed(given, len(given))
    if not isinstance(given, Iterable):
        if not callable(given):
            raise TypeError(
                f"the source must be a dataset with a length, a function or an iterable, not {type(given).__name__}"
            )
        try:
            inspect.signature(given).bind()
        except TypeError:
            raise InvalidArgument(
                "a function of an index needs length=, and a generator function must take no arguments"
            ) from None
    return Stream(given)
