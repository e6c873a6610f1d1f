"""The objects under one bucket and prefix: `protocol.store.Store`, and files.

Records and logs go as plain requests, since the client takes longer to import than `status` to run.
"""

import base64
import io
import mimetypes
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

import google_crc32c

from tpuctl.cloud.transport.calls import TIMEOUT, Caller, ForeignReply, HttpFailure
from tpuctl.cloud.transport.rest import Transport
from tpuctl.protocol.bucket import json_api as storage_wire
from tpuctl.protocol.bucket.store import Entry, Location, PreconditionFailed, Stored

T = TypeVar("T")

_ONCE = {"timeout": TIMEOUT, "retry": None}
# Small enough to go up a slow home line within the timeout.
_CHUNK_BYTES = 4 * 1024 * 1024
_SMALL_BYTES = 1024 * 1024
# Only a whole object has a checksum, and a part of a gzip stream cannot be decoded by itself.
_AS_STORED = {"raw_download": True, "single_shot_download": True, "checksum": None}


class ObjectStore:
    def __init__(
        self, call: Caller, transport: Transport, client: Callable[[], Any], location: Location
    ) -> None:
        self._call, self._transport, self._client = call, transport, client
        self._objects = f"/storage/v1/b/{quote(location.bucket, '')}/o"
        self.location = location

    def read(self, path: str) -> Stored | None:
        def download() -> Stored:
            reply = self._transport.raw("GET", f"/download{self._object(path)}?alt=media")
            if "x-goog-generation" not in reply.headers:
                raise ForeignReply
            promised = re.search(r"crc32c=([^,\s]+)", reply.headers.get("x-goog-hash", ""))
            # The hash of an object that another tool has gzipped is not that of what arrives.
            as_stored = reply.headers.get("x-goog-stored-content-encoding") != "gzip"
            if promised and as_stored and promised[1] != _crc32c(reply.content):
                raise _damaged()
            return Stored(reply.content, int(reply.headers["x-goog-generation"]))

        return self._call.find(f"read {self.location.url(path)}", download)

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
            reply = self._transport.raw("POST", f"/upload{self._objects}", body, query, headers)
            return int(reply.json()["generation"])

        try:
            return self._call(f"write {self.location.url(path)}", upload)
        except PreconditionFailed:
            # A retry after a lost reply trips over its own first try.
            stored = self.read(path)
            if stored and stored.data == data:
                return stored.generation
            raise

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        root, found = self.location.prefix, list[Entry]()
        given = {"prefix": root + prefix, "startOffset": start and root + start}
        query = {"fields": storage_wire.LIST_FIELDS, **{k: v for k, v in given.items() if v}}
        action, send = f"list {self.location.url(prefix)}", self._transport.send
        while True:
            page = self._call.find(action, lambda: send("GET", self._objects, None, query))
            if page is None:
                return []
            found += storage_wire.entries_of(page, root)
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def holds(self, path: str) -> bool:
        """Whether there is an object or a folder of that name. No more than two are listed."""

        def first(prefix: str) -> list[Entry]:
            root = self.location.prefix
            query = {"fields": storage_wire.LIST_FIELDS, "prefix": root + prefix, "maxResults": "1"}
            page = self._call.find(
                f"list {self.location.url(prefix)}",
                lambda: self._transport.send("GET", self._objects, None, query),
            )
            return list(storage_wire.entries_of(page or {}, root))

        return bool(first(f"{path}/")) or any(entry.path == path for entry in first(path))

    def delete(self, path: str, *, expect: int | None = None) -> None:
        self._call.find(
            f"delete {self.location.url(path)}",
            lambda: self._transport.raw("DELETE", self._object(path), None, _expecting(expect)),
        )

    def upload(
        self, path: str, file: Path, on_read: Callable[[int], None] = lambda _: None
    ) -> None:
        """`on_read` hears how far into the file the upload has come."""
        kind = mimetypes.guess_type(file)[0]
        if file.stat().st_size <= _SMALL_BYTES:
            self.write(path, content := file.read_bytes(), kind=kind)
            on_read(len(content))
            return

        def upload() -> None:
            blob = self._blob(path)
            blob.chunk_size = _CHUNK_BYTES
            with _Watched(file, on_read) as source:
                size = os.fstat(source.fileno()).st_size
                blob.upload_from_file(source, size=size, content_type=kind, **_ONCE)

        self._call(f"upload {file.name} to {self.location.url(path)}", _checked(upload))

    def download(self, path: str, file: Path) -> None:
        """The file appears whole, or not at all."""
        file.parent.mkdir(parents=True, exist_ok=True)
        # Not made from the file's own name, which may be as long as a name can be.
        partial = file.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            self._call(
                f"download {self.location.url(path)}",
                _checked(lambda: self._blob(path).download_to_filename(str(partial), **_ONCE)),
            )
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    def open(self, entry: Entry) -> BinaryIO:
        """Streams that version of the object, as it is stored."""

        def piece(start: int, size: int) -> bytes:
            end = min(start + size, entry.size) - 1
            options = {"start": start, "end": end, **_AS_STORED, **_ONCE}
            blob = self._blob(entry.path, entry.generation)
            action = f"read {self.location.url(entry.path)}"
            return (
                self._call(action, lambda: blob.download_as_bytes(**options))
                if start <= end
                else b""
            )

        return io.BufferedReader(_Ranges(piece), _CHUNK_BYTES)

    def _blob(self, path: str, generation: int | None = None) -> Any:
        bucket = self._client().bucket(self.location.bucket)
        return bucket.blob(self.location.prefix + path, generation=generation)

    def _object(self, path: str) -> str:
        return f"{self._objects}/{quote(self.location.prefix + path, '')}"


def _crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


def _expecting(generation: int | None) -> dict[str, str]:
    return {} if generation is None else {"ifGenerationMatch": str(generation)}


class _Watched(io.BufferedReader):
    def __init__(self, file: Path, on_read: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(file))
        self._on_read = on_read

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        self._on_read(self.tell())
        return content


class _Ranges(io.RawIOBase):
    def __init__(self, piece: Callable[[int, int], bytes]) -> None:
        self._piece, self._position = piece, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        # Little at first, for those who only want to see what kind of file it is.
        content = self._piece(self._position, min(len(buffer), (1 << 16) + 8 * self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _checked(transfer: Callable[[], T]) -> Callable[[], T]:
    from google.cloud.storage.exceptions import DataCorruption

    def run() -> T:
        try:
            return transfer()
        except DataCorruption as error:
            raise _damaged() from error

    return run


def _damaged() -> HttpFailure:
    """A checksum mismatch is a passing fault."""
    return HttpFailure(502, b"the data was damaged in transit")
