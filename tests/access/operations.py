"""All that can be done with one of Alice's names. Each function checks its own result."""

import enum
import functools
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from people import ALICE, CAROL

from tensorstash._dataset import Dataset

ELEMENTS = [10, 11, 12]


class May(enum.IntEnum):
    NOT_CONNECT = 0
    NOTHING = 1
    READ = 2
    WRITE = 3
    MANAGE = 4


# What Alice has under the name beforehand.


def nothing(stash, name):
    pass


def sealed(stash, name):
    with stash.writer(name) as writer:
        writer.append_batch(ELEMENTS)


def unfinished(stash, name):
    writer = stash.writer(name)
    writer.append_batch(ELEMENTS)
    writer.flush()
    writer.abandon()


def with_a_gap(stash, name):
    with stash.writer(name, length=3) as writer:
        writer.put_batch([0, 1], ELEMENTS[:2])


def full_cache(stash, name):
    assert list(stash.cache(name, ELEMENTS, version="1")) == ELEMENTS


def half_a_cache(stash, name):
    assert stash.cache(name, ELEMENTS, version="1")[0] == ELEMENTS[0]


# What a caller tries.


def holds(stash, name, elements):
    assert list(stash.dataset(name, owner=ALICE)) == elements


def info(stash, name, version):
    assert stash.info(name, owner=ALICE)["version"] == version


def read(stash, name, version):
    holds(stash, name, ELEMENTS)


def open_by_version(stash, name, version):
    assert list(Dataset(stash._connection, version, by_version=True)) == ELEMENTS


def follow(stash, name, version):
    assert stash.dataset(name, follow=True, owner=ALICE)[2] == ELEMENTS[2]


def verify(stash, name, version):
    assert stash.dataset(name, owner=ALICE).verify()


def write(mode, before, stash, name, version):
    with stash.writer(name, mode, owner=ALICE) as writer:
        assert len(writer) == len(before)
        writer.append(7)
    holds(stash, name, [*before, 7])


def put(stash, name, version):
    with stash.writer(name, length=3, owner=ALICE) as writer:
        writer.put(2, 7)
    holds(stash, name, [*ELEMENTS[:2], 7])


def build(stash, name, version):
    assert list(stash.build(name, range, [2], workers=0, version="1", mode="replace", owner=ALICE)) == [0, 1]


def import_files(stash, name, version):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, np.arange(2))
        assert len(stash.import_files(name, file.name, mode="replace", owner=ALICE)) == 2


def cache(key, source, stash, name, version):
    assert list(stash.cache(name, source, version=key, owner=ALICE)) == source
    holds(stash, name, source)


def delete(stash, name, version):
    stash.delete(name, owner=ALICE)
    assert name not in stash.list(owner=ALICE)


def share(stash, name, version):
    stash.share(name, user=CAROL, access="none", owner=ALICE)
    assert str(CAROL) not in str(stash.info(name, owner=ALICE)["shared"])


class Operation(NamedTuple):
    needs: May
    before: Callable
    run: Callable
    decode: str = "mapped"


OPERATIONS = {
    "info": Operation(May.READ, sealed, info),
    "info of a fill": Operation(May.READ, unfinished, info),
    **{f"read {path}": Operation(May.READ, sealed, read, path) for path in ("mapped", "client", "daemon")},
    **{f"open by version, {path}": Operation(May.READ, sealed, open_by_version, path) for path in ("mapped", "client")},
    "follow": Operation(May.READ, unfinished, follow),
    "verify": Operation(May.READ, sealed, verify),
    "read a cache": Operation(May.READ, full_cache, functools.partial(cache, "1", ELEMENTS)),
    "fill a cache": Operation(May.WRITE, half_a_cache, functools.partial(cache, "1", ELEMENTS)),
    "cache with another key": Operation(May.WRITE, full_cache, functools.partial(cache, "2", [7, 8, 9])),
    "find a cache stale": Operation(May.WRITE, full_cache, functools.partial(cache, "1", [7, 8, 9])),
    "extend": Operation(May.WRITE, sealed, functools.partial(write, "extend", ELEMENTS)),
    "replace": Operation(May.WRITE, sealed, functools.partial(write, "replace", [])),
    "resume": Operation(May.WRITE, unfinished, functools.partial(write, "resume", ELEMENTS)),
    "put": Operation(May.WRITE, with_a_gap, put),
    "build": Operation(May.WRITE, sealed, build),
    "import": Operation(May.WRITE, sealed, import_files),
    "create": Operation(May.MANAGE, nothing, functools.partial(write, "create", [])),
    "create a cache": Operation(May.MANAGE, nothing, functools.partial(cache, "1", ELEMENTS)),
    "delete": Operation(May.MANAGE, sealed, delete),
    "delete a cache": Operation(May.MANAGE, full_cache, delete),
    "share": Operation(May.MANAGE, sealed, share),
}
