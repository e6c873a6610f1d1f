"""The objects under one bucket and prefix: `protocol.store.Store`, and files."""

import io
import mimetypes
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from google.cloud.storage.exceptions import DataCorruption

from tpuctl.cloud.calls import TIMEOUT, Caller, HttpFailure
from tpuctl.protocol.store import NOTE, Entry, Location, Stale, Stored

T = TypeVar("T")

_ONCE = {"timeout": TIMEOUT, "retry": None}
# Small enough to go up a slow home line within the timeout.
_CHUNK_BYTES = 4 * 1024 * 1024
# Only a whole object has a checksum, and a part of a gzip stream cannot be decoded by itself.
_AS_STORED = {"raw_download": True, "single_shot_download": True, "checksum": None}


class ObjectStore:
    def __init__(self, call: Caller, bucket: Any, location: Location) -> None:
        self._call, self._bucket = call, bucket
        self.location = location

    def read(self, path: str) -> Stored | None:
        def download() -> Stored:
            blob = self._blob(path)
            return Stored(blob.download_as_bytes(**_ONCE), int(blob.generation))

        return self._call.find(f"read {self.location.url(path)}", _checked(download))

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        def upload() -> int:
            blob = self._blob(path)
            if note:
                blob.metadata = {NOTE: note}
            kind = "application/json" if path.endswith(".json") else "application/octet-stream"
            blob.upload_from_string(data, kind, if_generation_match=expect, **_ONCE)
            return int(blob.generation)

        try:
            return self._call(f"write {self.location.url(path)}", _checked(upload))
        except Stale:
            # A retry after a lost reply trips over its own first try.
            stored = self.read(path)
            if stored and stored.data == data:
                return stored.generation
            raise

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        root = self.location.prefix

        def listing() -> list[Entry]:
            blobs = self._bucket.list_blobs(
                prefix=root + prefix or None,
                start_offset=root + start if start else None,
                fields="items(name,size,generation,metadata,crc32c),nextPageToken",
                **_ONCE,
            )
            return [
                Entry(
                    blob.name[len(root) :],
                    blob.size,
                    blob.generation,
                    (blob.metadata or {}).get(NOTE, ""),
                    blob.crc32c or "",
                )
                for blob in blobs
            ]

        return self._call.find(f"list {self.location.url(prefix)}", listing) or []

    def delete(self, path: str, *, expect: int | None = None) -> None:
        self._call.find(
            f"delete {self.location.url(path)}",
            lambda: self._blob(path).delete(if_generation_match=expect, **_ONCE),
        )

    def upload(
        self, path: str, file: Path, on_read: Callable[[int], None] = lambda _: None
    ) -> None:
        """`on_read` hears how far into the file the upload has come."""

        def upload() -> None:
            blob = self._blob(path)
            blob.chunk_size = _CHUNK_BYTES
            with _Watched(file, on_read) as content:
                size, kind = os.fstat(content.fileno()).st_size, mimetypes.guess_type(file)[0]
                blob.upload_from_file(content, size=size, content_type=kind, **_ONCE)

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
            blob = self._bucket.blob(self.location.prefix + entry.path, generation=entry.generation)
            action = f"read {self.location.url(entry.path)}"
            return (
                self._call(action, lambda: blob.download_as_bytes(**options))
                if start <= end
                else b""
            )

        return io.BufferedReader(_Ranges(piece), _CHUNK_BYTES)

    def _blob(self, path: str) -> Any:
        return self._bucket.blob(self.location.prefix + path)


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
    """Make a checksum mismatch look like what it is: a passing fault."""

    def run() -> T:
        try:
            return transfer()
        except DataCorruption as error:
            raise HttpFailure(502, b"the data was damaged in transit") from error

    return run
