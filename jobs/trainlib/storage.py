"""Makes a data set's files local. TensorFlow's own gs:// reader cannot be given an endpoint."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from trainlib.errors import JobError

T = TypeVar("T")

_TIMEOUT = 60
# A role granted moments ago can take a couple of minutes to work.
_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30, 30)


class Source(Protocol):
    def fetch(self, names: Sequence[str]) -> list[Path]:
        """Return a local path for each of the data set's files named."""


def open_source(url: str, scratch: Path, sleep: Callable[[float], None] = time.sleep) -> Source:
    return Bucket(url, scratch, sleep) if url.startswith("gs://") else Folder(Path(url))


@dataclass(frozen=True)
class Folder:
    path: Path

    def fetch(self, names: Sequence[str]) -> list[Path]:
        paths = [self.path / name for name in names]
        for path in paths:
            if not path.is_file():
                raise JobError(f"The data is incomplete: there is no {path}.")
        return paths


class Bucket:
    def __init__(self, url: str, scratch: Path, sleep: Callable[[float], None]) -> None:
        self._url = url.rstrip("/")
        self._scratch = scratch
        self._sleep = sleep
        self._client = self._patiently(_connect, self._url)

    def fetch(self, names: Sequence[str]) -> list[Path]:
        with ThreadPoolExecutor(max_workers=8) as pool:
            return list(pool.map(self._download, names))

    def _download(self, name: str) -> Path:
        url, path = f"{self._url}/{name}", self._scratch / name
        bucket, _, key = url.removeprefix("gs://").partition("/")
        # Hosts may use objects but not read the bucket itself, which get_bucket() would do.
        blob = self._client.bucket(bucket).blob(key)
        self._patiently(lambda: blob.download_to_filename(str(path), timeout=_TIMEOUT), url)
        return path

    def _patiently(self, call: Callable[[], T], url: str) -> T:
        """The client retries server and network errors itself; this adds those of a new host."""
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError

        pauses = iter(_PAUSES)
        while True:
            try:
                return call()
            except exceptions.NotFound as error:
                raise JobError(f"The data is incomplete: there is no {url}.") from error
            except (exceptions.Forbidden, exceptions.Unauthorized, GoogleAuthError) as error:
                pause = next(pauses, None)
                if pause is None:
                    raise JobError(
                        f"This host may not read {url}: {error}\n"
                        "Check that the hosts' service account has a role on that bucket."
                    ) from error
                self._sleep(pause)


def _connect() -> Any:
    import google.auth
    from google.cloud.storage import Client

    # Left to itself the client goes anonymous whenever its endpoint is not Google's.
    credentials, _ = google.auth.default()
    return Client(project=None, credentials=credentials)
