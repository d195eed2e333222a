"""What both kinds of store promise."""

import random
import time
from pathlib import Path

import pytest
from object_driver import Failure

DATA = random.Random(1).randbytes(9 << 20)
AWKWARD = ["a b", "a+b", "100%", "%2F", "q?x=1&y#z", "<&>\"'", "é雪🙂", "x:=,;@$*~", " ", "t\tn\n", "n" * 255]


@pytest.fixture(params=["folder", "s3"])
def connect(request, open_store, tmp_path, prefix):
    """Opens the same store each time, as another host would."""
    place = f"{prefix} +%41é&?#"
    if request.param == "folder":
        (tmp_path / place).mkdir()
        return lambda: open_store(f"file://{tmp_path}/{place}/")
    server = request.getfixturevalue("server")
    return lambda: open_store(server.url(f"{place}/"), server.environment)


@pytest.fixture
def store(connect):
    return connect()


@pytest.mark.parametrize("size", [0, 1, 70_000, len(DATA)])
def test_objects_come_back(store, size):
    store.put("a/b", DATA[:size])
    assert max(store.progress, default=0) == size
    assert store.get_tagged("a/b") == (DATA[:size], store.tag_of("a/b"))
    ((key, listed_size, modified),) = store.run("list", "a/")
    assert (key, listed_size) == ("a/b", size)
    assert abs(modified - time.time()) < 120


def test_an_object_may_look_like_an_error(store):
    text = b"<Error><Code>InternalError</Code></Error>"
    store.put("a", text)
    assert store.get("a") == store.read("a", 0, len(text)) == text


def test_missing_objects(store):
    store.put("a/other", b"1")
    for key in ("a/b", "c/d/e"):
        assert store.get(key) is None
        assert store.tag_of(key) is None
        store.remove(key)
        for size in (0, 1):
            with pytest.raises(Failure, match=r"^NotFound"):
                store.read(key, 0, size)
    assert store.keys("c/") == store.folders("c/") == []


def test_ranges(store):
    store.put("a", DATA[:1000])
    store.put("empty", b"")
    for offset, size in [(0, 1000), (999, 1), (10, 20), (1000, 0)]:
        assert store.read("a", offset, size) == DATA[offset : offset + size]
    for key, offset, size in [("a", 0, 1001), ("a", 1000, 1), ("a", 5000, 1), ("a", 2**64 - 1, 2), ("empty", 0, 1)]:
        with pytest.raises(Failure, match=r"^DataLoss"):
            store.read(key, offset, size)


def test_many_threads_read_at_once(store):
    store.put("a", DATA)
    calls = [store.call("read", "a", offset=i * 150_001, size=65_536 + i * 20_000) for i in range(48)]
    store.together(*calls)
    for call in calls:
        assert Path(call["file"]).read_bytes() == DATA[call["offset"] : call["offset"] + call["size"]]


@pytest.mark.parametrize("padding", [0, 300_000])
def test_conditional_writes(store, padding):
    one, two, three = (DATA[:padding] + end for end in (b"1", b"2", b"3"))
    assert store.put_if("m", one, "")
    assert not store.put_if("m", two, "")
    assert not store.put_if("m", one, "")
    first = store.tag_of("m")
    assert store.put_if("m", two, first)
    assert not store.put_if("m", three, first)
    data, second = store.get_tagged("m")
    assert data == two
    store.remove("m")
    assert not store.put_if("m", three, second)
    assert store.get("m") is None


def test_one_of_racing_writes_wins(connect):
    hosts = [connect()]
    # Each loser costs SeaweedFS two seconds.
    count, turns = (2, 2) if hosts[0].url.startswith("s3:") else (6, 10)
    hosts += [connect() for _ in range(count - 1)]
    for turn in range(turns):
        tag = hosts[0].tag_of("d/m") or ""
        for number, host in enumerate(hosts):
            host.send(host.call("put_if", "d/m", bytes([turn, number]), tag=tag))
        wins = [host.receive()[0] for host in hosts]
        assert wins.count(True) == 1
        assert hosts[0].get("d/m") == bytes([turn, wins.index(True)])


def test_listings(store):
    keys = ["a-b", "a/x", "a/y/1", "a/y/z/2", "ab/x"]
    for key in keys:
        store.put(key, b"")
    assert store.keys() == keys
    assert store.keys("a/") == keys[1:4]
    assert store.folders() == ["a", "ab"]
    assert store.folders("a/") == ["y"]
    store.remove("a/y/1")
    assert store.keys("a/y/") == ["a/y/z/2"]


def test_awkward_names(store):
    for name in AWKWARD:
        store.put(f"{name}/{name}", name.encode())
    assert store.folders() == sorted(AWKWARD)
    for name in AWKWARD:
        assert store.keys(f"{name}/") == [f"{name}/{name}"]
        assert store.get(f"{name}/{name}") == name.encode()
        store.remove(f"{name}/{name}")
    assert store.keys() == []


def test_bad_keys_are_refused(store):
    for key in ["", "/a", "a/", "a//b", "../a", "a/./b", ".staging/a", "a\0b", "a\\b", "n" * 256]:
        for method in ("put", "get", "remove"):
            with pytest.raises(Failure, match=r"^InvalidArgument"):
                store.run(method, key, b"")
    for folder in ["a", "../", "/"]:
        with pytest.raises(Failure, match=r"^InvalidArgument"):
            store.keys(folder)


def test_a_cancelled_write_leaves_the_old_object(store):
    store.put("a", b"old")
    with pytest.raises(Failure, match="cancelled"):
        store.put("a", DATA, cancel_at=2)
    assert store.get("a") == b"old"
    assert store.keys() == ["a"]


@pytest.mark.parametrize(
    "url", ["", "/tmp/x", "file://x/y", "gs://b", "s3://", "s3:///p", "s3://b/p//q", "s3://b/../p", "s3://k:hidden@b"]
)
def test_bad_urls_are_refused(open_store, url):
    with pytest.raises(Failure, match=r"^InvalidArgument") as failure:
        open_store(url, {"AWS_ENDPOINT_URL": "never used"})
    assert "hidden" not in str(failure.value)
