"""Partial responses: the `fields` parameter, such as `items(name,size),nextPageToken`."""

import re
from collections import deque
from typing import Any

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.gateway.discovery import Document

Selection = dict[str, "Selection"]
"""An empty selection keeps everything."""

_PUNCTUATION = ",/()"


def parse(document: Document, response: str | None, text: str) -> Selection:
    tokens = deque(re.findall(r"[,/()]|[^,/()\s]+", text))
    if not tokens or response is None:
        return {}
    selection: Selection = {}
    try:
        _read_list(tokens, selection)
        valid = not tokens and _is_valid(document, document.schemas[response], selection)
    except (IndexError, ValueError):
        valid = False
    if not valid:
        raise ApiError(400, f"Invalid field selection {text}", "invalidParameter")
    return selection


def select(value: Any, selection: Selection) -> Any:
    if selection and isinstance(value, list):
        return [select(item, selection) for item in value]
    if selection and isinstance(value, dict):
        return {
            key: select(item, selection[key if key in selection else "*"])
            for key, item in value.items()
            if key in selection or "*" in selection
        }
    return value


def _read_list(tokens: deque[str], into: Selection) -> None:
    _read_path(tokens, into)
    while _accept(tokens, ","):
        _read_path(tokens, into)


def _read_path(tokens: deque[str], into: Selection) -> None:
    name = tokens.popleft()
    if name in _PUNCTUATION:
        raise ValueError(name)
    inner = into.setdefault(name, {})
    if _accept(tokens, "/"):
        _read_path(tokens, inner)
    elif _accept(tokens, "("):
        _read_list(tokens, inner)
        if not _accept(tokens, ")"):
            raise ValueError(name)


def _accept(tokens: deque[str], token: str) -> bool:
    return bool(tokens and tokens[0] == token and tokens.popleft())


def _is_valid(document: Document, schema: Json, selection: Selection) -> bool:
    while "$ref" in schema or "items" in schema:
        schema = document.schemas[schema["$ref"]] if "$ref" in schema else schema["items"]
    for name, inner in selection.items():
        child = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        if name != "*" and (child is None or not _is_valid(document, child, inner)):
            return False
    return True
