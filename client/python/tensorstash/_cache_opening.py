"""Opening a cache: its key, its guards, and the one pass that fills it from an iterable."""

import collections
import contextlib
import secrets
from typing import Any

from tensorstash import _core, _hosts, _keys, _sources
from tensorstash._cache import Cache
from tensorstash._connection import Connection
from tensorstash._errors import Error, ResourceExhausted, Unavailable
from tensorstash._guards import STORED_CHECKED, Guards, holds
from tensorstash._shelf import Place, Shelf
from tensorstash._sources import Indexed, Stream

_RESTARTS_MAX = 3

_openings: collections.Counter[str] = collections.Counter()


def open_cache(
    connection: Connection,
    name: str,
    given: object,
    length: int | None,
    version: str | None,
    deterministic: bool,
    codec: str,
    filters: bool,
) -> Cache:
    previous = _keys.info_if_any(connection, name)
    source = _sources.of(given, length)
    key = _keys.of_things(connection, given) if version is None else _keys.of_version(version)
    place = Place(connection, name, key.with_part("length", source.length), source.length, codec, filters)
    checked = deterministic and (isinstance(source, Indexed) or source.repeats)
    opening = _Opening(Shelf(place), Guards(name, source) if checked else None, previous)
    found_length = opening.open_indexed(source) if isinstance(source, Indexed) else opening.open_stream(source)
    return Cache(opening.shelf, source, found_length)


class _Opening:
    def __init__(self, shelf: Shelf, guards: Guards | None, previous: dict[str, Any] | None) -> None:
        self.shelf = shelf
        self._place = shelf.place
        self._guards = guards
        self._previous = previous
        self._keeps_part = guards is not None and self._place.length is None
        """Whether a part of one pass over an iterable is of use, which it is not if the next pass may differ."""
        self._resumes = self._keeps_part
        self._turn_name = _keys.digest(self._place.name, self._place.key.text)
        _openings[self._turn_name] += 1
        self._task = _keys.digest(_hosts.job(), _openings[self._turn_name], guards is None)

    def open_indexed(self, source: Indexed) -> int:
        self._open()
        return source.length

    def open_stream(self, source: Stream) -> int:
        for restarts_left in range(_RESTARTS_MAX, -1, -1):
            with _keys.turn(self._place.connection, f"fill {self._turn_name}"):
                writer = self._open()
                if self.shelf.is_sealed and (dataset := self.shelf.dataset()) is not None:
                    return len(dataset)
                length = self._fill(source, writer, may_restart=restarts_left > 0)
                if length is not None:
                    return length
            self._guards, self._resumes = None, False
            self.shelf.let_go()
        raise AssertionError("the last pass does not restart")

    def _open(self) -> _core.Writer | None:
        """The first of a job's processes runs the guards, and the others wait for its verdict."""
        with _keys.turn(self._place.connection, self._turn_name, self._task, _core.process_age_ms()) as first:
            writer, samples = self._join()
            if first and writer is not None and not samples:
                self._log_new_key()
            if not first or self._guards is None:
                return writer
            try:
                if samples and (dataset := self.shelf.dataset()) is not None:
                    stale = self._guards.find_stale(dataset, samples)
                    if stale is None:
                        return writer
                    _keys.log.warning(
                        "cache %r is filled afresh: %s is not what the source gives now, though its key is the same",
                        self._place.name,
                        stale,
                    )
                    del dataset
                    self.shelf.let_go()
                    if writer is not None:
                        writer.abandon()
                    writer, _ = self._join(discarding=self.shelf.version)
                self._guards.check_repeatable()
            except BaseException:
                if writer is not None:
                    writer.abandon()
                raise
            return writer

    def _join(self, discarding: str = "") -> tuple[_core.Writer | None, list[int]]:
        """A writer, unless the disk is full, and a few indices that are stored."""
        samples: list[int] = []
        try:
            mode = "replace" if discarding else "resume" if self._resumes else "create"
            writer = self._place.open_writer(discarding, mode)
            sealed, length = writer._opened()["sealed"], writer._opened()["length"]
            if self._place.length is not None and not sealed:
                _, _, samples, sealed, _ = writer._claim([], STORED_CHECKED)
        except ResourceExhausted as error:
            self.shelf.lose(error)
            return None, []
        self.shelf.adopt(writer, sealed=sealed)
        if sealed and not samples:
            count = min(length, STORED_CHECKED)
            samples = list(range(count))
            if self._place.length is not None:
                bounds = [length * part // max(count, 1) for part in range(count + 1)]
                samples = [bounds[i] + secrets.randbelow(bounds[i + 1] - bounds[i]) for i in range(count)]
        return writer, samples

    def _log_new_key(self) -> None:
        if self._previous is not None and self._previous["cache_key"] != self._place.key.text:
            change = self._place.key.change_from(self._previous)
            _keys.log.warning("cache %r is filled afresh: %s", self._place.name, change)
        self._previous = None

    def _fill(self, source: Stream, writer: _core.Writer | None, may_restart: bool) -> int | None:
        """Gives the length, or None if the pass is to be made again.

        It goes on after what an earlier pass stored, provided that this pass gives all of that again.
        """
        length = 0
        failure: Error | None = None  # With a traceback, it would keep this frame and the cache open.
        earlier = self.shelf.dataset()
        stored = 0 if writer is None else len(writer)
        with contextlib.ExitStack() as cleanup:
            if writer is not None:
                cleanup.callback(writer.abandon)
            elif not source.repeats:
                raise ResourceExhausted(f"there is no room for cache {self._place.name!r}, and its source runs once")
            elements = source.start()
            for element in elements:
                length += 1
                if writer is not None:
                    flat = _core.flatten(element)
                    try:
                        if length > stored:
                            writer._append_flat(flat)
                        elif not holds(earlier, length - 1, element):
                            return None
                    except Error as error:
                        failure = error.with_traceback(None)
                        break
            if failure is None and length < stored:
                return None
            if writer is not None and failure is None:
                try:
                    writer.close()
                    self.shelf.adopt(writer, sealed=True)
                except Error as error:
                    failure = error.with_traceback(None)
        if failure is None:
            return length
        if not source.repeats:
            raise failure
        if may_restart and isinstance(failure, Unavailable):
            return None
        if self._keeps_part and isinstance(failure, ResourceExhausted):
            self.shelf.keep_prefix(failure)
        else:
            self.shelf.lose(failure)
        return length + sum(1 for _ in elements)
