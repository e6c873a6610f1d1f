"""Batch requests to Storage and Compute."""

from collections.abc import Callable
from urllib.parse import urlsplit

from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.gateway import multipart
from tpuctl.sim.wire import Request, Response

_BOUNDARY = "batch_tpuctl_simulator"


def run(batch: Request, handle: Callable[[Request], Response], maximum: int) -> Response:
    parts = multipart.split(batch.headers.get("content-type", ""), batch.body)
    if not 0 < len(parts) <= maximum:
        raise ApiError(400, f"A batch must hold between 1 and {maximum} requests.")
    requests = [_unwrap(batch, part) for part in parts]
    answers = [_wrap(part, handle(request)) for part, request in zip(parts, requests, strict=True)]
    headers = {"Content-Type": f"multipart/mixed; boundary={_BOUNDARY}"}
    return Response(200, headers, b"".join(answers) + f"--{_BOUNDARY}--\r\n".encode())


def _unwrap(batch: Request, part: multipart.Part) -> Request:
    line, _, rest = part.body.partition(b"\n")
    words = line.decode("latin-1").split()
    if len(words) < 2:
        raise ApiError(400, "A part of the batch is not an HTTP request.")
    url, inner = urlsplit(words[1]), multipart.read_part(rest)
    headers = {"authorization": batch.headers.get("authorization", ""), **inner.headers}
    return Request(words[0], f"{url.path}?{url.query}", headers, inner.body)


def _wrap(part: multipart.Part, response: Response) -> bytes:
    lines = [f"--{_BOUNDARY}", "Content-Type: application/http"]
    if label := part.headers.get("content-id"):
        lines.append(f"Content-ID: <response-{label.strip('<>')}>")
    return "\r\n".join([*lines, "", ""]).encode() + response.encode() + b"\r\n"
