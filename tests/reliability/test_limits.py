import contextlib
import functools
import os
import random
import re
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
import wire
from rig import GIB, KIB, MIB, SOAK, cap, in_child, keys_in, memory, rounds, write
from wire import Peer, array_schema, field, first_element, frame, request, tuple_schema

import tensorstash as ts
from waiting import wait_until

ROOT = Path(__file__).parents[2]


def value_of(text):
    """Of a product of sizes, as the header or the manual writes it."""
    text = re.sub(r"uint64_t\{1\}", "1", text.replace("'", "").replace(",", ""))
    text = re.sub(r"(\d) (KiB|MiB)", r"\1 * \2", text)
    return eval(text, {"KiB": KIB, "MiB": MIB})


LIMITS = {
    name: value_of(value)
    for name, value in re.findall(r"^constexpr \w+ ([a-z_]+) = (.*);", (ROOT / "codec/limits.h").read_text(), re.M)
}


def test_the_manual_lists_every_limit():
    rows = re.findall(r"^\| `(\w+)` \| (\d[^|]*) \|", (ROOT / "docs/reliability.md").read_text(), re.M)
    assert {name: value_of(value) for name, value in rows} == LIMITS != {}


def nested(depth):
    return functools.reduce(lambda inner, _: (inner,), range(depth), 1)


def cyclic():
    value = []
    value.append(value)
    return value


def doubling(depth):
    """Tiny in memory, and vast once it is spelled out."""
    return functools.reduce(lambda inner, _: (inner, inner), range(depth), 1)


