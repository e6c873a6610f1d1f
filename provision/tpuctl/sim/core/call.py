"""`Call`, a routed, authenticated and validated request, and helpers for Google's JSON."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tpuctl.sim.wire import Request, Response

Json = dict[str, Any]

PROJECT_APIS = (
    "cloudbilling",
    "cloudresourcemanager",
    "iam",
    "iamcredentials",
    "oslogin",
    "secretmanager",
    "serviceusage",
)
# These two predate gRPC, and have their own formats for fields, paths and errors.
REST_ONLY_APIS = ("compute", "storage")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")
_DURATION = re.compile(r"[0-9]{1,12}(\.[0-9]{1,9})?s")


@dataclass(frozen=True)
class Caller:
    email: str
    scopes: frozenset[str]
    machine: str | None = None
    """The node, instance or `GROUP/INSTANCE` whose metadata server issued the token."""


@dataclass(frozen=True)
class Call:
    api: str
    name: str
    """The discovery document's resource and method, such as `nodes.create`.

    The project's APIs put their own name first, as in `serviceusage.operations.get`.
    """
    caller: Caller
    resource: str
    """The target: `projects/.../NAME`, or `gs://BUCKET/OBJECT`."""
    zone: str
    """Empty if the call names no zone."""
    path: Mapping[str, str]
    query: Mapping[str, Any]
    body: Json
    media: bytes
    request: Request
    version: str
    """The API version, such as `v2` or `v2alpha1`."""


Handler = Callable[[Call], Json | Response]


def json_response(body: Json, status: int = 200) -> Response:
    headers = {"Content-Type": "application/json; charset=UTF-8"}
    return Response(status, headers, json.dumps(body).encode())


def omit_empty(body: Json) -> Json:
    """Leave out what is empty or false, as Google's JSON does."""
    return {key: value for key, value in body.items() if value}


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_timestamp(text: str) -> float:
    """Raises ValueError unless the text is in RFC 3339."""
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError(f"{text!r} is not an RFC 3339 timestamp.")
    return datetime.fromisoformat(text).timestamp()


def parse_duration(text: str) -> float:
    """Raises ValueError unless the text is a number of seconds, such as `90s`."""
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration in seconds, such as '90s'.")
    return float(text.removesuffix("s"))


def last_segment(path: str) -> str:
    return path.rpartition("/")[2]
