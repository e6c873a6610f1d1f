"""HTTP with kept connections, since a TLS handshake per poll would cost more than the poll."""

import http.client
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from tpuctl.agent.span import FileTrouble, Span

TIMEOUT_SECONDS = 30.0


class Unreachable(Exception):
    """A call failed, for now. The status is 0 when no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


Body = bytes | Span
"""A GET sends none, so its Span is where the body of a successful reply goes."""

Send = Callable[[str, str, Mapping[str, str], Body], Reply]
"""Takes method, URL, headers and body. Raises Unreachable when no answer comes."""


class Connections(threading.local):
    """A `Send` with one connection per thread and server."""

    def __init__(self) -> None:
        self._open: dict[str, http.client.HTTPConnection] = {}

    def __call__(self, method: str, url: str, headers: Mapping[str, str], body: Body) -> Reply:
        parts = urlsplit(url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        secure = parts.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        while True:
            kept = self._open.pop(parts.netloc, None)
            connection = kept or connect(parts.netloc, timeout=TIMEOUT_SECONDS)
            try:
                reply = _exchange(connection, method, target, dict(headers), body)
            except FileTrouble:
                connection.close()
                raise
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                # The server may have closed a kept connection. All our calls are safe to repeat.
                if kept:
                    continue
                raise Unreachable(f"no answer from {parts.netloc} ({error})") from error
            self._open[parts.netloc] = connection
            return reply


def _exchange(
    connection: http.client.HTTPConnection,
    method: str,
    target: str,
    headers: dict[str, str],
    body: Body,
) -> Reply:
    sink = body if isinstance(body, Span) and method == "GET" else None
    if isinstance(body, Span) and not sink:
        headers["Content-Length"] = str(body.size)
    connection.request(method, target, None if sink else body or None, headers)
    response = connection.getresponse()
    names = {name.lower(): value for name, value in response.getheaders()}
    # Read in blocks, a reply that breaks off raises nothing by itself.
    if sink and response.status < 300 and not sink.fill(response.read):
        raise http.client.HTTPException("the reply was cut short")
    return Reply(response.status, names, response.read())
