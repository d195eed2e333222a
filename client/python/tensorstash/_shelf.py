"""One version of a cache in the daemon. Whatever goes wrong there, the cache is left to compute its elements."""

import contextlib
import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorstash import _core, _keys
from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._errors import Error, NotFound, ResourceExhausted, Unavailable

T = TypeVar("T")

_ATTEMPTS = 2
_FOR_EVER_MS = 2**60


class Place(NamedTuple):
    """What a writer of the cache is opened with."""

    connection: Connection
    name: str
    key: _keys.Key
    length: int | None
    codec: str
    filters: bool

    def open_writer(self, version: str = "", mode: str = "create") -> _core.Writer:
        """Joins `version`, or with "replace" starts afresh in its place. "resume" goes on with an iterable's."""
        origin = self.key.origin if mode == "replace" or not version else ""
        settings = mode, self.codec, self.filters, None, self.length
        return _core.Writer(self.connection, self.name, *settings, self.key.text, version, origin=origin)


class Shelf:
    """Holds to the version that was checked when the cache was opened, so a later fill under its key is left alone."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.version = ""
        """Empty if there is nothing to read."""
        self.is_sealed = False
        self.stores = True
        self._prefix: int | None = None
        """How many elements there are, of an iterable that did not fit."""
        self._id = secrets.token_hex(8)
        self._dataset: Dataset | None = None
        self._idle_writers: dict[int, list[_core.Writer]] = {}

    def adopt(self, writer: _core.Writer, *, sealed: bool) -> None:
        """Keeping the writer spares the daemon reopening the fill for each epoch's workers."""
        self.version, self.is_sealed, self._dataset = writer._opened()["version"], sealed, None
        self._idle_writers = {} if sealed else {os.getpid(): [writer]}
        self.dataset()

    def dataset(self) -> Dataset | None:
        """Its length is the cache's, but only elements that are known to be stored may be read."""
        if self._dataset is None and self.version:
            try:
                self._dataset = Dataset(self.place.connection, self.version, by_version=True)
            except Error as error:
                self.lose(error)
        return self._dataset

    def stored(self, indices: Sequence[int]) -> list[bool]:
        """Also finds out whether it has been sealed."""
        if self.version and self._prefix is not None:
            return [index < self._prefix for index in indices]
        if self.version and not self.is_sealed:
            try:
                info, _, stored = self.place.connection.version_progress(self.version, indices)
            except Error as error:
                self.lose(error)
            else:
                if not info["sealed"]:
                    return stored
                self.mark_sealed()
        return [self.is_sealed] * len(indices)

    def mark_sealed(self) -> None:
        if self.is_sealed:
            return
        lease, self._dataset, self._idle_writers = self._dataset, None, {}
        self.dataset()
        del lease
        self.is_sealed = bool(self.version)

    @contextlib.contextmanager
    def filler(self) -> Iterator["Filler"]:
        """Each thread has a writer to itself, since claims belong to a writer. They end with the block."""
        idle = self._idle_writers.setdefault(os.getpid(), [])
        try:
            filler = Filler(self, idle.pop())
        except IndexError:
            filler = Filler(self, None)
        try:
            yield filler
        except BaseException:
            filler.release()
            raise
        finally:
            if filler.writer is not None:
                idle.append(filler.writer)

    def let_go(self) -> None:
        """Closes the version, so that its successor can have its room."""
        self._dataset, self._idle_writers = None, {}

    def keep_prefix(self, cause: Error) -> None:
        """Goes on reading what an iterable's writer stored before it was refused."""
        lease = self._dataset
        self.let_go()
        self._prefix = len(self.dataset() or ())
        del lease
        self.stop_storing(cause)

    def discard(self) -> bool:
        """Has the next opening fill the cache afresh, if that can be. Those who have it open carry on."""
        with contextlib.suppress(Error), _keys.turn(self.place.connection, self.version, "end", _FOR_EVER_MS) as first:
            if first:
                self.place.open_writer(self.version, "replace").abandon()
            return True
        return False

    def lose(self, cause: Error) -> None:
        self.version, self.is_sealed, self._dataset = "", False, None
        self.stop_storing(cause)

    def stop_storing(self, cause: Error) -> None:
        """Warns once among all the processes that share this handle."""
        if not self.stores:
            return
        self.stores = False
        if not isinstance(cause, Unavailable):
            with contextlib.suppress(Error), _keys.turn(self.place.connection, self._id, "warn", _FOR_EVER_MS) as first:
                if not first:
                    return
        remedy = "; free some space" if isinstance(cause, ResourceExhausted) and "no room" not in str(cause) else ""
        message = f"cache {self.place.name!r} computes what it lacks without storing it: {cause}{remedy}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dataset": None, "_idle_writers": {}}


class Filler:
    """A writer that is opened when it is needed, and again after the daemon restarts. It raises no `Error`."""

    def __init__(self, shelf: Shelf, writer: _core.Writer | None) -> None:
        self._shelf = shelf
        self.writer = writer
        self._completes = False

    def claim(self, indices: list[int]) -> tuple[list[int], list[int]]:
        """Those to compute, and those that others are computing. The rest are stored."""
        answer = self._try(lambda writer: writer._claim(indices, 0))
        if answer is None:
            return [i for i, stored in zip(indices, self._shelf.stored(indices), strict=True) if not stored], []
        mine, awaited, _, sealed, self._completes = answer
        if sealed:
            self._shelf.mark_sealed()
        return mine, awaited

    def put(self, index: int, copy: _core.Copy) -> None:
        self._try(lambda writer: writer._put_copy(index, copy))

    def push(self) -> None:
        """Hands over what was put: others may be waiting for it, and a worker exits without closing anything."""
        if self._completes:
            self.claim([])
        else:
            self._try(_core.Writer._push)

    def release(self) -> None:
        try:
            if self.writer is not None:
                self.writer._claim([], 0)
        except Error:
            self.writer = None

    def _try(self, action: Callable[[_core.Writer], T]) -> T | None:
        shelf = self._shelf
        for attempt in range(1, _ATTEMPTS + 1):
            if not shelf.stores:
                self.writer = None
                break
            try:
                if self.writer is None:
                    self.writer = shelf.place.open_writer(shelf.version)
                return action(self.writer)
            except NotFound as error:
                self.writer = None
                shelf.lose(error)
            except Error as error:
                self.writer = None
                if attempt == _ATTEMPTS or not isinstance(error, Unavailable):
                    shelf.stop_storing(error)
        return None
