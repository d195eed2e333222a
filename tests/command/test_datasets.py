import re
import time

import numpy as np
import pytest

import tensorstash as ts


def rows(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def test_an_empty_store(command, stash):
    assert command.json("ls") == []
    assert rows(command.text("ls")) == [
        ["NAME", "OWNER", "KIND", "STATE", "ELEMENTS", "RAW", "ON DISK", "RATIO", "MODIFIED", "SHARED WITH"]
    ]


def test_ls_shows_sealed_and_filling_versions(command, stash, store):
    store("b", [np.zeros(256, np.int32)] * 3, codec="zstd")
    with stash.writer("a", length=5) as writer:
        writer.put(3, 1)
    filling, sealed = command.json("ls")
    assert filling | {"name": "a", "sealed": False, "length": 1, "expected_length": 5} == filling
    assert sealed | {"name": "b", "sealed": True, "length": 3, "raw_bytes": 3072, "codec": "zstd"} == sealed
    assert abs(sealed["modified"] - time.time()) < 600
    assert [[row[0], *row[2:6]] for row in rows(command.text("ls"))[1:]] == [
        ["a", "kept", "filling", "1 of 5", "8 B"],
        ["b", "kept", "sealed", "3", "3.07 kB"],
    ]


def test_caches_of_one_name_are_listed_verified_and_removed(command, stash):
    whole, begun = (stash.cache("c", [1, 2], version=version) for version in "ab")
    list(whole)
    assert {row["cache_key"] for row in command.json("ls")} == {whole.key, begun.key}
    states = {f"{row[3]} {row[2]}" for row in rows(command.text("ls"))[1:]}
    assert states == {f"sealed cache {whole.key[:8]}", f"filling cache {begun.key[:8]}"}
    assert sorted(dataset["length"] for dataset in command.json("verify")["datasets"]) == [0, 2]
    command.text("rm", "c")
    assert command.json("ls") == []


def test_info_describes_each_field(command, store):
    rng = np.random.default_rng(0)
    elements = [
        {
            "tokens": rng.integers(200, size=(2, 1024)),
            "meta": {"boxes": np.zeros((i, 4), np.float32), "names": np.array(["x" * (i + 1)] * 3)},
            "odd": i if i % 2 else "even",
        }
        for i in range(64)
    ]
    elements[0]["rare"] = True
    store("a", elements)
    fields = {field["path"]: field for field in command.json("info", "a")["fields"]}
    assert {path: (field["dtype"], field["shape"], field["elements"]) for path, field in fields.items()} == {
        "tokens": ("int64", [2, 1024], 64),
        "meta/boxes": ("float32", [None, 4], 64),
        "meta/names": ("str", [3], 64),
        "odd": ("mixed", None, 64),
        "rare": ("bool", [], 1),
    }
    tokens = fields["tokens"]
    assert tokens["raw_bytes"] == 2**20
    assert 2**20 / 10 < tokens["stored_bytes"] < 2**20 / 6
    assert tokens["filters"]

    shown = {row[0]: row[1:] for row in rows(command.text("info", "a"))}
    assert shown["tokens"][:5] == ["int64", "[2, 1024]", "64", "1.05 MB", f"{tokens['stored_bytes'] / 1000:.3g} kB"]
    assert shown["tokens"][-1] == ", ".join(tokens["filters"])
    assert shown["meta/boxes"][1] == "[?, 4]"


def test_info_on_an_empty_dataset(command, store):
    store("a", [])
    assert command.json("info", "a")["fields"] == []
    assert ["elements", "0"] in rows(command.text("info", "a"))


def test_metadata_is_exact(command, store):
    metadata = {"seed": 2**100 + 1, "note": "é\x1b[2J\x9b\x7f£", "nested": [0.1, None]}
    store("a", [1], metadata=metadata)
    assert command.json("info", "a")["metadata"] == metadata


def test_rm(command, stash, store):
    store("a", [1])
    store("b", [2])
    store("c", [3])
    assert command.text("rm", "a") == ""
    assert command.json("rm", "b") == {"removed": "b"}
    assert [dataset["name"] for dataset in command.json("ls")] == ["c"]
    with pytest.raises(ts.NotFound):
        stash.dataset("a")


@pytest.mark.parametrize("arguments", [["info"], ["get", "0"], ["rm"], ["verify"], ["salvage", "new"]])
def test_a_missing_dataset(command, stash, arguments):
    error = command.error(arguments[0], "absent", *arguments[1:])
    assert error["error"] == "NotFound"
    assert "absent" in error["message"]
    assert command.json("ls") == []


@pytest.mark.parametrize("name", ["ls", "status", "--json", "-x", "++", "[a,b]", "../写真 1/x", '"a"'])
def test_awkward_names(command, store, name):
    store(name, [7])
    assert command.json("get", "--", name, 0)["fields"][0]["values"] == 7
    assert [dataset["name"] for dataset in command.json("verify", "--", name)["datasets"]] == [name]
    assert command.text("rm", "--", name) == ""
    assert command.json("ls") == []


def test_a_name_that_is_also_a_command(command, store):
    store("ls", [7])
    store("other", [7])
    assert command.text("verify", "ls") == "ls: ok, 1 element\n"


def test_users_text_cannot_drive_the_terminal(command, store):
    text = "\x1b]0;title\x07\x9b2J\rforged\x7f\u202e\u061c"
    store("a", [{text: text, "array": np.array([text]), "bytes": text.encode()}], metadata={text: text})
    for arguments in (["info", "a"], ["get", "a", 0], ["info", text]):
        for style in ([], ["--json"]):
            result = command.run("-a", command.folder, *arguments, *style, status=int(text in arguments), text=False)
            output = (result.stdout + result.stderr).decode()
            assert output.replace("\n", "").isprintable(), output


def test_a_name_cannot_reorder_the_line(command, store):
    points = [0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
    name = "".join(map(chr, points))
    store(name, [1])
    for arguments in (["ls"], ["status"], ["verify"], ["info", name], ["salvage", name, "new"]):
        text = command.text(*arguments)
        assert "".join(f"\\u{point:04x}" for point in points) in text
        assert text.isascii()
    assert command.run("-a", command.folder, "get", name, 5, status=1).stderr.isascii()


def test_status(command, store):
    store("a", [np.arange(1000)])
    status = command.json("status")
    assert status["version"] == ts.__version__
    assert status["data_folder"] == str(command.folder)
    assert status["datasets"] == 1
    assert status["disk_bytes"] >= command.json("ls")[0]["disk_bytes"] > 0
    assert status["unreadable"] == []
    assert ["pid", str(status["pid"])] in rows(command.text("status"))
