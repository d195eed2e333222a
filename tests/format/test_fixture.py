"""`fixture` holds a store and a remote that this file wrote, and that every later release must read.

tests/store/fixture does the same for each dtype, codec and filter. Add a new folder for a new format, and never write
these afresh; TENSORSTASH_WRITE_FIXTURE=1 does it.
"""

import collections
import dataclasses
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tensorstash as ts
from daemons import Daemons, reserve_port

FIXTURE = Path(__file__).with_name("fixture")
CHECK = ts.SparseLengthsSum(indices="ids", lengths="lengths", table_height=100)
LENGTH = 12
Pair = collections.namedtuple("Pair", "first second")


@ts.register
@dataclasses.dataclass
class Box:
    corner: int


def python_values():
    return {
        "variant": ts.Variant(b"\0opaque"),
        "pair": Pair(1.5, None),
        "box": Box(3),
        "tensor": torch.arange(3),
        "picture": Image.new("RGB", (2, 3), (1, 2, 3)),
        "big": 1 << 70,
        7: ["a", "b"],
    }


def numbered(index):
    """Some fit in their record, and some have chunks."""
    return {"index": index, "values": np.full(index % 2 * 3000, index, np.int32)}


def twice(index):
    yield from map(numbered, (2 * index, 2 * index + 1))


def is_numbered(dataset):
    return len(dataset) == LENGTH and all(
        element["index"] == i and np.array_equal(element["values"], numbered(i)["values"])
        for i, element in enumerate(dataset)
    )


def write_store(folder, daemons):
    stash = daemons.serve(folder / "store")
    with stash.writer("values", metadata={"made by": "test_fixture.py"}) as writer:
        writer.append(python_values())
    with stash.writer("checked", checks=[CHECK], check_percent=50) as writer:
        writer.append({"ids": np.array([1, 99]), "lengths": np.array([2])})
    stash.share("checked", user=12345, access="write")
    stash.share("checked", everyone=True)
    stash.build("built", twice, range(LENGTH // 2), workers=0, version="1")
    list(stash.cache("whole cache", numbered, length=LENGTH, version="1"))
    stash.cache("half cache", numbered, length=LENGTH, version="1").batch(range(0, LENGTH, 2), ragged=["values"])
    command = ["tensorstash", "--address", stash.address, "token", "create", "fixture"]
    (folder / "token").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)


def write_remote(folder, daemons, scratch):
    (folder / "remote").mkdir()
    hosts = [daemons.serve(scratch / host, remote=f"file://{folder}/remote") for host in "ab"]
    with hosts[0].writer("pushed/é") as writer:
        for index in range(LENGTH):
            writer.append(numbered(index))
    hosts[0].push("pushed/é")
    for rank, host in enumerate(hosts):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RANK", str(rank))
            patch.setenv("WORLD_SIZE", "2")
            with host.writer("put", length=LENGTH) as writer:
                for index in [*range(rank, LENGTH, 2), 0]:
                    writer.put(index, numbered(index))
    with ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(host.build, "joined", twice, range(LENGTH // 2), workers=0, version="1", part=(number, 2))
            for number, host in enumerate(hosts)
        ]
    assert all(is_numbered(build.result()) for build in builds)


@pytest.fixture(scope="module", params=["written now", "kept"])
def source(request, tmp_path_factory):
    if request.param == "kept":
        return FIXTURE
    folder = tmp_path_factory.mktemp("format")
    with Daemons() as daemons:
        write_store(folder, daemons)
        write_remote(folder, daemons, tmp_path_factory.mktemp("hosts"))
    if os.environ.get("TENSORSTASH_WRITE_FIXTURE"):
        shutil.rmtree(FIXTURE, ignore_errors=True)
        shutil.copytree(folder, FIXTURE, ignore=shutil.ignore_patterns("lock", "daemon.log", ".staging"))
    return folder


@pytest.fixture
def folder(source, tmp_path):
    return Path(shutil.copytree(source, tmp_path / "copy"))


@pytest.fixture
def daemons(folder):
    with Daemons() as started:
        yield started


def test_values_and_settings(folder, daemons):
    stash = daemons.serve(folder / "store")
    values = stash.dataset("values")
    found, expected = values[0], python_values()
    assert torch.equal(found.pop("tensor"), expected.pop("tensor"))
    assert found == expected and type(found["pair"]) is Pair
    assert values.metadata == {"made by": "test_fixture.py"}

    info = stash.info("checked")
    assert info["check_percent"] == 50 and info["checks"][0]["table_height"] == 100
    assert info["shared"] == [{"user": "12345", "access": "write"}, {"everyone": True, "access": "read"}]
    assert all(stash.dataset(name).verify() for name in stash.list())


def test_builds_and_caches_are_not_made_again(folder, daemons):
    stash = daemons.serve(folder / "store")
    computed = []

    def noting(index):
        computed.append(index)
        return numbered(index)

    assert is_numbered(stash.build("built", noting, range(LENGTH // 2), workers=0, version="1"))
    for name in ("whole cache", "half cache"):
        assert is_numbered(stash.cache(name, noting, length=LENGTH, version="1", deterministic=False))
    assert computed == list(range(1, LENGTH, 2))


def test_the_token_works(folder, daemons):
    address = f"tcp://127.0.0.1:{reserve_port()}"
    token = (folder / "token").read_text()
    daemons.launch(folder / "store", address, token=token)
    assert is_numbered(ts.connect(address, token=token).dataset("built"))


@pytest.mark.parametrize("name", ["pushed/é", "put", "joined"])
def test_the_remote_is_read(folder, daemons, name):
    stash = daemons.serve(folder / "host", remote=f"file://{folder}/remote")
    assert is_numbered(stash.dataset(name))
    stash.pull(name)
    assert stash.dataset(name).verify()
