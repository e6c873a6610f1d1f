"""Downloads a file with a known SHA-256 from the first mirror that has it."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tpuctl.errors import TpuctlError


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    sha256: str

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


class _MirrorFailed(Exception):
    """Its message finishes a sentence that starts with the mirror's name."""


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
    if target.is_file() and file.matches(target.read_bytes()):
        return target
    failures = []
    for mirror in mirrors:
        host = urlsplit(mirror).netloc
        on_progress(f"Downloading {file.name} ({file.size / 1e6:.1f} MB) from {host}")
        try:
            content = _get(f"{mirror}/{file.name}", file, timeout)
        except _MirrorFailed as failure:
            failures.append(f"{host} {failure}")
        else:
            _store(content, target)
            return target
    raise TpuctlError(
        f"Could not download {file.name}.",
        cause="; ".join(failures) + ".",
        remedy=f"Check your connection and proxy and try again, or put the file in {into}.",
    )


def _get(url: str, file: RemoteFile, timeout: float) -> bytes:
    content = bytearray()
    try:
        with requests.get(url, stream=True, timeout=timeout) as response:
            if not response.ok:
                raise _MirrorFailed(f"returned HTTP {response.status_code}")
            for chunk in response.iter_content(1 << 16):
                content += chunk
                if len(content) > file.size:
                    raise _MirrorFailed(f"sent more than the {file.size:,} bytes expected")
    except requests.Timeout as error:
        raise _MirrorFailed(f"timed out after {timeout:g} s") from error
    except requests.exceptions.SSLError as error:
        raise _MirrorFailed("failed TLS verification") from error
    except requests.RequestException as error:
        raise _MirrorFailed("could not be reached, or closed the connection") from error
    if not file.matches(bytes(content)):
        raise _MirrorFailed("sent a file with the wrong SHA-256")
    return bytes(content)


def _store(content: bytes, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        draft.write_bytes(content)
        draft.replace(target)