# The limit that each passes, and how to make it.
OVERSIZED = {
    "one byte over": ("element_bytes", lambda: np.zeros(4 * GIB, np.uint8)),
    "a broadcast view": ("element_bytes", lambda: np.broadcast_to(np.float32(0), (1 << 20, 1 << 20))),
    "an expanded tensor": ("element_bytes", lambda: torch.zeros(1).expand(1 << 20, 1 << 20)),
    "a sum of fields": ("element_bytes", lambda: (np.zeros(GIB, np.uint8),) * 4),
    "a sum of views": ("element_bytes", lambda: (np.broadcast_to(np.uint8(0), GIB),) * 4),
    "a sum of strings": ("element_bytes", lambda: [bytes(MIB)] * 4096),
    "rank": ("rank", lambda: torch.zeros([1] * (LIMITS["rank"] + 1))),
    "fields": ("nodes", lambda: dict.fromkeys(range(LIMITS["nodes"]))),
    "shared containers": ("nodes", lambda: doubling(60)),
    "nesting": ("nesting", lambda: nested(LIMITS["nesting"] + 1)),
    "a cycle": ("nesting", cyclic),
    "dimensions": ("extents", lambda: (np.zeros([1] * 31),) * (LIMITS["extents"] // 32 + 1)),
    "keys": ("schema_bytes", lambda: {"k" * LIMITS["schema_bytes"]: 1}),
    "shared keys": ("schema_bytes", lambda: ({"k" * (MIB // 2): 1},) * 10_000),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_the_client_refuses_an_oversized_element_and_goes_on(daemon, case):
    limit, make = OVERSIZED[case]

    def refused():
        value = make()
        cap(os.getpid())
        with daemon.connect().writer("data") as writer:
            writer.append(1)
            with pytest.raises(ts.OutOfRange, match="contains itself" if make is cyclic else str(LIMITS[limit])):
                writer.append(value)
            writer.append(2)

    in_child(refused)
    assert list(daemon.connect().dataset("data")) == [1, 2]


def test_what_is_just_within_the_limits_comes_back(daemon, decode):
    stash, name = daemon.connect(decode), "n" * LIMITS["name_bytes"]
    metadata = "m" * (LIMITS["metadata_bytes"] - len('""'))
    values = [dict.fromkeys(range(LIMITS["nodes"] - 1)), nested(LIMITS["nesting"]), {"k" * (MIB - 16): 1}]
    with stash.writer(name, metadata=metadata) as writer:
        for value in values:
            writer.append(value)
    assert list(stash.dataset(name)) == values
    assert stash.dataset(name).metadata == metadata


@pytest.mark.parametrize("limit", ["name_bytes", "metadata_bytes", "elements"])
def test_an_oversized_writer_is_refused_by_the_client_and_by_the_daemon(daemon, limit):
    over = LIMITS[limit] + 1
    options, fields = {
        "name_bytes": lambda: ({"name": "n" * over}, field(1, b"n" * over)),
        "metadata_bytes": lambda: ({"name": "n", "metadata": "m" * over}, field(1, b"n") + field(5, b"m" * over)),
        "elements": lambda: ({"name": "n", "length": over}, field(1, b"n") + field(6, over)),
    }[limit]()
    cap(daemon.pid)
    with pytest.raises(ts.OutOfRange, match=str(LIMITS[limit])):
        daemon.connect().writer(**options)
    with Peer(daemon) as peer, pytest.raises(ts.OutOfRange, match=str(LIMITS[limit])):
        peer.call(request(wire.OPEN_WRITER, fields))
    assert daemon.listing() == []


def test_a_length_costs_no_memory_before_its_elements_come(daemon):
    cap(daemon.pid)
    writer = daemon.connect().writer("data", length=LIMITS["elements"])
    writer.put(5, 1)
    writer.flush()
    writer.abandon()


def elements(*arguments, **options):
    return frame(wire.DATA, first_element(*arguments, **options))


BYTE = array_schema(0)
# What follows one good element, the error, and words from its message.
BAD_FRAMES = {
    "element bytes": (elements(array_schema(1), [4 * GIB] * 2, index=1), ts.OutOfRange, LIMITS["element_bytes"]),
    "overflow": (elements(array_schema(2), [1 << 40, 1 << 40, 0], index=1), ts.OutOfRange, "overflows"),
    "rank": (elements(array_schema(255), [1] * 256, index=1), ts.OutOfRange, LIMITS["rank"]),
    "nodes": (elements(tuple_schema([BYTE] * LIMITS["nodes"]), []), ts.OutOfRange, LIMITS["nodes"]),
    "nesting": (elements(b"\2\1" * 100_000 + BYTE, [1]), ts.OutOfRange, LIMITS["nesting"]),
    "extents": (elements(tuple_schema([array_schema(254)] * 515), []), ts.OutOfRange, LIMITS["extents"]),
    "schema bytes": (elements(bytes(MIB + 1), []), ts.OutOfRange, LIMITS["schema_bytes"]),
    "frame bytes": (wire.header(wire.DATA, LIMITS["frame_bytes"] + 1), ts.OutOfRange, LIMITS["frame_bytes"]),
    "a claim of 4 GB": (wire.header(wire.CONTROL, 4 * GIB - 1), ts.OutOfRange, LIMITS["frame_bytes"]),
    "another protocol": (b"GET / HTTP/1.1\r\n\r\n", ts.InvalidArgument, "does not speak"),
    "not a request": (frame(wire.CONTROL, b"\xff" * 9), ts.InvalidArgument, "malformed"),
    "a reader's request": (request(wire.STATUS), ts.InvalidArgument, "out of place"),
    "size against shape": (elements(array_schema(1), [3, 2], b"ab", index=1), ts.InvalidArgument, "has 2 bytes"),
    "short data": (elements(array_schema(1), [3, 3], b"ab", index=1), ts.InvalidArgument, "malformed"),
    "a gap": (elements(BYTE, [1], b"a", index=2), ts.InvalidArgument, "in place of 1"),
    "an unknown dtype": (elements(bytes([0, 0, 99, 0]), [1], b"a", index=1), ts.InvalidArgument, "dtype"),
    "half an element": (elements(array_schema(1), [GIB] * 2, index=1), ts.InvalidArgument, "middle of an element"),
}


@pytest.mark.parametrize("case", BAD_FRAMES)
def test_the_daemon_refuses_a_bad_frame_and_keeps_what_came_before(daemon, case):
    bad, error, words = BAD_FRAMES[case]
    cap(daemon.pid)
    with Peer(daemon) as peer:
        peer.open_writer("data")
        with pytest.raises(error, match=str(words)):
            peer.call(elements(BYTE, [1], b"x") + bad + request(wire.CLOSE))
    stash = daemon.connect()
    assert "data" not in stash
    stash.writer("data", mode="resume").close()
    assert list(stash.dataset("data")) == [ord("x")]


@pytest.mark.parametrize(
    ("first", "error", "words"),
    [
        (request(wire.STATUS), ts.InvalidArgument, "must be a hello"),
        (request(wire.HELLO, field(1, 99)), ts.Unimplemented, "protocol 99"),
        (frame(wire.DATA, b"abc"), ts.InvalidArgument, "no writer"),
        (wire.header(wire.CONTROL, 4 * GIB - 1), ts.OutOfRange, "over the limit"),
    ],
)
def test_the_daemon_refuses_a_bad_greeting(daemon, first, error, words):
    cap(daemon.pid)
    with Peer(daemon, greet=False) as peer, pytest.raises(error, match=words):
        peer.call(first)


def test_a_read_past_the_end_is_refused(daemon):
    stash = daemon.connect()
    write(stash, "data", range(3))
    with Peer(daemon) as peer:
        for index in [3, 1 << 61, (1 << 64) - 1]:
            with pytest.raises(ts.Error, match=f"element {index} "):
                peer.call(wire.read_request(stash.info("data")["version"], [0, index]))


def test_claims_cost_no_memory(daemon, cleanup):
    # The first write starts the pools' threads and brings in their code, which is no claim's cost. Nor is a writer.
    write(daemon.connect(), "first", range(10))
    cap(daemon.pid)
    largest = [LIMITS["element_bytes"]] * 2
    claims = [
        wire.header(wire.DATA, 4 * GIB - 1),
        wire.header(wire.DATA, LIMITS["frame_bytes"]) + b"\0",
        wire.header(wire.CONTROL, LIMITS["frame_bytes"]) + b"\0",
        elements(array_schema(1), largest),
    ]
    peers = {cleanup.enter_context(Peer(daemon)): claim for claim in claims * 40}
    for number, peer in enumerate(peers):
        peer.open_writer(f"claim {number}")
    before = memory(daemon.pid, "VmHWM")
    for peer, claim in peers.items():
        peer.sendall(claim)
    write(daemon.connect(), "data", range(10))
    assert memory(daemon.pid, "VmHWM") - before < 16 * MIB


def test_a_caches_writer_holds_only_so_many_indices(daemon):
    def claim(count):
        return wire.request(wire.CLAIM, wire.field(1, b"".join(map(wire.varint, range(count)))))

    with Peer(daemon) as peer:
        peer.call(wire.request(wire.OPEN_WRITER, wire.field(1, b"data"), wire.field(6, 1 << 20), wire.field(7, b"key")))
        peer.call(claim(16_384))
        with pytest.raises(ts.InvalidArgument, match="at most 16384 indices"):
            peer.call(claim(16_385))


def test_garbled_conversations_harm_nobody_else(daemon, tally):
    stash, chance = daemon.connect(), random.Random(5)
    write(stash, "kept", range(20))
    version = stash.info("kept")["version"]
    pair = tuple_schema([array_schema(2), array_schema(1)])
    conversations = [
        request(wire.OPEN, field(1, b"kept"), field(3, 1)) + wire.read_request(version, [3, 1, 4]),
        request(wire.OPEN_WRITER, field(1, b"new"), field(2, 1), field(3, 1), field(4, 1))
        + elements(pair, [2, 3, 6, 4, 4], b"0123456789")
        + request(wire.FLUSH)
        + request(wire.CLOSE),
    ]
    cap(daemon.pid, more_seconds=60)
    for _ in range(rounds(300, 5000)):
        garbled = bytearray(chance.choice(conversations))
        for _ in range(chance.randint(1, 3)):
            garbled[chance.randrange(len(garbled))] = chance.choice([0, 1, 127, 128, 255, chance.randrange(256)])
        with Peer(daemon) as peer, contextlib.suppress(ConnectionResetError):
            peer.sendall(garbled)
            peer.shutdown(1)
            while peer.recv(MIB):
                pass
        tally["garbled conversations"] += 1
    assert keys_in(stash.dataset("kept")) == list(range(20))
    for name in stash.list():
        assert stash.dataset(name).verify()


def test_one_connection_too_many_is_refused(daemon, cleanup):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < LIMITS["connections"] + 500:
        pytest.skip(f"a process may have only {hard} descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    stash = daemon.connect()
    wait_until(lambda: stash.status()["connections"] == 1, "closed connections still count")
    cap(daemon.pid)
    peers = [cleanup.enter_context(Peer(daemon)) for _ in range(LIMITS["connections"] - 1)]
    with pytest.raises(ts.ResourceExhausted, match=f"{LIMITS['connections']} connections"):
        daemon.connect()
    peers[0].close()
    wait_until(lambda: stash.status()["connections"] < LIMITS["connections"], "closed connections still count")
    daemon.connect()


def need_memory(size):
    available = int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1]) * KIB
    if available < size:
        pytest.skip(f"this needs {size // GIB} GiB of free memory")


def test_a_dataset_and_a_batch_over_4_gib(daemon, tally):
    """The soak leaves it uncompressed, so that it is as large on disk, and takes the batch by each path."""
    need_memory(rounds(6, 11) * GIB)
    length, row = 66, np.zeros(64 * MIB // 8, np.int64)
    marks = slice(None, None, 4099)
    expected = np.arange(length)[:, None] << 32 | np.arange(row.size)[marks]
    with daemon.connect().writer("large", codec=rounds("snappy", "none"), filters=False) as writer:
        for index in range(length):
            row[marks] = expected[index]
            writer.append(row)
    for decode in ["mapped", "client", "daemon"]:
        dataset = daemon.connect(decode).dataset("large")
        assert np.array_equal(dataset[length - 1], row)
        if SOAK or decode == "mapped":
            batch = dataset.batch(range(length)[::-1])
            assert batch.nbytes > 4 * GIB
            assert np.array_equal(batch[::-1, marks], expected) and np.array_equal(batch[0], row)
            assert batch.sum() == expected.sum()
            tally["batches over 4 GiB"] += 1
            del batch
    assert dataset.info()[rounds("raw_bytes", "disk_bytes")] > 4 * GIB
    del dataset
    daemon.connect().delete("large")
    daemon.wait_until_empty()


@pytest.mark.skipif(not SOAK, reason="takes 4 GiB and several seconds; tools/soak runs it")
def test_the_largest_element_comes_back(daemon):
    need_memory(6 * GIB)
    largest = np.zeros(LIMITS["element_bytes"], np.uint8)
    marks = np.r_[0 : largest.size : 16 * MIB + 1, largest.size - 1]
    largest[marks] = marks % 255 + 1
    cap(daemon.pid, more_seconds=120)
    with daemon.connect().writer("largest") as writer:
        writer.append(largest)
    found = daemon.connect().dataset("largest")[0]
    assert found.shape == largest.shape and np.count_nonzero(found) == marks.size
    assert np.array_equal(found[marks], largest[marks])
