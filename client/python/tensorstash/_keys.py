"""The keys of caches and builds, and the turns in which processes open them."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import xxhash

from tensorstash import _core, _metadata
from tensorstash._connection import Connection
from tensorstash._errors import NotFound

log = logging.getLogger("tensorstash")


class Key(NamedTuple):
    text: str
    parts: dict[str, str]

    @property
    def origin(self) -> str:
        """What is stored beside the key, to say later how another differs."""
        return json.dumps(self.parts)

    def change_from(self, info: dict[str, Any]) -> str:
        from tensorstash._fingerprint import describe_change

        stored = _metadata.decode(info["origin"])
        return describe_change(stored if isinstance(stored, dict) else {}, self.parts)

    def with_part(self, name: str, value: object) -> "Key":
        return Key(digest(self.text, name, value), self.parts | {name: digest(value)})


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values).encode())


def of_version(version: object) -> Key:
    if not isinstance(version, str | int):
        raise TypeError(f"version must be a str, not {type(version).__name__}")
    return Key("", {}).with_part("version", str(version))


def of_things(connection: Connection, *things: object) -> Key:
    from tensorstash._fingerprint import fingerprint

    found = fingerprint(*things, ignore=_files_of_store(connection.status()["data_folder"]))
    return Key(found.key, found.parts)


def _files_of_store(folder: str) -> list[str]:
    """They change as a cache fills, so they are no part of a key. The user's own files beside them are."""
    with contextlib.suppress(OSError):
        # A store's `backup` is a file, and few stores have one.
        entries = _core.STORE_ENTRIES - ({"backup"} if os.path.isdir(os.path.join(folder, "backup")) else set())
        if not {name.removesuffix(".unlisted") for name in os.listdir(folder)} <= entries:
            return [os.path.join(folder, name) for name in entries]
    return [folder]


def info_if_any(connection: Connection, name: str) -> dict[str, Any] | None:
    try:
        return connection.local_info(name)
    except NotFound:
        return None


@contextlib.contextmanager
def turn(connection: Connection, name: str, task: str = "", since_ms: int = 0) -> Iterator[bool]:
    """Waits until no other process has the turn. Gives False if one has done `task` within `since_ms` before now."""
    taken = _core.Turn(connection, name, task, since_ms)
    try:
        yield taken.is_held()
        if task:
            taken.finish()
    finally:
        taken.release()
