"""MIME multipart bodies, which carry uploads and batches."""

import re
from dataclasses import dataclass

from tpuctl.sim.core.errors import ApiError

_BOUNDARY = re.compile(r"""boundary=["']?([^"';\s]+)""")
_BLANK_LINE = re.compile(rb"(?:\A|\r?\n)\r?\n")


@dataclass(frozen=True)
class Part:
    headers: dict[str, str]
    body: bytes


def split(content_type: str, body: bytes) -> list[Part]:
    boundary = _BOUNDARY.search(content_type)
    delimiter = b"--" + boundary[1].encode() if boundary else b""
    _, found, rest = body.partition(delimiter) if delimiter else (b"", b"", b"")
    # gcloud ends lines with a bare LF. Guessing part by part would eat a file's final CR.
    newline = b"\r\n" if rest.startswith(b"\r\n") else b"\n"
    *parts, end = rest.split(newline + delimiter)
    if not found or not end.startswith(b"--"):
        raise ApiError(400, "Malformed multipart body.", "badContent")
    return [read_part(part.removeprefix(newline)) for part in parts]


def read_part(raw: bytes) -> Part:
    blank = _BLANK_LINE.search(raw)
    head, body = (raw[: blank.start()], raw[blank.end() :]) if blank else (raw, b"")
    pairs = (line.partition(":") for line in head.decode("latin-1").splitlines())
    return Part({name.strip().lower(): value.strip() for name, _, value in pairs}, body)
