import pty
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

import tensorstash as ts
from waiting import wait_until


def payload(index):
    """Incompressible, so it lies in a file as it is."""
    return np.random.default_rng(index).bytes(300)


def elements(indices):
    return [{"payload": payload(i), "nested": (i, [str(i)])} for i in indices]


def files(command):
    return {path: path.read_bytes() for path in command.folder.rglob("*") if path.is_file()}


def damage(command, indices):
    command.stop_daemon()
    for index in indices:
        ((path, content),) = [item for item in files(command).items() if payload(index) in item[1]]
        with path.open("r+b") as file:
            file.seek(content.index(payload(index)))
            file.write(b"damage")


@pytest.fixture
def damaged(command, store):
    store("bad", elements(range(20)), metadata={"source": "x"}, codec="none", filters=False)
    store("good", elements(range(100, 103)))
    damage(command, [0, 7, 8, 9, 19])


def test_verify_passes_a_sound_store(command, stash, store):
    store("a", elements(range(3)))
    store("b", [])
    with stash.writer("c", length=2) as writer:
        writer.put(0, 1)
    assert command.text("verify") == "a: ok, 3 elements\nb: ok, 0 elements\nc, filling: ok, 1 element\n"
    listed = {key: command.json("info", "a")[key] for key in ("name", "owner", "version", "sealed")}
    assert command.json("verify", "a") == {
        "ok": True,
        "datasets": [listed | {"ok": True, "length": 3, "bad_elements": [], "bad_files": []}],
        "read_through": [],
        "unreadable": [],
    }
    assert command.text("verify", "c") == "c, filling: ok, 1 element\n"


def test_verify_finds_damage_in_fills_and_partial_caches(command, stash):
    with stash.writer("fill", length=9, codec="none", filters=False) as writer:
        writer.put(4, payload(0))
    cache = stash.cache("cache", payload, length=1000, version="1")
    # The second read is of what is durable.
    assert cache[501] == cache[501]
    assert [dataset["sealed"] for dataset in command.json("verify")["datasets"]] == [False, False]
    damage(command, [0, 501])
    command.json("ls")
    before = {path: path.stat().st_mtime_ns for path in (command.folder / "versions").rglob("*")}
    for dataset in command.json("verify", status=1)["datasets"]:
        (problem,) = dataset["bad_files"]
        assert problem.endswith(".segment: some of its elements are damaged")
    assert command.text("verify", "fill", status=1).startswith("fill, filling: DAMAGED: 1 bad file\n")
    # A cache's idle time is kept as the time of its files.
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_verify_lists_the_bad_elements(command, damaged):
    findings = command.json("verify", status=1)
    bad, good = findings["datasets"]
    assert (findings["ok"], bad["ok"], good["ok"]) == (False, False, True)
    assert [element["index"] for element in bad["bad_elements"]] == [0, 7, 8, 9, 19]
    assert all("checksum" in element["problem"] for element in bad["bad_elements"])
    assert "  bad elements: 0, 7-9, 19\n" in command.text("verify", "bad", status=1)
    assert command.text("verify", "good") == "good: ok, 3 elements\n"


def test_verify_covers_every_owner_and_every_key(command, stash, store):
    store("a", elements(range(2)))
    store("a", elements(range(5, 8)), owner=4242, codec="none", filters=False)
    caches = [stash.cache("c", [1], version=version) for version in "xy"]
    assert [list(cache) for cache in caches] == [[1], [1]]
    damage(command, [6])
    checked = command.json("verify", status=1)["datasets"]
    assert {dataset["version"] for dataset in checked} == {dataset["version"] for dataset in command.json("ls")}
    assert [dataset["owner"] for dataset in checked if not dataset["ok"]] == ["4242"]
    lines = command.text("verify", status=1).splitlines()
    assert "a of 4242: DAMAGED: 1 bad element of 3, 0 bad files" in lines
    assert all(f"c (cache {cache.key[:8]}): ok, 1 element" in lines for cache in caches)
    assert command.text("verify", "a") == "a: ok, 2 elements\n"
    assert len(command.json("verify", "a", "--owner", 4242, status=1)["datasets"]) == 1


def test_verify_skips_what_vanishes_meanwhile(command, stash, store):
    store("a", [1])
    store("b", [2])
    # The command draws its first bar on a terminal whose output is stopped, and waits there.
    controller, terminal = pty.openpty()
    with open(controller), open(terminal, "w") as errors:
        termios.tcflow(terminal, termios.TCOOFF)
        arguments = [command.program, "--address", command.folder, "verify"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            try:
                wait_until(lambda: "/index" in Path(f"/proc/{process.pid}/maps").read_text())
                stash.delete("b")
            finally:
                termios.tcflow(terminal, termios.TCOON)
            assert (process.communicate()[0], process.returncode) == ("a: ok, 1 element\n", 0)


def test_get_refuses_a_bad_element(command, damaged):
    assert command.error("get", "bad", 7)["error"] == "DataLoss"
    assert command.json("get", "bad", 6)["fields"][0]["values"] == {"hex": payload(6).hex()}


def test_a_version_without_manifests_fails_verify(command, store):
    store("lost", [1])
    command.stop_daemon()
    manifests = list(command.folder.rglob("manifest*"))
    assert len(manifests) == 2
    for path in manifests:
        path.write_bytes(b"damage")
    store("good", [1])
    (folder,) = command.json("status")["unreadable"]
    assert folder in command.text("status")
    for arguments in ([], ["lost"], ["good"]):
        assert command.json("verify", *arguments, status=1)["unreadable"] == [folder]
        assert folder in command.text("verify", *arguments, status=1)


def test_salvage_copies_the_good_elements(command, stash, damaged):
    salvaged = command.json("salvage", "bad", "saved")
    assert salvaged["copied"] == 15
    assert [element["index"] for element in salvaged["left_out"]] == [0, 7, 8, 9, 19]
    saved = stash.dataset("saved")
    assert list(saved) == elements([*range(1, 7), *range(10, 19)])
    assert saved.metadata == {"source": "x"}
    assert command.json("info", "saved")["codec"] == "none"
    assert command.json("verify", "saved")["ok"]
    assert len(stash.dataset("bad")) == 20
    assert command.text("salvage", "bad", "again").splitlines()[:2] == [
        'copied 15 of 20 elements from "bad" to "again"',
        "  left out: 0, 7-9, 19",
    ]


@pytest.mark.parametrize("name", ["bad", "good"])
def test_salvage_overwrites_nothing(command, damaged, name):
    before = command.json("ls")
    assert command.error("salvage", "bad", name)["error"] == "AlreadyExists"
    assert command.json("ls") == before


def test_salvage_fails_if_nothing_is_left(command, store):
    store("bad", elements(range(2)), codec="none", filters=False)
    damage(command, range(2))
    assert command.error("salvage", "bad", "saved")["error"] == "DataLoss"
    assert [dataset["name"] for dataset in command.json("ls")] == ["bad"]


def test_a_lost_segment_costs_only_its_elements(command, stash, store):
    store("a", elements(range(3)), codec="none", filters=False)
    store("a", elements(range(3, 5)), codec="none", filters=False, mode="extend")
    command.stop_daemon()
    for path, content in files(command).items():
        if payload(0) in content:
            path.unlink()
    (findings,) = command.json("verify", status=1)["datasets"]
    assert [element["index"] for element in findings["bad_elements"]] == [0, 1, 2]
    assert command.json("salvage", "a", "saved")["copied"] == 2
    assert list(stash.dataset("saved")) == elements(range(3, 5))
    with pytest.raises(ts.DataLoss):
        stash.dataset("a")[0]
