"""HTTP requests and responses as values, so that handlers run with or without a socket."""

import io
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    """The path and query, still percent-encoded."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: bytes = b""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    takeover: Callable[[socket.socket, io.BufferedIOBase], None] | None = None
    """After a 101, it is given the connection and what has been read ahead of it."""
