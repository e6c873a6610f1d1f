"""Downloads a file and verifies its checksum, from one URL or from the first mirror that has it."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from tpuctl.errors import TpuctlError


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    sha256: str


class DownloadFailed(Exception):
    """Its message names the host but never the URL, which may contain a password."""


def fetch(
    file: RemoteFile,
    mirrors: Sequence[str],
    *,
    into: Path,
    on_progress: Callable[[str], None],
    timeout: float = 20,
) -> Path:
    """Return the verified file in `into`, downloading it only if it is not there already."""
    target = into / file.name
    if target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest() == file.sha256:
        return target
    failures = []
    for mirror in mirrors:
        host = urlsplit(mirror).netloc
        on_progress(f"Downloading {file.name} ({file.size / 1e6:.1f} MB) from {host}")
        try:
            url = f"{mirror}/{file.name}"
            to_file(url, target, sha256=file.sha256, max_size=file.size, timeout=timeout)
        except DownloadFailed as failure:
            failures.append(str(failure))
        else:
            return target
    raise TpuctlError(
        f"Could not download {file.name}.",
        cause="; ".join(failures) + ".",
        remedy=f"Check your connection and proxy and try again, or put the file in {into}.",
    )


def to_file(
    url: str, target: Path, *, sha256: str, timeout: float, max_size: float = math.inf
) -> None:
    """Write `target` completely or not at all. An empty `sha256` is not checked."""
    host, digest = urlsplit(url).hostname or url, hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        with (draft := Path(scratch, "draft")).open("wb") as output:
            for chunk in _chunks(url, host, timeout):
                digest.update(chunk)
                output.write(chunk)
                if output.tell() > max_size:
                    raise DownloadFailed(f"{host} sent more than the {max_size:,} bytes expected")
        if sha256 not in ("", digest.hexdigest()):
            raise DownloadFailed(f"{host} sent a file with the wrong SHA-256")
        draft.replace(target)


def _chunks(url: str, host: str, timeout: float) -> Iterator[bytes]:
    try:
        if url.startswith("file:"):
            with Path(url2pathname(urlsplit(url).path)).open("rb") as file:
                yield from iter(lambda: file.read(1 << 20), b"")
            return
        with requests.get(url, stream=True, timeout=timeout) as response:
            if not response.ok:
                raise DownloadFailed(f"{host} returned HTTP {response.status_code}")
            yield from response.iter_content(1 << 16)
    except requests.Timeout as error:
        raise DownloadFailed(f"{host} timed out after {timeout:g} s") from error
    except requests.exceptions.SSLError as error:
        raise DownloadFailed(f"{host} failed TLS verification") from error
    except OSError as error:
        raise DownloadFailed(f"{host} could not be reached, or closed the connection") from error
