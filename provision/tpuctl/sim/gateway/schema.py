"""Validates parameters and bodies against a discovery document, and normalizes their names.

Compute and Storage may ignore an unknown field or parameter; the simulator rejects it.
"""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from tpuctl.sim.core.call import REST_ONLY_APIS, Json, parse_duration, parse_timestamp
from tpuctl.sim.core.errors import ApiError, invalid_field
from tpuctl.sim.gateway import discovery
from tpuctl.sim.gateway.discovery import Document, Method

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_INTEGER_FORMATS = ("int64", "uint64")

_PARSERS = {"google-datetime": parse_timestamp, "google-duration": parse_duration}
# The TPU client sends enums by number. Discovery lists only their names, in order, and the
# numbers have gaps. Each enum is known here by the two names after the unspecified one.
_SKIPPED_NUMBERS: Mapping[tuple[str, ...], tuple[int, ...]] = {
    ("V2", "V3"): (1, 3, 5, 6, 8),
    ("HEALTHY", "TIMEOUT"): (2,),
    ("CREATING", "READY"): (7,),
}


def parse_query(document: Document, method: Method, raw: str) -> dict[str, Any]:
    query: dict[str, Any] = {}
    for spelling, text in parse_qsl(raw, keep_blank_values=True):
        name = spelling if spelling in method.query else _camel(spelling.removeprefix("$"))
        schema = method.query.get(name) or _unlisted_parameter(document.api, method, name)
        if schema is None:
            raise ApiError(400, f'Unknown name "{spelling}": Cannot bind query parameter.')
        value = _parameter(name, schema, text.partition(";")[0] if name == "alt" else text)
        query[name] = [*query.get(name, ()), value] if schema.get("repeated") else value
    for name, schema in method.query.items():
        if schema.get("required") and name not in query:
            raise ApiError(400, f"Required parameter: {name}", "required")
    return query


def check_path(method: Method, path: Mapping[str, str]) -> None:
    for name, value in path.items():
        pattern = method.path.get(name, {}).get("pattern")
        if pattern and not re.fullmatch(pattern, value):
            raise invalid_field(name, value, f"Must be a match of regex '{pattern}'")


def parse_body(document: Document, method: Method, raw: bytes) -> Json:
    if method.request is None or not raw.strip():
        return {}
    try:
        body = json.loads(raw)
    except ValueError as error:
        raise ApiError(400, f"Invalid JSON payload received. {error}", "parseError") from error
    root = "resource" if document.api == "compute" else method.request.lower()
    checked: Json = _check(document, document.schemas[method.request], body, root)
    return checked


def check_resource(api: str, schema: str, body: Json) -> Json:
    """Check a resource that was given in Python, not in a request. Raises ValueError."""
    source = discovery.document(api)
    try:
        checked: Json = _check(source, source.schemas[schema], json.loads(json.dumps(body)), schema)
    except ApiError as error:
        raise ValueError(error.message) from error
    return checked


def _unlisted_parameter(api: str, method: Method, name: str) -> Json | None:
    """Parameters that Google's own clients send although the documents leave them out."""
    if api == "compute" and name == "returnPartialSuccess" and "pageToken" in method.query:
        return {"type": "boolean"}
    if method.name == "objects.insert" and name == "uploadId":
        return {"type": "string"}
    if method.name == "objects.get" and name == "tensorstore":
        # A random value that TensorStore adds to bypass caches.
        return {"type": "string"}
    return None


def _parameter(name: str, schema: Json, text: str) -> Any:
    if schema["type"] == "boolean":
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
    elif schema["type"] == "integer" or schema.get("format") in _INTEGER_FORMATS:
        if _INTEGER.fullmatch(text):
            return int(text)
    elif text in schema.get("enum", (text,)):
        return text
    raise ApiError(400, f"Invalid value for parameter '{name}': '{text}'.", "invalidParameter")


def _check(document: Document, schema: Json, value: Any, where: str) -> Any:
    if "$ref" in schema:
        schema = document.schemas[schema["$ref"]]
    kind = schema["type"]
    if kind == "object" and isinstance(value, dict):
        return _check_object(document, schema, value, where)
    if kind == "array" and isinstance(value, list):
        items = schema["items"]
        return [_check(document, items, item, f"{where}[{i}]") for i, item in enumerate(value)]
    if "enum" in schema:
        name = _enum_name(schema["enum"], value) if document.api == "tpu" else value
        if name in schema["enum"]:
            return name
        kind = "enum"
    elif kind == "integer" or schema.get("format") in _INTEGER_FORMATS:
        if _INTEGER.fullmatch(str(value)):
            return int(value) if kind == "integer" else str(value)
    elif isinstance(value, str) and (parse := _PARSERS.get(schema.get("format", ""))):
        try:
            parse(value)
        except ValueError as error:
            raise ApiError(400, f"Invalid value at '{where}', {error}") from error
        return value
    elif (
        kind == "any"
        or (kind == "string" and isinstance(value, str))
        or (kind == "boolean" and isinstance(value, bool))
        or (kind == "number" and type(value) in (int, float))
    ):
        return value
    shown = json.dumps(value)[:100]
    raise ApiError(400, f"Invalid value at '{where}' (TYPE_{kind.upper()}), {shown}")


def _check_object(document: Document, schema: Json, value: Json, where: str) -> Json:
    properties, checked = schema.get("properties", {}), {}
    for spelling, item in value.items():
        if "additionalProperties" in schema:
            name, child = spelling, schema["additionalProperties"]
        else:
            name = spelling if document.api in REST_ONLY_APIS else _camel(spelling)
            child = properties.get(name)
        if child is None:
            raise ApiError(
                400,
                f"Invalid JSON payload received. Unknown name \"{spelling}\" at '{where}': "
                "Cannot find field.",
            )
        if item is not None:
            checked[name] = _check(document, child, item, f"{where}.{name}")
        elif document.api == "storage":
            # In a patch, null removes the field. The other APIs read it as absent.
            checked[name] = None
    return checked


def _enum_name(names: list[str], value: Any) -> Any:
    if type(value) is not int:
        return value
    skipped = _SKIPPED_NUMBERS.get(tuple(names[1:3]), ())
    numbers = [number for number in range(len(names) + len(skipped)) if number not in skipped]
    return names[numbers.index(value)] if value in numbers else value


def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)
