"""Downloads one version of an object as parallel ranges, and checks the whole."""

import base64
import collections
import functools
import gzip
import hashlib
import json
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any, BinaryIO

from tpuctl.protocol.bucket.json_api import object_url
from tpuctl.protocol.transfer import checksums
from tpuctl.protocol.transfer.client import Abandoned, Client, Crc, TransferFailed
from tpuctl.protocol.transfer.spans import Span
from tpuctl.protocol.transfer.streams import MAX_STREAMS

# A smaller one would spend most of its time waiting for its first byte.
_MIN_RANGE_BYTES = 2 * 1024 * 1024


def download(
    client: Client, path: str, target: BinaryIO, check: Callable[[], None] = lambda: None
) -> None:
    """`check` is called for each block, from any thread, and may raise to end the download."""
    resource = json.loads(client.call("GET", object_url(client.location, path)).body)
    if resource.get("contentEncoding") != "gzip":
        _Download(client, resource, target, check).run()
        return
    # As `gcloud storage cp -Z` stores a file. Only the stored bytes have ranges and a checksum.
    with tempfile.TemporaryFile() as stored:
        _Download(client, resource, stored, check).run()
        stored.seek(0)
        try:
            shutil.copyfileobj(gzip.GzipFile(fileobj=stored, mode="rb"), target)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            url = client.location.url(path)
            raise OSError(f"{url} has Content-Encoding: gzip, but is not valid gzip") from error


class _Download:
    def __init__(
        self,
        client: Client,
        resource: Mapping[str, Any],
        target: BinaryIO,
        check: Callable[[], None],
    ) -> None:
        self._client, self._resource, self._target, self._check = client, resource, target, check
        self._path = resource["name"].removeprefix(client.location.prefix)
        self._size = int(resource["size"])
        self._lock, self._abandoned = threading.Lock(), False
        self._running = collections.deque[Future[tuple[int, Span]]]()

    def run(self) -> None:
        try:
            intact = self._fetch_and_compare()
        finally:
            self._abandoned = True
            wait(self._running)
        if not intact:
            url = self._client.location.url(self._path)
            raise TransferFailed(f"{url} was corrupted during the download")
        self._target.seek(self._size)

    def _fetch_and_compare(self) -> bool:
        resource = self._resource
        if self._client.crc32c:
            whole = self._crc(checksums.CRC32C, self._client.crc32c)
            return whole == checksums.parse(resource["crc32c"])
        if (expected := checksums.crc32_of(resource)) is not None:
            return self._crc(checksums.CRC32, zlib.crc32) == expected
        # These take their input in order, so they follow the ranges, through the page cache.
        blocks = (block for _, span in self._ranges(lambda block, crc: 0) for block in span)
        if "md5Hash" not in resource:
            return checksums.slow_crc32c(blocks, self._size) == checksums.parse(resource["crc32c"])
        md5 = hashlib.md5(usedforsecurity=False)
        for block in blocks:
            md5.update(block)
        return md5.digest() == base64.b64decode(resource["md5Hash"])

    def _crc(self, polynomial: int, extend: Crc) -> int:
        return checksums.joined(polynomial, ((crc, s.size) for crc, s in self._ranges(extend)))

    def _ranges(self, extend: Crc) -> Iterator[tuple[int, Span]]:
        """Each with its CRC, in order, once it is in the file."""
        streams, running, start = self._client.streams, self._running, 0
        while left := self._size - start:
            # They shrink toward the end, so that all streams finish together.
            size = min(left, streams.chunk_bytes, max(_MIN_RANGE_BYTES, left // MAX_STREAMS))
            running.append(streams.submit(size, functools.partial(self._get, start, size, extend)))
            start += size
            while running and (running[0].done() or start == self._size):
                yield running[0].result()
                running.popleft()

    def _get(self, start: int, size: int, extend: Crc) -> tuple[int, Span]:
        crc = 0

        def on_block(offset: int, block: bytes) -> None:
            nonlocal crc
            if self._abandoned:
                raise Abandoned
            self._check()
            # A retry begins again.
            crc = extend(block, crc if offset > start else 0)

        version = {"alt": "media", "generation": self._resource["generation"]}
        url = object_url(self._client.location, self._path, "/download", **version)
        sink = Span(self._target, start, size, on_block, self._lock)
        headers = {
            "Range": f"bytes={start}-{start + size - 1}",
            "Accept-Encoding": self._resource.get("contentEncoding") or "identity",
        }
        self._client.call("GET", url, sink, headers)
        return crc, Span(self._target, start, size, lock=self._lock)
