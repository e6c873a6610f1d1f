"""TFRecord files of tf.train.Example messages.

The format is small enough to encode by hand, which spares the CLI TensorFlow's import.
"""

import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

import google_crc32c

Example = Mapping[str, bytes | int]

# Field numbers in TensorFlow's feature.proto.
_BYTES_LIST = 1
_INT64_LIST = 3


def write(path: Path, examples: Iterable[Example]) -> int:
    """Write one shard and return how many examples it holds."""
    count = 0
    with path.open("wb") as shard:
        for example in examples:
            shard.write(frame(encode(example)))
            count += 1
    return count


class Recorder:
    """Does `frame(encode(...))` for one bytes feature and one number, several times as fast.

    All that surrounds the bytes depends only on their length and the number, so it is remembered.
    """

    def __init__(self, bytes_key: str, number_key: str) -> None:
        self._keys = bytes_key, number_key
        self._around = lru_cache(maxsize=4096)(self._surroundings)

    def __call__(self, content: bytes, number: int) -> bytes:
        header, before, after = self._around(len(content), number)
        payload = before + content + after
        return header + payload + _checksum(payload)

    def _surroundings(self, size: int, number: int) -> tuple[bytes, bytes, bytes]:
        bytes_key, number_key = self._keys
        payload = encode({bytes_key: bytes(size), number_key: number})
        following = _entry(number_key, number) if number_key > bytes_key else b""
        length = struct.pack("<Q", len(payload))
        before = payload[: len(payload) - len(following) - size]
        return length + _checksum(length), before, following


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def encode(example: Example) -> bytes:
    """Serialise as TensorFlow does when it is asked to be deterministic: sorted by name."""
    return _field(1, b"".join(_entry(name, example[name]) for name in sorted(example)))


def _entry(name: str, value: bytes | int) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, _feature(value)))


def _feature(value: bytes | int) -> bytes:
    if isinstance(value, bytes):
        return _field(_BYTES_LIST, _field(1, value))
    (twos_complement,) = struct.unpack("<Q", struct.pack("<q", value))
    return _field(_INT64_LIST, _field(1, _varint(twos_complement)))


def _field(number: int, body: bytes) -> bytes:
    length_delimited = 2
    return _varint(number << 3 | length_delimited) + _varint(len(body)) + body


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _checksum(data: bytes) -> bytes:
    crc: int = google_crc32c.value(data)
    rotated = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated + 0xA282EAD8) & 0xFFFFFFFF)
