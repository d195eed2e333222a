"""TensorFlow's formats built by hand, so that a test can write what TensorFlow never would."""

import struct

import numpy as np

import tensorstash as ts

FLOAT, INT32, UINT8, STRING, INT64, BOOL, RESOURCE, VARIANT = 1, 3, 4, 7, 9, 10, 20, 21


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def header(dtype, shape):
    """How a TensorProto and a component's metadata both start."""
    return field(1, dtype) + field(2, b"".join(field(2, field(1, size)) for size in shape))


def snappy(data):
    """One literal."""
    return varint(len(data)) + bytes([61 << 2]) + struct.pack("<H", len(data) - 1) + data


def compressed_element(block, *metadata):
    return field(1, block) + b"".join(field(2, each) for each in metadata)


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record(payload, length=None):
    length = struct.pack("<Q", len(payload) if length is None else length)
    return length + checksum(length) + payload + checksum(payload)


def example(**features):
    return field(1, b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in features.items()))


def numbered(*numbers):
    """A TFRecord file of Examples that each hold one of these as "n"."""
    return b"".join(record(example(n=field(3, field(1, varint(number))))) for number in numbers)


def exactly(value):
    """A value in a form that compares equal only if its structure, dtypes, shapes and bits are the same."""
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [exactly(item) for item in value]
    if value is None:
        return None
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype == object:
        return array.shape, [(isinstance(item, ts.Variant), bytes(item)) for item in array.flat]
    return str(array.dtype), array.shape, array.tobytes()
