"""The objects under one bucket and prefix: `protocol.store.Store`, and files."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from google.cloud.storage.exceptions import DataCorruption

from tpuctl.cloud.calls import TIMEOUT, Caller, HttpFailure
from tpuctl.protocol.store import NOTE, Entry, Location, Stale, Stored

T = TypeVar("T")

_ONCE = {"timeout": TIMEOUT, "retry": None}
# Small enough to go up a slow home line within the timeout.
_CHUNK_BYTES = 4 * 1024 * 1024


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

    def upload(self, path: str, file: Path) -> None:
        def upload() -> None:
            blob = self._blob(path)
            blob.chunk_size = _CHUNK_BYTES
            blob.upload_from_filename(str(file), **_ONCE)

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

    def _blob(self, path: str) -> Any:
        return self._bucket.blob(self.location.prefix + path)


def _checked(transfer: Callable[[], T]) -> Callable[[], T]:
    """Make a checksum mismatch look like what it is: a passing fault."""

    def run() -> T:
        try:
            return transfer()
        except DataCorruption as error:
            raise HttpFailure(502, b"the data was damaged in transit") from error

    return run
