"""Finding files, telling what they are, and reading them ahead on other threads."""

import bz2
import gzip
import itertools
import lzma
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tensorflow_files import example, field, numbered, record

import tensorstash as ts
from waiting import PATIENCE_SECONDS, wait_until


def numbers(dataset):
    return [int(element["n"][0]) for element in dataset]


def with_bytes(number, content):
    return record(example(n=field(3, field(1, number)), b=field(1, field(1, content))))


def test_braces_expand_as_in_a_shell(stash, tmp_path):
    folder = tmp_path / "{x}"
    folder.mkdir()
    for number in range(12):
        (folder / f"{number:02}.tfrecord").write_bytes(numbered(number))
    for pattern, expected in {
        "{08..11}.tfrecord": [8, 9, 10, 11],
        "{0,1}{1..0}.tfrecord": [0, 1, 10, 11],
        "{0{2,3},11}.{tfrecord,*.gz}": [2, 3, 11],
        "{1*,*1.*}": [1, 10, 11],
    }.items():
        assert numbers(stash.import_files("a", folder / pattern, mode="replace")) == expected
    for pattern in ("{10..12}.tfrecord", "{11,12}.tfrecord"):
        with pytest.raises(ts.NotFound, match=r'/12\.tfrecord"'):
            stash.import_files("b", folder / pattern)
    with pytest.raises(ts.OutOfRange, match="braces"):
        stash.import_files("b", folder / "{0..99999999999}")


def test_small_files_keep_their_order_among_large_ones(stash, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    sizes = [0] * 600
    sizes[100:110] = [50_000] * 10
    sizes[200] = sizes[202] = 500_000
    sizes[300] = 2_500_000
    arrays = [np.full((2, size + 1), [[number], [-number]], "i2") for number, size in enumerate(sizes)]
    for number, array in enumerate(arrays):
        with (gzip.open if number % 7 == 6 else open)(folder / f"{number}.npy", "wb") as file:
            np.save(file, array)
    assert (folder / "300.npy").stat().st_size < 100_000
    for got, row in zip(stash.import_files("a", folder), itertools.chain(*arrays), strict=True):
        assert np.array_equal(got, row)

    for number in (430, 500):
        os.truncate(folder / f"{number}.npy", 130)
    with pytest.raises(ts.DataLoss, match=r'/430\.npy", at offset 130:'):
        stash.import_files("b", folder)
    assert stash.list(filling=True) == ["a"]


def test_an_element_that_the_writer_refuses_is_traced_to_its_small_file(stash, store, tmp_path):
    bag = ts.EmbeddingBag(indices="n", offsets="o", table_height=5)
    store("a", [{"n": [0], "o": [0, 1]}], checks=[bag])
    good, bad = (record(example(n=field(3, field(1, n)), o=field(3, field(1, b"\0\1")))) for n in (4, 5))
    for number, content in enumerate([good, good + bad, good]):
        (tmp_path / f"{number}.tfrecord").write_bytes(content)
    with pytest.raises(ts.InvalidArgument, match=rf'/1\.tfrecord", at offset {len(good)}: element 3'):
        stash.import_files("a", tmp_path / "*.tfrecord", mode="extend")


def test_a_long_compressed_stream(stash, tmp_path):
    rng = np.random.default_rng(0)
    distinct = [rng.bytes(size) for size in [40_000] * 5 + [300_000]]
    encoded = [with_bytes(0, content) for content in distinct]
    order = rng.choice(6, 201, p=[0.19] * 5 + [0.05])
    contents, records = [distinct[i] for i in order], [encoded[i] for i in order]
    members = [gzip.compress(b"".join(part), 0) for part in (records[:150], records[150:])]
    path = tmp_path / "a.tfrecord.gz"
    path.write_bytes(members[0] + bytes(300_000) + members[1] + bytes(300_000))
    assert [element["b"][0] for element in stash.import_files("a", path)] == contents

    def refusal(content, words, records_before):
        path.write_bytes(content)
        offset = sum(map(len, records[:records_before]))
        with pytest.raises(ts.DataLoss, match=f"at offset {offset} after decompressing: .*{words}"):
            stash.import_files("b", path)

    refusal(members[0] + members[1][:1000], "cut short", 150)
    refusal(members[0] + members[1][:-8] + bytes(8), "fails its checksum", 201)
    # The import ends while the stream is still being decompressed.
    refusal(gzip.compress(b"".join([*records[:50], b"damage", *records[50:]]), 0), "length fails", 50)


def test_an_import_that_reads_nothing_can_be_interrupted(command, stash, tmp_path):
    np.save(tmp_path / "a.npy", np.empty((2**39, 0)))
    with subprocess.Popen([command.program, "-a", command.folder, "import", "a", tmp_path / "a.npy"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or (stash.list(filling=True) and stash.info("a")["length"]))
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_SECONDS) == -signal.SIGINT
        finally:
            process.kill()


def test_a_pipe_among_small_files_is_refused(stash, tmp_path):
    for name in "ac":
        (tmp_path / f"{name}.tfrecord").write_bytes(numbered(1))
    os.mkfifo(tmp_path / "b.tfrecord")
    with pytest.raises(ts.InvalidArgument, match=r'b\.tfrecord" is not a regular file'):
        stash.import_files("a", tmp_path / "*.tfrecord")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.tar.xz", lzma.compress(bytes(1024)), "compressed with xz"),
        ("a.tfrecord.bz2", bz2.compress(numbered(1)), "compressed with bzip2"),
        ("a.tar.zst", bytes.fromhex("28b52ffd240001000099e9d851"), "compressed with zstd"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
    ids=["xz", "bzip2", "zstd", "lfs"],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(stash, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ts.InvalidArgument, match=words):
        stash.import_files("a", tmp_path / name)


@pytest.mark.parametrize("start", [b"000000000.jpg", b"PK\3\4\x14\0\0\0\x08\0", b"\x93NUMPY\1\0v\0"])
def test_little_is_read_to_tell_the_format_of_a_large_file(stash, tmp_path, start):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    (tmp_path / "a").write_bytes(start)
    os.truncate(tmp_path / "a", 3 << 30)
    before = bytes_read()
    with pytest.raises(ts.Error):
        stash.import_files("a", tmp_path / "a")
    assert bytes_read() - before < 10 << 20


def test_an_export_is_compressed_as_its_name_says_or_refused(stash, store, tmp_path):
    store("a", [{"n": 1}])
    (tmp_path / "out").mkdir()
    for name in ("a.tar.zst", "a.tar.zlib", "a.TFRecord.XZ", "a.npy.snappy", "a.npz.gz", "a.safetensors.gz"):
        with pytest.raises(ts.InvalidArgument, match="asks for a compression"):
            stash.dataset("a").export(tmp_path / "out" / name)
    assert list((tmp_path / "out").iterdir()) == []
