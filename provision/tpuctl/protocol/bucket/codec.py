"""Encodes frozen dataclasses as JSON records. Each kind of record has its own format number.

A new field with a default needs no new number: readers ignore what they do not know. For any other
change, the class raises its `FORMAT` (a ClassVar, 1 if absent) and gets a static method
`upgrade(fields, version)`, which turns the JSON of an earlier format into that of the current one.
Agents that are already running refuse that kind of record from then on, and only that kind. A
record that must be written for them has a method `downgrade(fields)`, which does the reverse.
"""

import dataclasses
import functools
import json
import types
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


class BadRecord(ValueError):
    pass


class NewerFormat(BadRecord):
    pass


def encode(record: Any) -> bytes:
    fields = {"format": _format(type(record)), **dataclasses.asdict(record)}
    if hasattr(record, "downgrade"):
        fields = record.downgrade(fields)
    return json.dumps(fields, separators=(",", ":")).encode()


def decode(kind: type[T], data: bytes | str, source: str) -> T:
    """Parse a record. `source` names it in errors. Unknown fields are ignored."""
    return cast(T, _decode(cast(Any, kind), data, source))


# Polls mostly read the same bytes again, and records are frozen.
@functools.lru_cache(maxsize=512)
def _decode(kind: Any, data: bytes | str, source: str) -> Any:
    current = _format(kind)
    try:
        fields = json.loads(data)
        version = fields["format"]
        if version <= current:
            return _build(kind, fields if version == current else kind.upgrade(fields, version))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise BadRecord(f"{source} is damaged ({error}).") from error
    raise NewerFormat(f"{source} has format {version}, and this tpuctl reads up to {current}.")


def _format(kind: type) -> int:
    return getattr(kind, "FORMAT", 1)


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _build(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None else _build(arguments[0], value)
    if origin is Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, list):
        return tuple(_build(arguments[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: _build(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = _hints(kind)
        return kind(**{key: _build(hints[key], value[key]) for key in hints if key in value})
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is kind:
        return value
    raise TypeError(f"unexpected value {value!r}")
