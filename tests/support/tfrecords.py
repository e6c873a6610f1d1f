"""Writes any TFRecord file, the plain way: one record at a time."""

import struct

from tpuctl.data.tfrecord.writer import masked_crc


def write(path, examples):
    """Write one shard and return how many examples it holds."""
    records = [frame(encode(example)) for example in examples]
    path.write_bytes(b"".join(records))
    return len(records)


def frame(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def encode(example):
    entries = (
        _field(1, name.encode()) + _field(2, _list(example[name])) for name in sorted(example)
    )
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def _list(value):
    if isinstance(value, bytes):
        return _field(1, _field(1, value))
    return _field(3, _field(1, _varint(value % 2**64)))


def _field(number, body):
    return bytes([number << 3 | 2]) + _varint(len(body)) + body


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
