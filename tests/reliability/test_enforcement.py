"""The daemon checks and swaps by itself, whatever a client has done."""

import itertools
import struct

import numpy as np
import pytest
import wire

import tensorstash as ts

CHECKS, BIG_ENDIAN = 16, 18
INT64, UINT16, COMPLEX64, BYTES, VARIANT = 7, 9, 16, 1, 35
CHUNK_VALUES = 2**17
CLOSE = wire.request(wire.CLOSE)
# EmbeddingBag(0, 1, table_height=10)
BAG = b"\1" + wire.sized(b"0") + wire.sized(b"1") + b"\0" + wire.varint(10) + b"\1"


def vectors(*dtypes):
    return wire.tuple_schema([bytes([0, 0, dtype, 1]) for dtype in dtypes])


def bag(index, ids, first=True, order="<"):
    arrays = [np.array(values, f"{order}i8") for values in (ids, [0, len(ids)])]
    extents = [index, *(number for array in arrays for number in (array.size, array.nbytes))]
    schema = wire.sized(vectors(INT64, INT64)) if first else b""
    return b"\0" + schema + b"".join(map(wire.varint, extents)) + b"".join(array.tobytes() for array in arrays)


def in_frames(element):
    """For a bag with three chunks of indices."""
    cuts = [0, *(len(element) - 16 - left * CHUNK_VALUES * 8 for left in (2, 1)), len(element)]
    return b"".join(wire.frame(wire.DATA, element[start:end]) for start, end in itertools.pairwise(cuts))


def open_writer(daemon, *options):
    peer = wire.Peer(daemon)
    try:
        peer.call(wire.request(wire.OPEN_WRITER, wire.field(1, b"made"), *options))
    except ts.Error:
        peer.close()
        raise
    return peer


def stored(daemon):
    with ts.connect(daemon.address) as stash:
        stash.writer("made", "resume").close()
        assert stash.dataset("made").verify().ok
        return list(stash.dataset("made"))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("good_in_frame", [0, 2])
def test_those_before_a_bad_element_are_stored_and_none_after(daemon, order, good_in_frame):
    bad = 1 + good_in_frame
    frames = [[0], range(1, bad + 2), [bad + 2]]
    sent = b"".join(
        wire.frame(wire.DATA, b"".join(bag(i, [1, 10 if i == bad else i], i == indices[0], order) for i in indices))
        for indices in frames
    )
    with (
        open_writer(daemon, wire.field(CHECKS, BAG), wire.field(BIG_ENDIAN, int(order == ">"))) as peer,
        pytest.raises(ts.InvalidArgument, match=f'element {bad}: field "0" has 10 at position 1'),
    ):
        peer.call(sent + CLOSE)
    assert [ids.tolist() for ids, _ in stored(daemon)] == [[1, i] for i in range(bad)]


@pytest.mark.parametrize(("order", "position"), [("<", 0), (">", CHUNK_VALUES), ("<", 3 * CHUNK_VALUES - 1)])
def test_an_element_that_spans_frames(daemon, order, position):
    good = np.arange(3 * CHUNK_VALUES) % 10
    bad = good.copy()
    bad[position] = -1
    with (
        open_writer(daemon, wire.field(CHECKS, BAG), wire.field(BIG_ENDIAN, int(order == ">"))) as peer,
        pytest.raises(ts.InvalidArgument, match=f'element 1: field "0" has -1 at position {position};'),
    ):
        peer.call(in_frames(bag(0, good, order=order)) + in_frames(bag(1, bad, order=order)) + CLOSE)
    [(ids, _)] = stored(daemon)
    assert np.array_equal(ids, good)


def test_stored_checks_bind_a_writer_that_names_none(daemon):
    with open_writer(daemon, wire.field(CHECKS, BAG)) as peer:
        peer.call(CLOSE)
    with open_writer(daemon, wire.field(2, 2)) as extending, pytest.raises(ts.InvalidArgument, match="element 0: "):
        extending.call(wire.frame(wire.DATA, bag(0, [10])) + CLOSE)


@pytest.mark.parametrize("option", [wire.field(CHECKS, BAG[:-1]), wire.field(CHECKS + 1, 101)])
def test_malformed_checks_are_refused(daemon, option):
    with pytest.raises(ts.InvalidArgument, match="check"):
        open_writer(daemon, option)


def test_big_endian_numbers_are_swapped_and_strings_are_not(daemon):
    fields = [struct.pack("<2I", 1, 2) + b"abc", struct.pack(">2H", 1, 258), struct.pack(">4f", 1, 2, 3, 4)]
    extents = [number for content in fields for number in (2, len(content))]
    element = wire.first_element(vectors(BYTES, UINT16, COMPLEX64), extents, b"".join(fields))
    with open_writer(daemon, wire.field(BIG_ENDIAN, 1)) as peer:
        peer.call(wire.frame(wire.DATA, element) + CLOSE)
    [arrays] = stored(daemon)
    assert [array.tolist() for array in arrays] == [[b"a", b"bc"], [1, 258], [1 + 2j, 3 + 4j]]


@pytest.mark.parametrize(
    ("dtype", "length", "error", "message"),
    [(BYTES, ">I", ts.InvalidArgument, "must be little-endian"), (VARIANT, "<I", ts.Unimplemented, "variant")],
)
def test_what_a_big_endian_writer_may_not_send(daemon, dtype, length, error, message):
    element = wire.first_element(vectors(dtype), [1, 5], struct.pack(length, 1) + b"a")
    with open_writer(daemon, wire.field(BIG_ENDIAN, 1)) as peer, pytest.raises(error, match=message):
        peer.call(wire.frame(wire.DATA, element) + CLOSE)
    assert stored(daemon) == []
