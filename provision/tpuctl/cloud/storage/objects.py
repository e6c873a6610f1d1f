"""Reads, writes and transfers the objects under one bucket and prefix.

Nearly all go as plain requests, since the client takes longer to import than `status` to run.
"""

import base64
import io
import mimetypes
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from urllib.parse import quote

import google_crc32c

from tpuctl.cloud.api_error import ApiError
from tpuctl.cloud.transport.json_api import JsonApi
from tpuctl.cloud.transport.retry import CLIENT_OPTIONS, InvalidResponse
from tpuctl.errors import NotFound
from tpuctl.protocol.bucket import json_api as storage_wire
from tpuctl.protocol.bucket.store import Entry, Location, PreconditionFailed, Stored

if TYPE_CHECKING:
    from tpuctl.cloud.storage.transfers import Transfers

T = TypeVar("T")

_CHUNK_BYTES = 4 * 1024 * 1024
_SMALL_BYTES = 1024 * 1024
# Only a whole object has a checksum, and a part of a gzip stream cannot be decoded by itself.
_AS_STORED = {"raw_download": True, "single_shot_download": True, "checksum": None}


class ObjectStore:
    def __init__(self, api: JsonApi, client: Callable[[], Any], location: Location) -> None:
        self._api, self._call, self._client = api, api.call, client
        self._objects = f"/storage/v1/b/{quote(location.bucket, '')}/o"
        self.location = location

    def read(self, path: str) -> Stored | None:
        def download() -> Stored:
            reply = self._api.request("GET", f"/download{self._object(path)}?alt=media")
            if "x-goog-generation" not in reply.headers:
                raise InvalidResponse
            expected = re.search(r"crc32c=([^,\s]+)", reply.headers.get("x-goog-hash", ""))
            # The hash of an object that another tool has gzipped is not that of what arrives.
            as_stored = reply.headers.get("x-goog-stored-content-encoding") != "gzip"
            if expected and as_stored and expected[1] != _crc32c(reply.content):
                raise _corrupted()
            return Stored(reply.content, int(reply.headers["x-goog-generation"]))

        return self._call.find(f"read {self.location.url(path)}", download)

    def read_range(self, path: str, start: int, size: int) -> bytes | None:
        """The caller verifies it, since only a whole object has a checksum."""
        url = f"/download{self._object(path)}?alt=media"
        wanted = {"Range": f"bytes={start}-{start + size - 1}"}
        return self._call.find(
            f"read {self.location.url(path)}",
            lambda: self._api.request("GET", url, None, None, wanted).content,
        )

    def write(
        self,
        path: str,
        data: bytes,
        *,
        expect: int | None = None,
        note: str = "",
        kind: str | None = None,
    ) -> int:
        body, headers = storage_wire.multipart(self.location.prefix + path, data, note, kind)
        query = {"uploadType": "multipart", **_expecting(expect)}

        def upload() -> int:
            reply = self._api.request("POST", f"/upload{self._objects}", body, query, headers)
            return int(reply.json()["generation"])

        try:
            return self._call(f"write {self.location.url(path)}", upload)
        except PreconditionFailed:
            # After a lost reply, the retry conflicts with the first try.
            stored = self.read(path)
            if stored and stored.data == data:
                return stored.generation
            raise

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        pages = self._pages(prefix, startOffset=start and self.location.prefix + start)
        try:
            return [entry for page in pages for entry in page]
        except NotFound:
            return []

    def exists(self, path: str) -> bool:
        """Whether there is an object or a folder of that name. No more than two are listed."""
        try:
            if next(self._pages(f"{path}/", maxResults="1")):
                return True
            return any(entry.path == path for entry in next(self._pages(path, maxResults="1")))
        except NotFound:
            return False

    def _pages(self, prefix: str, **options: str) -> Iterator[list[Entry]]:
        root = self.location.prefix
        given = {"fields": storage_wire.LIST_FIELDS, "prefix": root + prefix, **options}
        query = {key: value for key, value in given.items() if value}
        for page in self._api.pages(f"list {self.location.url(prefix)}", self._objects, query):
            yield list(storage_wire.entries_of(page, root))

    def delete(self, path: str, *, expect: int | None = None) -> None:
        self._call.find(
            f"delete {self.location.url(path)}",
            lambda: self._api.request("DELETE", self._object(path), None, _expecting(expect)),
        )

    def each(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        """Run transfers at once. At the first error, or Ctrl-C, they all end and clean up."""
        self._transfers.each(work, items)

    def upload(
        self, path: str, file: Path, on_read: Callable[[int], None] = lambda _: None
    ) -> None:
        """`on_read` is given the number of bytes that have been read."""
        kind, size = mimetypes.guess_type(file)[0], file.stat().st_size
        if size > _SMALL_BYTES:
            self._transfers.upload(path, file, kind, on_read)
            return
        self._transfers.in_one_request(size, lambda: self.write(path, file.read_bytes(), kind=kind))
        on_read(size)

    def download(self, path: str, file: Path, size: int | None = None) -> None:
        """The file appears whole, or not at all. A small `size` saves a request."""
        file.parent.mkdir(parents=True, exist_ok=True)
        # Not made from the file's own name, which may be as long as a name can be.
        partial = file.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            stored = None
            if size is not None and size <= _SMALL_BYTES:
                stored = self._transfers.in_one_request(size, lambda: self.read(path))
            if stored:
                partial.write_bytes(stored.data)
            else:
                self._transfers.download(path, partial)
            partial.replace(file)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    @cached_property
    def _transfers(self) -> "Transfers":
        from tpuctl.cloud.storage.transfers import Transfers

        return Transfers(self._api, self.location)

    def open(self, entry: Entry) -> BinaryIO:
        """Streams that version of the object, as it is stored."""

        def read_range(start: int, size: int) -> bytes:
            end = min(start + size, entry.size) - 1
            options = {"start": start, "end": end, **_AS_STORED, **CLIENT_OPTIONS}
            blob = self._blob(entry.path, entry.generation)
            action = f"read {self.location.url(entry.path)}"
            return (
                self._call(action, lambda: blob.download_as_bytes(**options))
                if start <= end
                else b""
            )

        return io.BufferedReader(_RangeReader(read_range), _CHUNK_BYTES)

    def _blob(self, path: str, generation: int) -> Any:
        bucket = self._client().bucket(self.location.bucket)
        return bucket.blob(self.location.prefix + path, generation=generation)

    def _object(self, path: str) -> str:
        return f"{self._objects}/{quote(self.location.prefix + path, '')}"


def _crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


def _expecting(generation: int | None) -> dict[str, str]:
    return {} if generation is None else {"ifGenerationMatch": str(generation)}


class _RangeReader(io.RawIOBase):
    def __init__(self, read_range: Callable[[int, int], bytes]) -> None:
        self._read_range, self._position = read_range, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position}[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        # Little at first, for those who only want to see what kind of file it is.
        content = self._read_range(self._position, min(len(buffer), (1 << 16) + 8 * self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _corrupted() -> ApiError:
    """As a 502, so that it is retried."""
    return ApiError(
        "storage", 502, "The data was corrupted in transit: its checksum does not match."
    )
