"""Frames made by hand, for what the client library would never send. The numbers are codec/protocol.proto's."""

import socket
import struct

import tensorstash as ts
from waiting import PATIENCE_SECONDS

CONTROL, DATA = b"TSTC", b"TSTD"
HELLO, STATUS, INFO, OPEN, READ, OPEN_WRITER, FLUSH, CLOSE = 1, 2, 4, 10, 12, 20, 21, 22
OPEN_SEGMENT, CHECK_FILES, PROGRESS, PREFETCH, STORED_ORDER, CLAIM = 11, 13, 14, 16, 17, 26
_ERRORS = {
    1: ts.InvalidArgument,
    2: ts.OutOfRange,
    3: ts.NotFound,
    6: ts.DataLoss,
    7: ts.ResourceExhausted,
    8: ts.PermissionDenied,
    10: ts.Unimplemented,
}


def varint(value):
    out = bytearray()
    while value >= 128:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def sized(content):
    return varint(len(content)) + content


def field(number, value=b""):
    return varint(number << 3) + varint(value) if isinstance(value, int) else varint(number << 3 | 2) + sized(value)


def _fields(message):
    """The last value of each field, in a message of varints and byte strings."""
    rest, found = iter(message), {}

    def number():
        byte = next(rest)
        return byte if byte < 128 else byte & 127 | number() << 7

    try:
        while True:
            tag, value = number(), number()
            found[tag >> 3] = bytes([next(rest) for _ in range(value)]) if tag & 7 == 2 else value
    except StopIteration:
        return found


def header(kind, size):
    return struct.pack("<I", size) + kind


def frame(kind, payload):
    return header(kind, len(payload)) + payload


def request(kind, *fields):
    return frame(CONTROL, field(kind, b"".join(fields)))


def read_request(version, indices):
    return request(READ, field(1, version.encode()), field(2, b"".join(map(varint, indices))), field(4, 1))


def array_schema(rank):
    """A leaf that is an array of uint8."""
    return bytes([0, 0, 8]) + varint(rank)


def tuple_schema(children):
    return bytes([2]) + varint(len(children)) + b"".join(children)


def first_element(schema, extents, data=b"", index=0):
    """An element that starts a frame. An array's extents are its shape, then its size in bytes."""
    return varint(0) + sized(schema) + varint(index) + b"".join(map(varint, extents)) + data


class Peer(socket.socket):
    """A connection to a test's own daemon, or to its socket."""

    def __init__(self, daemon, greet=True):
        super().__init__(socket.AF_UNIX)
        self.connect(str(getattr(daemon, "socket", daemon)))
        self.settimeout(PATIENCE_SECONDS)
        if greet:
            try:
                self.call(request(HELLO, field(1, 1)))
            except ts.Error:
                self.close()
                raise

    def open_writer(self, name):
        self.call(request(OPEN_WRITER, field(1, name.encode())))

    def call(self, frames):
        """Sends bytes, and raises the error in the next reply, if it holds one."""
        self.sendall(frames)
        kind = None
        while kind != CONTROL:
            size, kind = struct.unpack("<I4s", self._receive(8))
            payload = self._receive(size)
        if error := _fields(_fields(payload).get(1, b"")):
            raise _ERRORS.get(error[1], ts.Error)(error[2].decode())

    def _receive(self, size):
        received = bytearray()
        while len(received) < size:
            piece = self.recv(size - len(received))
            if not piece:
                raise ConnectionResetError("the daemon hung up without a reply")
            received += piece
        return received
