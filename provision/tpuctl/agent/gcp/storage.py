"""The bucket, through Cloud Storage's JSON API."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import quote

from tpuctl.agent.gcp.http import Api, Unreachable
from tpuctl.agent.gcp.upload_meter import Meter
from tpuctl.protocol.bucket.json_api import (
    LIST_FIELDS,
    Reply,
    entries_of,
    md5_of,
    multipart,
    object_url,
    objects_url,
)
from tpuctl.protocol.bucket.store import Entry, Location, PreconditionFailed, Stored
from tpuctl.protocol.transfer.client import Client, TransferFailed
from tpuctl.protocol.transfer.download import download
from tpuctl.protocol.transfer.spans import BLOCK_BYTES, Body, Span
from tpuctl.protocol.transfer.streams import Streams
from tpuctl.protocol.transfer.upload import Upload

STREAMS = 8
"""How many files move at once."""

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Bucket:
    api: Api
    endpoint: str
    location: Location
    meter: Meter = field(default_factory=Meter)
    pool: Executor | None = None
    streams: Streams = field(default_factory=lambda: Streams(1))
    """For the parts and ranges of large files, which the pool's threads wait for."""

    def map(self, transfer: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Run transfers on the pool. Unlike its own map, this is lazy and leaves none running."""
        if self.pool is None:
            yield from map(transfer, items)
            return
        running = collections.deque[Future[R]]()
        try:
            for item in items:
                running.append(self.pool.submit(transfer, item))
                if len(running) >= 8 * STREAMS:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in [future for future in running if not future.cancel()]:
                future.exception()

    def each(self, transfer: Callable[[T], object], items: Iterable[T]) -> int:
        """Like `map`, but wait for all of them and return only their number."""
        return sum(1 for _ in self.map(transfer, items))

    def read(self, path: str) -> Stored | None:
        url = object_url(self.location, path, "/download", alt="media")
        reply = self._call("GET", url, accept=[404])
        if reply.status == 404:
            return None
        self._verify(path, reply)
        return Stored(reply.body, int(reply.headers["x-goog-generation"]))

    def read_range(self, path: str, start: int, size: int) -> bytes | None:
        """The caller verifies it, since only a whole object has a checksum."""
        url = object_url(self.location, path, "/download", alt="media")
        wanted = {"Range": f"bytes={start}-{start + size - 1}"}
        reply = self._call("GET", url, b"", wanted, accept=[404, 416])
        return None if reply.status == 404 else reply.body

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        reply = self._call(
            "POST",
            objects_url(self.location, "/upload", uploadType="multipart", ifGenerationMatch=expect),
            *multipart(self.location.prefix + path, data, note),
            accept=[412],
        )
        if reply.status == 412:
            # After a lost response, the retry conflicts with its own first try.
            stored = self.read(path)
            if stored and stored.data == data:
                return stored.generation
            raise PreconditionFailed(path)
        return int(json.loads(reply.body)["generation"])

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        return list(self.scan(prefix, start=start))

    def scan(self, prefix: str, *, start: str = "") -> Iterator[Entry]:
        """Like `entries`, with only a page in memory."""
        root, token = self.location.prefix, None
        while True:
            url = objects_url(
                self.location,
                prefix=root + prefix,
                startOffset=root + start if start else None,
                fields=LIST_FIELDS,
                pageToken=token,
            )
            page = json.loads(self._call("GET", url).body)
            yield from entries_of(page, root)
            if not (token := page.get("nextPageToken")):
                return

    def delete(self, path: str, *, expect: int | None = None) -> None:
        url = object_url(self.location, path, ifGenerationMatch=expect)
        if self._call("DELETE", url, accept=[404, 412]).status == 412:
            raise PreconditionFailed(path)

    def upload(
        self,
        path: str,
        source: BinaryIO,
        size: int,
        *,
        note: str = "",
        check: Callable[[], None] = lambda: None,
    ) -> Iterator[None]:
        """Send the first `size` bytes, yielding between chunks so that the caller can pause.

        `check` is called when all has been read. If it raises, nothing is stored.
        """
        if size > BLOCK_BYTES:

            def on_read(more: int) -> None:
                self.meter.add_part(path, more, of=size)

            with self.meter.uploading(path), self._transferring() as client:
                yield from Upload(client, path, source, size, on_read, note=note).steps(check)
        else:
            data = b"".join(Span(source, 0, size))
            check()
            self.write(path, data, note=note)
            self.meter.add_sent(size)

    def download(self, path: str, file: Path, size: int | None = None) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w+b") as target:
            self.download_to(path, target, size)

    def download_to(self, path: str, target: BinaryIO, size: int | None = None) -> None:
        """A small object takes one request. A large one takes one fewer if `size` is known."""
        if size is None or size <= BLOCK_BYTES:
            url = object_url(self.location, path, "/download", alt="media")
            head = {"Range": f"bytes=0-{BLOCK_BYTES - 1}"} if size is None else {}
            reply = self._call("GET", url, b"", head, accept=[416])
            span = reply.headers.get("content-range", "")
            whole = reply.status == 200 or span.endswith(f"/{len(reply.body)}")
            if whole and self._verify(path, reply):
                target.write(reply.body)
                return
        with self._transferring() as client:
            download(client, path, target)

    def copy(self, path: str, target: "Bucket", new_path: str) -> None:
        """A server-side copy. A large object takes several calls."""
        source, to = self._quoted(path), target._quoted(new_path)
        suffix, token = f"/{source}/rewriteTo/b/{target.location.bucket}/o/{to}", None
        while True:
            url = objects_url(self.location, suffix=suffix, rewriteToken=token)
            answer = json.loads(self._call("POST", url).body)
            if answer.get("done"):
                return
            token = answer["rewriteToken"]

    def _verify(self, path: str, reply: Reply) -> bool:
        """Raise if a whole object came damaged. Return whether there was a hash to tell by."""
        md5 = re.search(r"md5=([^,\s]+)", reply.headers.get("x-goog-hash", ""))
        # The hash of an object that another tool has gzipped is not that of what arrives.
        if not md5 or reply.headers.get("x-goog-stored-content-encoding") == "gzip":
            return False
        if md5[1] != md5_of(reply.body):
            raise Unreachable(f"{self.location.url(path)} was corrupted during the download")
        return True

    @contextlib.contextmanager
    def _transferring(self) -> Iterator[Client]:
        try:
            yield Client(self._call, self.location, self.streams)
        except TransferFailed as error:
            raise Unreachable(str(error), error.status) from error

    def _call(
        self,
        method: str,
        target: str,
        body: Body = b"",
        headers: Mapping[str, str] | None = None,
        *,
        accept: Container[int] = (),
    ) -> Reply:
        return self.api.call(method, self.endpoint + target, body, headers, accept=accept)

    def _quoted(self, path: str) -> str:
        return quote(self.location.prefix + path, "")
