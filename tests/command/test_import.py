import gzip
import os
import re
import resource
import signal
import subprocess
import zlib

import numpy as np
import pytest
from tensorflow_files import (
    BOOL,
    FLOAT,
    INT32,
    RESOURCE,
    STRING,
    UINT8,
    VARIANT,
    compressed_element,
    exactly,
    example,
    field,
    header,
    numbered,
    record,
    snappy,
    varint,
)

import tensorstash as ts
from terminals import drawn_by
from waiting import wait_until


def numbers(dataset):
    return [int(element["n"][0]) for element in dataset]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_folders_and_globs_are_read_in_natural_order(command, stash, tmp_path):
    folder = tmp_path / "my [data]"
    for number, name in enumerate(["part 2.TFRecord", "part 10.tfrecord", "sub/part-00001-of-00002"]):
        write(folder / name, numbered(number))
    write(folder / "part 3.TFRECORD", b"")
    write(folder / "._part 2.TFRecord", b"left by a Mac")
    write(folder / "README.md", b"About.")
    result = command.json("import", "all", folder)
    assert (result["elements"], result["files"], result["skipped"]) == (3, 4, [str(folder / "README.md")])
    assert numbers(stash.dataset("all")) == [0, 1, 2]
    assert numbers(stash.import_files("some", [folder / "sub", tmp_path / "my*/part*"])) == [2, 0, 1]
    assert command.error("import", "none", tmp_path / "*.tfrecord")["error"] == "NotFound"
    assert "put ./ before" in command.error("import", "none", "[data]", status=2)["message"]
    (folder / "sub/loop").symlink_to(folder)
    assert "a link to a folder that holds it" in command.error("import", "loop", folder)["message"]


def test_compression_is_told_from_the_content(stash, tmp_path):
    plain = numbered(*range(300))
    contents = [
        gzip.compress(plain[:101]) + gzip.compress(plain[101:]) + bytes(9),
        zlib.compress(plain),
        b"".join(len(block).to_bytes(4, "big") + block for block in (snappy(plain[:5]), snappy(plain[5:]))),
    ]
    for content in contents:
        assert numbers(stash.import_files("a", write(tmp_path / "a", content), mode="replace")) == list(range(300))


def test_an_unknown_format_asks_for_the_option(command, stash, tmp_path):
    path = write(tmp_path / "cut.pb", b"")
    assert "--format" in command.error("import", "a", path)["message"]
    assert command.json("import", "a", path, "--format", "TFRecord")["elements"] == 0
    assert command.error("import", "b", path, "--format", "csv", status=2)["error"] == "Usage"
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in command.error("import", "b", tmp_path / "pipe")["message"]


def test_every_cut_and_every_changed_byte_names_the_record(stash, tmp_path):
    whole = numbered(1, 2)
    size = len(whole) // 2
    for at in range(len(whole)):
        changed = whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]
        for content in [changed, whole[:at]] if at % size else [changed]:
            with pytest.raises(ts.DataLoss, match=rf'bad\.tfrecord", at offset {at // size * size}:'):
                stash.import_files("a", write(tmp_path / "bad.tfrecord", content))
    assert stash.list(filling=True) == []


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_must_be_whole(stash, tmp_path, compress):
    whole = compress(numbered(1, 2, 3))
    for content in [*(whole[:at] for at in range(1, len(whole))), whole[:-1] + b"?", whole + b"junk"]:
        with pytest.raises(ts.DataLoss, match=r'bad\.tfrecord", at offset \d+'):
            stash.import_files("a", write(tmp_path / "bad.tfrecord", content))


