"""Encodes tf.train.Example messages as the records of a TFRecord file.

The format is small enough to encode by hand, which spares the CLI the import of TensorFlow,
and is several times as fast as building each message with protobuf.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, islice
from pathlib import Path

import google_crc32c

# Field numbers in TensorFlow's feature.proto.
_BYTES_LIST = 1
_INT64_LIST = 3

_CRC = struct.Struct("<I")
# With more, malloc gives the copies' pages back to the kernel, and faults them in again each time.
_WRITE_BYTES = 1 << 16


def write_at(
    path: Path,
    offset: int,
    keys: tuple[str, str],
    numbers: Sequence[int],
    usual_size: int,
    contents: Iterable[bytes],
) -> None:
    """Write a record for each number and content, starting at this offset of the file."""
    encode, step, rest = _encoder(*keys), max(1, _WRITE_BYTES // usual_size), iter(contents)
    with path.open("r+b") as file:
        file.seek(offset)
        for at in range(0, len(numbers), step):
            file.write(encode(list(islice(rest, step)), numbers[at : at + step]))
        file.truncate()


class BatchEncoder:
    """Returns the records of many examples, each of some bytes and a number from 0.

    The rest depends only on the lengths of the two, so it is remembered.
    """

    def __init__(self, bytes_key: str, number_key: str) -> None:
        self._bytes_key = bytes_key.encode()
        # Sorted by name, as TensorFlow does when it is asked to be deterministic.
        self._is_number_last = number_key > bytes_key
        self._entry = lru_cache(maxsize=4096)(
            partial(_number_entry, _field(1, number_key.encode()))
        )
        self._framing = lru_cache(maxsize=4096)(self._build_framing)

    def __call__(self, contents: Sequence[bytes], numbers: Sequence[int]) -> bytes:
        # Each step is one loop in C, which is several times as fast as one in Python.
        entries = list(map(self._entry, numbers))
        framings = map(self._framing, map(len, contents), map(len, entries))
        headers, wholes, starts = zip(*framings, strict=True)
        fields = (
            (starts, contents, entries) if self._is_number_last else (entries, starts, contents)
        )
        payloads = list(map(b"".join, zip(wholes, *fields, strict=True)))
        checksums = map(masked_crc, payloads)
        return b"".join(chain.from_iterable(zip(headers, payloads, checksums, strict=True)))

    def _build_framing(self, size: int, entry_size: int) -> tuple[bytes, bytes, bytes]:
        """Return the record's header, the start of the message, and that of the bytes' entry."""
        # From the inside out: the value, its list, the feature and the entry; then the whole.
        start = _field_start(_BYTES_LIST, _field_start(1, b"", size), size)
        start = _field_start(1, _field(1, self._bytes_key) + _field_start(2, start, size), size)
        whole = _field_start(1, b"", inner := len(start) + size + entry_size)
        length = struct.pack("<Q", len(whole) + inner)
        return length + masked_crc(length), whole, start


_encoder = cache(BatchEncoder)


def _number_entry(key_field: bytes, number: int) -> bytes:
    value = _varint(number)
    return _number_start(key_field, len(value)) + value


@cache
def _number_start(key_field: bytes, size: int) -> bytes:
    feature = _field_start(_INT64_LIST, _field_start(1, b"", size), size)
    return _field_start(1, key_field + _field_start(2, feature, size), size)


def _field(number: int, body: bytes) -> bytes:
    return _field_start(number, body, 0)


def _field_start(number: int, start: bytes, more: int) -> bytes:
    """A field whose body is `start` and then `more` bytes, without those."""
    length_delimited = 2
    return _varint(number << 3 | length_delimited) + _varint(len(start) + more) + start


def _varint(number: int) -> bytes:
    if number <= 0x7F:
        return number.to_bytes()
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def masked_crc(data: bytes) -> bytes:
    """TFRecord's checksum: a CRC32C, rotated and offset."""
    crc = google_crc32c.value(data)
    return _CRC.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
