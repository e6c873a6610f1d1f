"""MIME multipart bodies, which carry uploads and batches."""

import http.client
import io
import re
from dataclasses import dataclass

from tpuctl.sim.core.errors import ApiError

_BOUNDARY = re.compile(r"""boundary=["']?([^"';\s]+)""")


@dataclass(frozen=True)
class Part:
    headers: dict[str, str]
    body: bytes


def split(content_type: str, body: bytes) -> list[Part]:
    boundary = _BOUNDARY.search(content_type)
    delimiter = b"--" + boundary[1].encode() if boundary else b""
    _, found, rest = body.partition(delimiter) if delimiter else (b"", b"", b"")
    # gcloud ends lines with a bare LF, so `email.parser` would drop a file's final CR.
    newline = b"\r\n" if rest.startswith(b"\r\n") else b"\n"
    *parts, end = rest.split(newline + delimiter)
    if not found or not end.startswith(b"--"):
        raise ApiError(400, "Malformed multipart body.", "badContent")
    return [read_part(part.removeprefix(newline)) for part in parts]


def read_part(raw: bytes) -> Part:
    stream = io.BytesIO(raw)
    try:
        headers = http.client.parse_headers(stream)
    except http.client.HTTPException as error:
        raise ApiError(400, "Malformed multipart body.", "badContent") from error
    return Part({name.lower(): value for name, value in headers.items()}, stream.read())
