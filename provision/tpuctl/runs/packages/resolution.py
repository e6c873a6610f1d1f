"""Reads uv's resolution, and selects the files that the hosts would install."""

import hashlib
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging import markers, pylock, tags


class Unsatisfiable(Exception):
    """The requirements conflict or do not exist, so the hosts would fail too."""

    def __init__(self, reason: str, stderr: str = "") -> None:
        super().__init__(reason)
        self.source_only = re.findall(r"Wheels are required for `([^`]+)`", stderr)
        self.wheels_only = re.findall(r"source distribution is required for `([^`]+)`", stderr)


class Inconclusive(Exception):
    """The check could not be completed here. The hosts may well succeed."""


@dataclass(frozen=True)
class Download:
    path: str
    """FOLDER/NAME, in a cache or a bucket. The folder tells files of one name apart."""
    url: str
    sha256: str = ""


@dataclass(frozen=True)
class Resolved:
    versions: dict[str, str]
    files: tuple[Download, ...]
    from_urls: tuple[str, ...]
    """The packages that come from a repository or a URL, and not from an index."""
    unbuilt: tuple[str, ...] = ()
    """Those whose dependencies were left out, since only a build would tell them."""


def select(text: str, python: str, glibc: int) -> Resolved:
    try:
        lock = pylock.Pylock.from_dict(tomllib.loads(text))
        chosen = list(lock.select(environment=host_markers(python), tags=_tags(python, glibc)))
    except pylock.PylockSelectError as error:
        raise Unsatisfiable(f"{error}.") from error
    except pylock.PylockValidationError as error:
        raise Inconclusive(str(error)) from error
    files = tuple(
        _download(file)
        for _, file in chosen
        if isinstance(file, pylock.PackageWheel | pylock.PackageSdist)
    )
    remote = (
        package.name
        for package, file in chosen
        if isinstance(file, pylock.PackageVcs | pylock.PackageArchive) and not file.path
    )
    versions = {str(package.name): str(package.version) for package, _ in chosen}
    return Resolved(versions, files, tuple(remote))


def _tags(python: str, glibc: int) -> Sequence[tags.Tag]:
    version = tuple(map(int, python.split(".")[:2]))
    names = [f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)]
    older = ("manylinux2014", "manylinux2010", "manylinux1", "linux")
    platforms, abi = [f"{name}_x86_64" for name in (*names, *older)], f"cp3{version[1]}"
    return [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, abi, platforms),
    ]


def _download(file: pylock.PackageWheel | pylock.PackageSdist) -> Download:
    url, digest = file.url or Path(file.path or "").as_uri(), file.hashes.get("sha256", "")
    if url.startswith("file:") and not digest:
        with Path(url2pathname(urlsplit(url).path)).open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
    return Download(f"{digest[:16] or 'unchecked'}/{file.filename}", url, digest)


def host_markers(python: str) -> markers.Environment:
    full = ".".join([*python.split("."), "99"][:3])
    host = {
        **dict.fromkeys(("python_full_version", "implementation_version"), full),
        **dict.fromkeys(("platform_release", "platform_version"), ""),
        "python_version": full.rpartition(".")[0],
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
    }
    return cast(markers.Environment, host)
