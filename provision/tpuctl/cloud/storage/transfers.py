"""Moves files between this computer and a bucket, many requests at a time.

Not with the client library's transfer manager, whose unfinished uploads bill until someone aborts
them, and whose number of streams does not follow the link's speed.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import google_crc32c
import requests

from tpuctl import errors, parallel
from tpuctl.cloud.transport.json_api import JsonApi
from tpuctl.protocol.bucket.json_api import Reply
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.transfer.client import Abandoned, Client, TransferFailed
from tpuctl.protocol.transfer.download import download
from tpuctl.protocol.transfer.spans import Body, DiskError, Span
from tpuctl.protocol.transfer.streams import MAX_STREAMS, Streams
from tpuctl.protocol.transfer.upload import Upload

T = TypeVar("T")

_TRIES = 3
_stop = contextvars.ContextVar[threading.Event | None]("stop", default=None)
"""Set in the threads of `each`."""


class Transfers:
    def __init__(self, api: JsonApi, location: Location) -> None:
        self._api, self._location = api, location
        self._count = 1 if parallel.is_serial() else MAX_STREAMS
        self._streams = Streams(self._count)

    def each(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        """At the first error, or Ctrl-C, the transfers under way end and clean up."""
        due, stop = list(items), threading.Event()
        left, count = iter(due), min(len(due), self._count)
        if count < 2:
            for item in due:
                work(item)
            return

        def take_turns() -> None:
            _stop.set(stop)
            try:
                for item in left:
                    _check(stop)
                    work(item)
            except Abandoned:
                return
            except BaseException:
                stop.set()
                raise

        with ThreadPoolExecutor(count) as pool:
            try:
                for future in [pool.submit(take_turns) for _ in range(count)]:
                    future.result()
            finally:
                stop.set()

    def in_one_request(self, size: int, request: Callable[[], T]) -> T:
        """Wait until the link has room for it."""

        def unless_stopped() -> T:
            _check(_stop.get())
            return request()

        return self._streams.run(size, unless_stopped)

    def upload(
        self, path: str, file: Path, kind: str | None, on_read: Callable[[int], None]
    ) -> None:
        stop, lock = _stop.get(), threading.Lock()

        def upload(client: Client) -> None:
            done = 0

            def count(more: int) -> None:
                nonlocal done
                _check(stop)
                with lock:
                    on_read(done := done + more)

            with file.open("rb") as source:
                size = os.fstat(source.fileno()).st_size
                Upload(client, path, source, size, count, kind=kind).run()

        self._repeating(f"upload {file.name} to {self._location.url(path)}", upload)

    def download(self, path: str, file: Path) -> None:
        check = functools.partial(_check, _stop.get())

        def into_file(client: Client) -> None:
            with file.open("w+b") as target:
                download(client, path, target, check)

        self._repeating(f"download {self._location.url(path)}", into_file)

    def _repeating(self, action: str, transfer: Callable[[Client], None]) -> None:
        call = functools.partial(self._call, action, _stop.get())
        client = Client(call, self._location, self._streams, _extend_crc32c)
        for _ in range(_TRIES):
            try:
                return transfer(client)
            except TransferFailed as error:
                failure = error
        raise errors.Unavailable(
            f"Could not {action}.",
            cause=f"It failed {_TRIES} times: {str(failure).rstrip('.')}.",
            remedy="Check your network and proxy settings. Then try again.",
        ) from failure

    def _call(
        self,
        action: str,
        stop: threading.Event | None,
        method: str,
        target: str,
        body: Body = b"",
        headers: Mapping[str, str] | None = None,
        *,
        accept: Container[int] = (),
    ) -> Reply:
        def attempt() -> Reply | DiskError | Abandoned:
            try:
                # Only requests that carry the file: the others finish it, or clean up.
                if isinstance(body, Span):
                    _check(stop)
                return self._request(method, target, body, headers or {}, accept)
            except (DiskError, Abandoned) as error:
                return error

        if isinstance(outcome := self._api.call(action, attempt), Reply):
            return outcome
        raise outcome

    def _request(
        self,
        method: str,
        target: str,
        body: Body,
        headers: Mapping[str, str],
        accept: Container[int],
    ) -> Reply:
        request = functools.partial(self._api.request, method, target, accept=accept)
        if not isinstance(body, Span):
            return _reply(request(body, headers=headers))
        if method == "GET":
            with request(headers=headers, stream=True) as response:
                if not body.fill(response.raw.read):
                    raise requests.ConnectionError("the response was truncated")
            return Reply(response.status_code, {}, b"")
        chunk = _Chunk(body)
        try:
            return _reply(request(chunk, headers=headers))
        except requests.ConnectionError as error:
            raise chunk.disk_error or error from None


class _Chunk:
    """`requests` wants a body's length, and reports its disk errors as the network's."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.disk_error: DiskError | None = None

    def __len__(self) -> int:
        return self._span.size

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._span
        except DiskError as error:
            self.disk_error = error
            raise


def _reply(response: Any) -> Reply:
    headers = {name.lower(): value for name, value in response.headers.items()}
    return Reply(response.status_code, headers, response.content)


def _check(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise Abandoned


def _extend_crc32c(block: bytes, crc: int) -> int:
    return int(google_crc32c.extend(crc, block))