@pytest.mark.parametrize("mode", ["replace", "extend"])
def test_a_failed_import_leaves_the_dataset_as_it_was(stash, tmp_path, mode):
    good = write(tmp_path / "good.tfrecord", numbered(1, 2))
    bad = write(tmp_path / "bad.tfrecord", numbered(3, 4)[:-1])
    version = stash.import_files("a", good, metadata={"from": "good"}).info()["version"]
    with pytest.raises(ts.AlreadyExists):
        stash.import_files("a", good)
    with pytest.raises(ts.DataLoss):
        stash.import_files("a", [good, bad], mode=mode)
    assert [each["version"] for each in stash._connection.list(False)] == [version]
    assert stash.dataset("a").metadata == {"from": "good"}
    assert numbers(stash.import_files("a", good, mode=mode)) == [1, 2] * (2 if mode == "extend" else 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_import_leaves_nothing(command, stash, tmp_path, number):
    path = write(tmp_path / "a.tfrecord", numbered(1) * 100_000)
    with subprocess.Popen([command.program, "-a", command.folder, "import", "a", *[path] * 1000]) as process:
        try:
            wait_until(lambda: stash.list(filling=True))
        finally:
            process.send_signal(number)
    assert process.returncode == -number
    wait_until(lambda: not stash.list(filling=True))


def test_a_bar_shows_only_on_a_terminal(command, stash, tmp_path):
    path = write(tmp_path / "a.tfrecord", numbered(1) * 1000)
    assert command.run("-a", command.folder, "import", "a", path).stderr == ""
    for arguments in (["import", "b", path], ["export", "b", tmp_path / "b.tfrecord"]):
        drawn = drawn_by(lambda terminal, words=arguments: command.run("-a", command.folder, *words, stderr=terminal))
        assert re.search(rb"\[#+ +\] b: \d\d%", drawn)


def test_examples_as_other_writers_encode_them(stash, tmp_path):
    unpacked = example(f=field(2, b"\x0d\0\0\x80\x3f\x0d\0\0\0\x40"), i=field(3, field(1, -1) + field(1, 2)), n=b"")
    joined = example(b=field(3, field(1, 5))) + example(b=field(1, field(1, b"x\0")) + field(1, field(1, b"")))
    dataset = stash.import_files("a", write(tmp_path / "a", record(unpacked) + record(joined) + record(b"")))
    expected = [
        {"f": np.float32([1, 2]), "i": np.int64([-1, 2]), "n": None},
        {"b": np.array([b"x\0", b""], object)},
        {},
    ]
    assert list(map(exactly, dataset)) == list(map(exactly, expected))


ONE_STRING = header(STRING, [1]) + field(4, b"\x01a")
REFUSED = {
    "tfrecord": [
        (record(example() + field(2, b"")), ts.DataLoss, "not a tf.train.Example"),
        (record(field(1, field(1, field(1, b"\xff")))), ts.DataLoss, "not UTF-8"),
        (record(b"", length=2**31), ts.DataLoss, "cut short"),
        (record(b"", length=2**64 - 1), ts.OutOfRange, "over the limit"),
    ],
    "tensor-proto": [
        (header(FLOAT, [2]) + field(4, bytes(7)), ts.DataLoss, r"7 bytes, but float32\[2\] takes 8"),
        (header(FLOAT, [2]) + field(4, bytes(8))[:-1], ts.DataLoss, "offset 8: the file is cut short"),
        (header(FLOAT, [2**30]), ts.OutOfRange, "4294967296 bytes"),
        (header(FLOAT, [2**40, 2**40, 0]), ts.OutOfRange, "overflows"),
        (header(FLOAT, [-1]), ts.DataLoss, "not fully known"),
        (header(FLOAT, [1] * 255), ts.OutOfRange, "rank"),
        (header(FLOAT, [1]) + field(7, 1), ts.DataLoss, "another dtype"),
        (header(STRING, [2**20]) + field(8, bytes(5000)), ts.OutOfRange, "over the limit"),
        (header(STRING, [2]) + field(4, b"\x01\x01a"), ts.DataLoss, "lengths add up to 2"),
        (header(BOOL, [1]) + field(4, b"\x02"), ts.DataLoss, "neither 0 nor 1"),
        (header(RESOURCE, []), ts.Unimplemented, "resource"),
    ],
    "compressed-element": [
        (compressed_element(snappy(bytes(8)), header(INT32, [1]) + field(4, 8)), ts.DataLoss, "declares 8 bytes"),
        (compressed_element(snappy(bytes(8)), header(INT32, [1]) + field(3, 4)), ts.DataLoss, "payload holds 8"),
        (compressed_element(snappy(b"ab"), header(STRING, [2]) + field(4, 2)), ts.DataLoss, "declares 1 sizes"),
        (compressed_element(varint(2**31), header(UINT8, [2**31]) + field(4, 2**31)), ts.DataLoss, "cannot hold"),
        (compressed_element(snappy(b"a"), header(UINT8, [1]) + field(3, 1) + field(4, 1)), ts.DataLoss, "both layouts"),
        (compressed_element(snappy(b"a"), header(UINT8, []) + field(4, 1)) + field(3, 1), ts.Unimplemented, "version"),
        (compressed_element(snappy(ONE_STRING), header(STRING, []) + field(3, 12)), ts.DataLoss, r"holds bytes\[1\]"),
        (compressed_element(snappy(ONE_STRING), header(VARIANT, [1]) + field(4, 12)), ts.DataLoss, "holds bytes"),
        (compressed_element(snappy(header(STRING, [9])), header(STRING, [9]) + field(3, 8)), ts.DataLoss, "0 values"),
    ],
}


@pytest.mark.parametrize("format", REFUSED)
def test_what_is_refused(stash, tmp_path, format):
    for content, error, pattern in REFUSED[format]:
        with pytest.raises(error, match=f'bad file", at .*{pattern}'):
            stash.import_files("a", write(tmp_path / "bad file", content), format=format)
    assert stash.list(filling=True) == []


def test_typed_values_repeat_and_surplus_ones_are_dropped(stash, tmp_path):
    write(tmp_path / "in/1", header(INT32, [5]) + field(7, -1) + field(7, varint(2) + varint(3)))
    write(tmp_path / "in/2", header(INT32, [1]) + field(7, 4) + field(7, 5))
    write(tmp_path / "in/3", header(STRING, [3]) + field(8, b"a") + field(8, b"bc"))
    write(tmp_path / "in/4", header(STRING, [2]))
    lists = [array.tolist() for array in stash.import_files("a", tmp_path / "in")]
    assert lists == [[-1, 2, 3, 3, 3], [4], [b"a", b"bc", b"bc"], [b"", b""]]


def test_a_saved_dataset_must_be_whole(store, stash, tmp_path):
    store("a", [(np.int32(i), b"text") for i in range(3)])
    stash.dataset("a").export(tmp_path / "saved", "tf-dataset")
    for path in sorted(filter(os.path.isfile, (tmp_path / "saved").rglob("*"))):
        whole = path.read_bytes()
        for at in range(0, len(whole), 1 if len(whole) < 100 else 4):
            path.write_bytes(whole[:at])
            with pytest.raises((ts.DataLoss, ts.Incomplete), match=r'saved/.*", at offset'):
                stash.import_files("b", tmp_path / "saved")
        path.write_bytes(whole)
    assert list(stash.import_files("b", tmp_path / "saved")) == [(i, b"text") for i in range(3)]


def test_an_export_overwrites_only_if_forced(command, store, stash, tmp_path):
    store("a", [{"n": 1}, {"n": 2}])
    path = write(tmp_path / "out/a.TFRecord.GZ", b"mine")
    assert "--force" in command.error("export", "a", path)["message"]
    assert path.read_bytes() == b"mine"
    assert command.json("export", "a", path, "--force")["elements"] == 2
    assert gzip.decompress(path.read_bytes()) == numbered(1, 2)
    assert "--format" in command.error("export", "a", tmp_path / "out/b")["message"]

    folder = tmp_path / "out/folder"
    stash.dataset("a").export(folder, "compressed-element")
    stash.dataset("a")[1:].export(folder, "compressed-element", force=True)
    assert os.listdir(folder) == ["00000000.pb"]
    with pytest.raises(ts.AlreadyExists, match="no part of such an export"):
        stash.dataset("a").export(tmp_path / "out", "compressed-element", force=True)
    assert sorted(os.listdir(tmp_path / "out")) == [path.name, "folder"]


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("tfrecord", {"x": 0.5}, {"x": 0.1}),
        ("tfrecord", {"x": np.uint64(1)}, {"x": np.uint64(2**63)}),
        ("tfrecord", {"x": np.zeros(4, np.uint8)}, {"x": np.zeros((2, 2), np.uint8)}),
        ("tfrecord", {"x": "a"}, {"x": np.complex64(1)}),
        ("tfrecord", {"x": None}, {"x": {"y": 1}}),
        ("tf-dataset", {"x": 1}, {"x": 1.0}),
        ("tf-dataset", {"x": 1}, {"x": 2**70}),
        ("compressed-element", {"x": 1}, {"x": None}),
        ("tensor-proto", 1, {"x": 1}),
    ],
)
def test_an_export_names_the_field_that_it_cannot_hold(store, stash, tmp_path, format, good, bad):
    store("a", [good, bad])
    path = write(tmp_path / "out/old", b"mine")
    with pytest.raises(ts.InvalidArgument, match=r'element 1: .*field "x'):
        stash.dataset("a").export(path, format, force=True)
    assert (os.listdir(path.parent), path.read_bytes()) == (["old"], b"mine")


def test_an_export_that_cannot_be_written_leaves_nothing(command, store, tmp_path):
    store("a", [{"x": bytes(100_000)}])
    (tmp_path / "out").mkdir()
    arguments = "-a", command.folder, "export", "a", tmp_path / "out/a.tfrecord"
    result = command.run(*arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
    assert "too large" in result.stderr
    assert os.listdir(tmp_path / "out") == []


def test_a_mapped_view_is_exported(store, stash, tmp_path):
    store("a", range(20))
    stash.dataset("a").map(lambda number: {"n": 2 * number})[5:].export(tmp_path / "a.tfrecord")
    assert (tmp_path / "a.tfrecord").read_bytes() == numbered(*range(10, 40, 2))


def test_variants_keep_their_type(store, stash, tmp_path):
    element = (ts.Variant(b"\0a"), np.array([ts.Variant(b"b"), ts.Variant(b"")], object), b"plain")
    store("a", [element])
    assert [each["dtype"] for each in stash.info("a")["fields"].values()] == ["variant", "variant", "bytes"]
    stash.dataset("a").export(tmp_path / "a.pb", "compressed-element")
    assert exactly(stash.import_files("b", tmp_path / "a.pb")[0]) == exactly(element)
