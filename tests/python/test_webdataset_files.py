import gzip
import io
import re
import tarfile

import numpy as np
import pytest
import webdataset

import tensorstash as ts
from file_checks import assert_same, export_refusal, flipped, imported, random_array, refusal


def tar_bytes(members, tar_format=tarfile.PAX_FORMAT):
    """A member's content is bytes, or its type in a list."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tar_format) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, list):
                info.type, info.linkname = content[0], "a.txt"
                tar.addfile(info)
            else:
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def its_own_reading(path, decode=False):
    samples = webdataset.WebDataset(str(path), shardshuffle=False, empty_check=False)
    return [
        {key: value for key, value in sample.items() if key not in ("__url__", "__local_path__")}
        for sample in (samples.decode() if decode else samples)
    ]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz"])
def test_shards_both_ways(stash, tmp_path, name):
    with webdataset.TarWriter(str(tmp_path / name)) as shard:
        for i, size in enumerate([0, 1, 512, 700_000, 3]):
            sample = {"__key__": f"train/{i}", "jpg": random_array("u1", (size,)).tobytes(), "cls": i}
            shard.write(sample | ({"meta.json": {"é": i}} if i % 2 else {}))
    expected = its_own_reading(tmp_path / name)
    dataset = imported(stash, tmp_path / name)
    assert len(expected) == 5
    assert list(dataset) == expected
    dataset.export(tmp_path / f"out-{name}")
    assert its_own_reading(tmp_path / f"out-{name}") == expected
    assert (tmp_path / f"out-{name}").read_bytes().startswith(b"\x1f\x8b") == name.endswith("gz")


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_names_split_as_its_own_reader_splits_them(stash, tmp_path, tar_format):
    long = "folder/" * 30 + "k" * 120
    names = [
        "a.txt",
        "a.Seg.PNG",
        "v1.2/a.txt",
        "v1.2/README",
        "a.txt",
        "b.",
        f"{long}.x",
        f"{long}.y",
        "__meta__/a.txt",
    ]
    names += ["__a.b__", "__c.txt", "日本/e\u0301.txt", "latin\udce9.txt", "with space.txt"]
    others = [("d.x", [tarfile.DIRTYPE]), ("s.txt", [tarfile.SYMTYPE]), ("h.txt", [tarfile.LNKTYPE])]
    (tmp_path / "shard").write_bytes(
        tar_bytes([(name, b"%d" % i) for i, name in enumerate(names)] + others, tar_format)
    )
    expected = its_own_reading(tmp_path / "shard")
    dataset = imported(stash, tmp_path / "shard")
    assert len(expected) == 9
    assert list(dataset) == expected
    dataset.select([0, 4, 6, 7, 8]).export(tmp_path / "out.tar")
    assert its_own_reading(tmp_path / "out.tar") == [expected[i] for i in (0, 4, 6, 7, 8)]


def test_a_folder_packed_on_a_mac_is_as_a_clean_shard(stash, tmp_path):
    folders = [(name, [tarfile.DIRTYPE]) for name in (".", "./d", "./__MACOSX")]
    names = ["./._d", "./d/.DS_Store", "./d/._a.JPG", "./d/a.JPG", "./d/._a.cls", "./d/a.cls", "./__MACOSX/d/a.cls"]
    (tmp_path / "A.TAR").write_bytes(tar_bytes(folders + [(name, name[-3:].encode()) for name in names]))
    assert list(imported(stash, tmp_path / "A.TAR")) == [{"__key__": "d/a", "jpg": b"JPG", "cls": b"cls"}]


def test_joined_and_empty_shards(stash, store, tmp_path):
    store([]).export(tmp_path / "empty.tar")
    assert list(imported(stash, tmp_path / "empty.tar")) == its_own_reading(tmp_path / "empty.tar") == []
    (tmp_path / "a.tar").write_bytes(tar_bytes([("a.x", b"1")]) + tar_bytes([("b.x", b"2")]))
    assert [sample["x"] for sample in imported(stash, tmp_path / "a.tar")] == [b"1", b"2"]


def test_other_values_go_out_as_its_decoder_expects(store, tmp_path):
    image = random_array("f4", (2, 3))
    element = {"image": image, "cls": -3, "meta": {"id": np.uint8(200), "score": 0.5}, "txt": "é", "x.npy": [1, 2]}
    store([element] * 2).export(tmp_path / "a.tar")
    first, second = its_own_reading(tmp_path / "a.tar", decode=True)
    assert (first["__key__"], second.pop("__key__")) == ("000000000", "000000001")
    assert_same(second.pop("image.npy"), image)
    assert second.pop("x.npy").tolist() == [1, 2]
    assert second == {"cls": -3, "meta.id": 200, "meta.score.npy": 0.5, "txt": "é"}


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        ([{"x": None}], 'field "x"'),
        ([{"jpg": b"", "JPG": b""}], 'field "JPG"'),
        ([{"__key__": "a.b", "x": b""}], '"a.b" as field "__key__"'),
        ([{"__key__": "a", "x": b""}] * 2, 'element 1: .*"a" as field "__key__"'),
        ([{"__key__": 3, "x": b""}], 'field "__key__"'),
        ([{"__key__": "a"}], "no fields"),
    ],
)
def test_an_export_names_the_field_that_does_not_fit(store, tmp_path, elements, words):
    assert re.search(words, export_refusal(store(elements), tmp_path / "a.tar"))


def test_a_repeated_extension_is_refused(stash, tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes([("a.jpg", b""), ("a.JPG", b"")]))
    assert 'offset 512: sample "a" has two files' in refusal(stash, tmp_path / "a.tar")


def test_a_cut_or_damaged_shard(memory_stash, tmp_path):
    whole = tar_bytes([(f"{i}.bin", random_array("u1", (500,)).tobytes()) for i in range(3)])
    path = tmp_path / "a.tar"
    for size in range(0, 3 * 1024 + 512, 128):
        path.write_bytes(whole[:size])
        assert f"at offset {size // 1024 * 1024}:" in refusal(memory_stash, path, ts.DataLoss)
    for offset in range(1024, 1024 + 512, 37):
        path.write_bytes(flipped(whole, offset))
        assert "at offset 1024:" in refusal(memory_stash, path, ts.DataLoss)
    path.write_bytes(whole[:1024] + bytes(512) + whole[1536:])
    refusal(memory_stash, path, ts.DataLoss)

    zipped = gzip.compress(whole, mtime=0)
    for offset in [*range(10, len(zipped), 47), len(zipped) - 6]:
        for content in (zipped[:offset], flipped(zipped, offset)):
            path.write_bytes(content)
            refusal(memory_stash, path, ts.DataLoss)
