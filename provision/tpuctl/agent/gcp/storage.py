"""The bucket, through Cloud Storage's JSON API."""

import base64
import collections
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import quote, urlencode

from tpuctl.agent.gcp.http import BLOCK_BYTES, Api, Body, Span, Unreachable
from tpuctl.agent.gcp.upload_meter import Meter
from tpuctl.protocol.bucket.json_api import LIST_FIELDS, entries_of, multipart
from tpuctl.protocol.bucket.store import (
    RECORD_METADATA_KEY,
    Entry,
    Location,
    PreconditionFailed,
    Stored,
)

# A multiple of 256 KiB, as resumable uploads require. A broken transfer loses no more than this.
CHUNK_BYTES = 8 * 1024 * 1024
STREAMS = 8
"""How many transfers run at once."""
_MAX_STALLS = 3

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Bucket:
    api: Api
    endpoint: str
    location: Location
    meter: Meter = field(default_factory=Meter)
    pool: Executor | None = None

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
        reply = self.api.call("GET", self._object(path, "/download", alt="media"), accept=[404])
        if reply.status == 404:
            return None
        return Stored(reply.body, int(reply.headers["x-goog-generation"]))

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        reply = self.api.call(
            "POST",
            self._objects("/upload", uploadType="multipart", ifGenerationMatch=expect),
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
            url = self._objects(
                prefix=root + prefix,
                startOffset=root + start if start else None,
                fields=LIST_FIELDS,
                pageToken=token,
            )
            page = json.loads(self.api.call("GET", url).body)
            yield from entries_of(page, root)
            if not (token := page.get("nextPageToken")):
                return

    def delete(self, path: str, *, expect: int | None = None) -> None:
        url = self._object(path, ifGenerationMatch=expect)
        if self.api.call("DELETE", url, accept=[404, 412]).status == 412:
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
            with self.meter.uploading(path):
                yield from self._upload_in_chunks(path, source, size, note, check)
        else:
            data = b"".join(Span(source, 0, size))
            check()
            self.write(path, data, note=note)
            self.meter.add_sent(size)

    def download(self, path: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w+b") as target:
            self.download_to(path, target)

    def download_to(self, path: str, target: BinaryIO, size: int | None = None) -> None:
        """An object that is known to be small takes a single request."""
        if size is not None and size <= BLOCK_BYTES:
            if (stored := self.read(path)) is None:
                raise Unreachable(f"{self.location.url(path)} is missing", 404)
            target.write(stored.data)
            return
        about = json.loads(self.api.call("GET", self._object(path)).body)
        url = self._object(path, "/download", alt="media", generation=about["generation"])
        digest, size = hashlib.md5(usedforsecurity=False), int(about["size"])
        for first in range(0, size, CHUNK_BYTES):
            chunk = Span(target, first, min(CHUNK_BYTES, size - first))
            wanted = {"Range": f"bytes={first}-{first + CHUNK_BYTES - 1}"}
            self.api.call("GET", url, chunk, wanted)
            for block in chunk:
                digest.update(block)
        if about.get("md5Hash") not in (None, base64.b64encode(digest.digest()).decode()):
            raise Unreachable(f"{self.location.url(path)} was corrupted during the download")

    def copy(self, path: str, target: "Bucket", new_path: str) -> None:
        """A server-side copy. A large object takes several calls."""
        source, to = self._quoted(path), target._quoted(new_path)
        suffix, token = f"/{source}/rewriteTo/b/{target.location.bucket}/o/{to}", None
        while True:
            url = self._objects(suffix=suffix, rewriteToken=token)
            answer = json.loads(self.api.call("POST", url).body)
            if answer.get("done"):
                return
            token = answer["rewriteToken"]

    def _upload_in_chunks(
        self, path: str, source: BinaryIO, size: int, note: str, check: Callable[[], None]
    ) -> Iterator[None]:
        metadata = {"metadata": {RECORD_METADATA_KEY: note}} if note else {}
        resource = json.dumps({"name": self.location.prefix + path, **metadata}).encode()
        url = self._objects("/upload", uploadType="resumable")
        opened = self.api.call("POST", url, resource, {"Content-Type": "application/json"})
        digest, hashed, sent, stalls = hashlib.md5(usedforsecurity=False), 0, 0, 0

        def on_read(offset: int, block: bytes) -> None:
            nonlocal hashed
            digest.update(block[hashed - offset :])
            self.meter.add_part(path, max(0, offset + len(block) - hashed), of=size)
            hashed = max(hashed, offset + len(block))

        while stalls < _MAX_STALLS:
            # A job may be rewriting the file, so the hash is of the very bytes that are sent.
            # It must precede the last of them, so the last block goes alone, from memory.
            left = size - sent
            last = left <= BLOCK_BYTES
            length = left if last else min(CHUNK_BYTES, (left - 1) // BLOCK_BYTES * BLOCK_BYTES)
            chunk = Span(source, sent, length, on_read)
            body: Body = b"".join(chunk) if last else chunk
            span = f"{sent}-{sent + length - 1}" if length else "*"
            headers = {"Content-Range": f"bytes {span}/{size}"}
            if last:
                check()
                headers["X-Goog-Hash"] = f"md5={base64.b64encode(digest.digest()).decode()}"
            reply = self.api.call("PUT", opened.headers["location"], body, headers, accept=[308])
            if reply.status != 308:
                return
            # The server says how much it kept, which may be less than it was sent.
            kept = reply.headers.get("range")
            before, sent = sent, int(kept.rpartition("-")[2]) + 1 if kept else 0
            stalls = 0 if sent > before else stalls + 1
            yield
        raise Unreachable(f"the upload of {self.location.url(path)} is making no progress")

    def _objects(self, route: str = "", *, suffix: str = "", **query: object) -> str:
        given = {key: value for key, value in query.items() if value is not None}
        url = f"{self.endpoint}{route}/storage/v1/b/{self.location.bucket}/o{suffix}"
        return f"{url}?{urlencode(given, quote_via=quote)}" if given else url

    def _object(self, path: str, route: str = "", **query: object) -> str:
        return self._objects(route, suffix=f"/{self._quoted(path)}", **query)

    def _quoted(self, path: str) -> str:
        return quote(self.location.prefix + path, "")
