"""Loads Google's discovery documents, and routes a request line to its method."""

import importlib.util
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from tpuctl.sim.core.call import PROJECT_APIS, REST_ONLY_APIS, Json

VERSIONS = {"tpu": "v2"} | dict.fromkeys(REST_ONLY_APIS + PROJECT_APIS, "v1")


@dataclass(frozen=True)
class Method:
    name: str
    variables: tuple[str, ...]
    query: Mapping[str, Json]
    path: Mapping[str, Json]
    request: str | None
    response: str | None
    scopes: frozenset[str]


class Document:
    def __init__(self, api: str, source: Json) -> None:
        self.api = api
        self.version: str = source["version"]
        self.schemas: Mapping[str, Json] = source["schemas"]
        self._routes: dict[tuple[str | None, ...], Method] = {}
        """By HTTP verb and path segments, with None for each variable."""
        for method in _methods(source):
            self._add(source, method)
        # Which segments are variables. Sorted, so that a literal wins over a variable.
        self._shapes = sorted({tuple(part is None for part in key[1:]) for key in self._routes})

    def route(self, verb: str, path: str) -> tuple[Method, dict[str, str]] | None:
        """Find the method for a percent-encoded path, and the values of its path variables."""
        segments = self._segments(path)
        for shape in (shape for shape in self._shapes if len(shape) == len(segments)):
            key = (
                None if variable else part for part, variable in zip(segments, shape, strict=True)
            )
            values = [unquote(part) for part in itertools.compress(segments, shape)]
            if (method := self._routes.get((verb, *key))) and all(values):
                return method, dict(zip(method.variables, values, strict=True))
        return None

    def _segments(self, path: str) -> list[str]:
        segments = path.lstrip("/").split("/")
        if self.api not in REST_ONLY_APIS and ":" in segments[-1]:
            name, _, action = segments.pop().rpartition(":")
            segments += [name, f":{action}"]
        return segments

    def _add(self, source: Json, method: Json) -> None:
        segments = self._segments(source["servicePath"] + method.get("flatPath", method["path"]))
        key = (None if part.startswith("{") else part for part in segments)
        parameters = source["parameters"] | method.get("parameters", {})
        name = ".".join(method["id"].split(".")[-2:])
        self._routes[method["httpMethod"], *key] = Method(
            name=f"{self.api}.{name}" if self.api in PROJECT_APIS else name,
            variables=tuple(part.strip("{+}") for part in segments if part.startswith("{")),
            query={name: p for name, p in parameters.items() if p["location"] == "query"},
            path={name: p for name, p in parameters.items() if p["location"] == "path"},
            request=method.get("request", {}).get("$ref"),
            response=method.get("response", {}).get("$ref"),
            scopes=frozenset(method.get("scopes", ())),
        )


def document(api: str, version: str | None = None) -> Document:
    return _load(api, version or VERSIONS[api])


@cache
def _load(api: str, version: str) -> Document:
    # Found without importing the package, whose import is slower than everything here.
    spec = importlib.util.find_spec("googleapiclient")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The simulator needs google-api-python-client for its schemas.")
    folder = Path(spec.origin).with_name("discovery_cache") / "documents"
    return Document(api, json.loads((folder / f"{api}.{version}.json").read_bytes()))


def _methods(resource: Json) -> Iterator[Json]:
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _methods(child)
