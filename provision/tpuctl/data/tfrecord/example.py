"""Decodes a tf.train.Example, whoever wrote it, without protobuf's library."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# Field numbers in TensorFlow's feature.proto.
_KINDS = {1: "bytes", 2: "float", 3: "int64"}


class NotExample(Exception):
    """Its message is a clause that starts with "it"."""


@dataclass
class Values:
    kind: str = "empty"
    """bytes, float or int64; empty for a feature that was given no list at all."""
    items: list[Any] = field(default_factory=list)


def decode(payload: bytes) -> dict[str, Values]:
    features = {}
    for number, body in _messages(payload):
        if number == 2:
            raise NotExample("it has a second part, as a tf.train.SequenceExample does")
        _require_first(number)
        for inner, entry in _messages(body):
            _require_first(inner)
            name, values = _entry(entry)
            features[name] = values
    return features


def _entry(entry: bytes) -> tuple[str, Values]:
    name, values = b"", Values()
    for number, body in _messages(entry):
        if number == 2:
            values = _merged(values, body)
        else:
            _require_first(number)
            name = body
    try:
        return name.decode(), values
    except UnicodeDecodeError:
        raise NotExample("it has a feature whose name is not UTF-8") from None


def _merged(values: Values, feature: bytes) -> Values:
    """As in protobuf, a second list of one kind adds to the first, and another kind replaces it."""
    for number, body in _messages(feature):
        if (kind := _KINDS.get(number)) is None:
            raise NotExample(f"it has a list of an unknown kind ({number})")
        values = values if values.kind == kind else Values(kind)
        for inner, wire, item in _fields(body):
            _require_first(inner)
            values.items += _items(kind, wire, item)
    return values


def _items(kind: str, wire: int, body: bytes) -> list[Any]:
    """One number by itself is laid out as a packed list of one is."""
    if kind == "bytes" and wire == _DELIMITED:
        return [body]
    if kind == "float" and wire in (_DELIMITED, _FIXED32) and len(body) % 4 == 0:
        return list(struct.unpack(f"<{len(body) // 4}f", body))
    if kind == "int64" and wire in (_DELIMITED, _VARINT):
        numbers, at = [], 0
        while at < len(body):
            number, at = _varint(body, at)
            numbers.append(number - (number >> 63 << 64))
        return numbers
    raise NotExample(f"it has a {kind} list with something else in it")


def _messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    for number, wire, body in _fields(data):
        if wire != _DELIMITED:
            raise NotExample("it does not have the structure of one")
        yield number, body


def _fields(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        wire = tag & 7
        if wire == _DELIMITED:
            length, at = _varint(data, at)
            end = at + length
        elif wire == _VARINT:
            end = _varint(data, at)[1]
        elif wire in (_FIXED32, _FIXED64):
            end = at + (4 if wire == _FIXED32 else 8)
        else:
            raise NotExample("it is not a protocol buffer")
        if end > len(data):
            raise NotExample("it has a field that runs past its end")
        yield tag >> 3, wire, data[at:end]
        at = end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number & 0xFFFF_FFFF_FFFF_FFFF, at + index + 1
    raise NotExample("it has a truncated number")


def _require_first(number: int) -> None:
    # protobuf would skip an unknown field, and so take any message for an empty Example.
    if number != 1:
        raise NotExample(f"it has a field ({number}) that Example does not define")
