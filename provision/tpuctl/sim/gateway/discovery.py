"""Loads Google's discovery documents, and routes a request line to its method."""

import importlib.util
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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


@dataclass
class _Branch:
    literals: dict[str, "_Branch"] = field(default_factory=dict)
    variable: "_Branch | None" = None
    methods: dict[str, Method] = field(default_factory=dict)


class Document:
    def __init__(self, api: str, source: Json) -> None:
        self.api = api
        self.version: str = source["version"]
        self.schemas: Mapping[str, Json] = source["schemas"]
        self._root = _Branch()
        for method in _methods(source):
            self._add(source, method)

    def route(self, verb: str, path: str) -> tuple[Method, dict[str, str]] | None:
        """Find the method for a percent-encoded path, and the values of its path variables."""
        found = _descend(self._root, verb, self._segments(path), ())
        if found is None:
            return None
        method, values = found
        return method, dict(zip(method.variables, map(unquote, values), strict=True))

    def _segments(self, path: str) -> list[str]:
        segments = path.lstrip("/").split("/")
        if self.api not in REST_ONLY_APIS and ":" in segments[-1]:
            name, _, action = segments.pop().rpartition(":")
            segments += [name, f":{action}"]
        return segments

    def _add(self, source: Json, method: Json) -> None:
        branch, variables = self._root, []
        path = source["servicePath"] + method.get("flatPath", method["path"])
        for segment in self._segments(path):
            if segment.startswith("{"):
                variables.append(segment.strip("{+}"))
                branch.variable = branch.variable or _Branch()
                branch = branch.variable
            else:
                branch = branch.literals.setdefault(segment, _Branch())
        parameters = source["parameters"] | method.get("parameters", {})
        name = ".".join(method["id"].split(".")[-2:])
        branch.methods[method["httpMethod"]] = Method(
            name=f"{self.api}.{name}" if self.api in PROJECT_APIS else name,
            variables=tuple(variables),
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


def _descend(
    branch: _Branch, verb: str, segments: Sequence[str], values: tuple[str, ...]
) -> tuple[Method, tuple[str, ...]] | None:
    if not segments:
        return (branch.methods[verb], values) if verb in branch.methods else None
    head, rest = segments[0], segments[1:]
    if head in branch.literals and (found := _descend(branch.literals[head], verb, rest, values)):
        return found
    if branch.variable and head:
        return _descend(branch.variable, verb, rest, (*values, head))
    return None
