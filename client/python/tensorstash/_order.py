"""What a loader's order is made from, which has to be the same on every host."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorstash import _core
from tensorstash._errors import Incomplete, InvalidArgument

if TYPE_CHECKING:
    from tensorstash._cache import Cache
    from tensorstash._view import View

Phases = list[tuple[int, int, bool, int]]
"""The world size, batch size, whether the last step is dropped, and the position reached, of each part of an epoch."""

_warned_of: set[tuple[str, int | None]] = set()


class Blocks(NamedTuple):
    """What a block shuffle is laid over."""

    stored: _core.View
    versions: list[str]
    """Of the view's caches, since each fill is stored in an order of its own."""


def shuffle_from(value: object) -> bool | str:
    if not isinstance(value, str):
        return bool(value)
    if value != "blocks":
        raise InvalidArgument(f'shuffle must be True, False or "blocks", not {value!r}')
    return value


def blocks_of(view: "View") -> Blocks | None:
    """None if the view reads a cache that hosts fill for themselves. Then only the full shuffle is the same on all."""
    from tensorstash._cache import Cache

    caches = [leaf for leaf in view._leaves() if isinstance(leaf, Cache)]
    if not all(map(_is_shared, caches)):
        return None
    if not all(leaf._sealed() is not None for leaf in view._leaves()):
        raise Incomplete('shuffle="blocks" needs sealed datasets, and this one is still being written')
    stored = view._stored()
    if stored is None:
        raise InvalidArgument('shuffle="blocks" cannot read rows that were packed twice')
    return Blocks(stored, [cache._version for cache in caches])


def _is_shared(cache: "Cache") -> bool:
    sealed = cache._sealed()
    if sealed is not None and sealed.info()["from_remote"]:
        return True
    try:
        listed = cache._shelf.place.connection.list(True)
    except InvalidArgument:
        return False  # The daemon has no remote.
    pushed = [info["version"] for info in listed if (info["name"], info["cache_key"]) == (cache.name, cache.key)]
    if pushed and cache._version not in pushed:
        raise InvalidArgument(
            f'shuffle="blocks" needs all hosts to read one fill of cache {cache.name!r}, but this host has its own and '
            "the remote has another. Delete this host's, and open the cache again"
        )
    return bool(pushed)


def phases_from(value: Any) -> Phases:
    """From a state's JSON."""
    if not isinstance(value, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 4 for p in value):
        raise InvalidArgument("the state's phases are not lists of a world size, a batch size, `last` and a position")
    if wrong := [last for _, _, last, _ in value if last not in ("short", "drop")]:
        raise InvalidArgument(f'in the state\'s phases, last must be "short" or "drop", not {wrong[0]!r}')
    return [(world_size, batch_size, last == "drop", end) for world_size, batch_size, last, end in value]


def phases_as_json(phases: Phases) -> list[list[object]]:
    return [[world_size, batch_size, "drop" if drop else "short", end] for world_size, batch_size, drop, end in phases]


def warn_of_thrashing(view: "View", windows_bytes: int | None) -> None:
    """Warns, once a process, of each dataset that is read through and has too little room for this shuffle.

    `windows_bytes` is what a block shuffle needs, and None for a full one.
    """
    for leaf in view._leaves():
        if (dataset := leaf._sealed()) is None or (dataset.version, windows_bytes) in _warned_of:
            continue
        info = dataset.info()
        size, room = info["disk_bytes"], info["room_bytes"]
        if not info["from_remote"] or size <= room or (windows_bytes is not None and windows_bytes <= room):
            continue
        _warned_of.add((dataset.version, windows_bytes))
        cause, remedy = "a full shuffle", 'Use shuffle="blocks"'
        if windows_bytes is not None:
            cause = f"a block shuffle whose two windows take {_core.size_text(windows_bytes)}"
            remedy = "Give every rank a smaller window="
        warnings.warn(
            f"dataset {dataset.name!r} takes {_core.size_text(size)} in the remote, and this host has room for "
            f"{_core.size_text(room)} of it, so {cause} will download the same bytes again and again. {remedy}",
            RuntimeWarning,
            stacklevel=4,
        )
