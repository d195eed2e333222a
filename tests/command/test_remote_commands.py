import re

import numpy as np
import pytest

import tensorstash as ts
from daemons import Daemons, stop
from terminals import drawn_by


@pytest.fixture
def hosts(command, tmp_path, monkeypatch):
    """The command and the stash of each of two hosts that share a folder."""
    (tmp_path / "remote").mkdir()
    monkeypatch.setenv("TENSORSTASH_REMOTE", f"file://{tmp_path}/remote")
    with Daemons() as daemons:
        yield [(type(command)(tmp_path / name), daemons.serve(tmp_path / name)) for name in "ab"]


def write(stash, seed):
    with stash.writer("d", "replace") as writer:
        writer.append(np.random.default_rng(seed).bytes(100_000))


def test_push_list_read_through_pull_and_remove(hosts):
    (a, stash_a), (b, stash_b) = hosts
    write(stash_a, 0)
    pushed = a.json("push", "d")
    assert pushed["moved_bytes"] > 100_000
    assert re.fullmatch(r'pushed "d": 1 element in 10\d kB, of which 0 B had to move\n', a.text("push", "d"))
    assert b.json("ls") == []
    assert [dataset["version"] for dataset in b.json("ls", "--remote")] == [pushed["version"]]
    assert re.search(r"\nd +\S+ +kept +sealed +1 +100 kB +10\d kB", b.text("ls", "--remote"))

    stash_b.dataset("d")
    (copy,) = b.json("ls")
    assert copy["kind"] == "read-through"
    findings = b.json("verify")
    assert (findings["datasets"], findings["read_through"]) == ([], ["d"])
    assert b.text("verify", "d") == "d: ok, 1 element\n"

    assert b.json("pull", "d")["kind"] == "kept"
    assert b.json("rm", "--remote", "d") == {"removed": "d"}
    assert a.json("ls", "--remote") == []
    assert b.text("verify") == "d: ok, 1 element\n"


def test_force_and_cleaning(hosts, tmp_path):
    (a, stash_a), (b, stash_b) = hosts
    write(stash_a, 0)
    write(stash_b, 1)
    a.text("push", "d")
    assert b.error("push", "d")["error"] == b.error("pull", "d")["error"] == "AlreadyExists"
    version = b.json("push", "d", "--force")["version"]
    assert a.json("pull", "d", "--force")["version"] == version
    assert a.json("clean-remote") == {"freed_bytes": 0}
    assert a.json("clean-remote", "--older-than", "0")["freed_bytes"] > 100_000


def test_a_terminal_gets_a_bar(hosts):
    (a, stash_a), _ = hosts
    write(stash_a, 0)
    assert re.search(rb"\] d: \d+%", drawn_by(lambda terminal: a.run("-a", a.folder, "push", "d", stderr=terminal)))


def test_a_pull_makes_its_store(hosts, tmp_path):
    (a, stash_a), _ = hosts
    write(stash_a, 0)
    a.text("push", "d")
    a.run("--address", tmp_path / "new", "pull", "d")
    stash = ts.connect(f"folder:{tmp_path / 'new'}")
    try:
        assert stash.list() == ["d"]
    finally:
        stop(stash.status()["pid"])
