"""Unpacks .zip, .npz, .tar and .tar.gz into a scratch folder: plain files only, within limits."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from tpuctl.data import limits
from tpuctl.data.errors import cannot_convert, unreadable
from tpuctl.data.sources.files import File

_ZIP = b"PK\x03\x04"
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_STEP = 1 << 20
# zipfile raises RuntimeError for a password and for an unknown method.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
_ODDITIES = (RuntimeError, ValueError, OSError, OverflowError)


def is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP) or head[257:262] == b"ustar"


def unpack(file: File, into: Path, budget: int) -> None:
    into.mkdir(parents=True, exist_ok=True)
    budget = min(budget, shutil.disk_usage(into).free)
    for name, chunks in _members(file, budget):
        path = PurePosixPath(name.replace("\\", "/").lstrip("/"))
        if ".." in path.parts or not path.parts or "\0" in name:
            raise unreadable(file.path, f"It holds {name!r}, which is not a path inside it.")
        target = into / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            output = target.open("xb")
        except OSError as error:
            cause = f"Its member {name!r} cannot be unpacked: {error.strerror}."
            raise unreadable(file.path, cause, "Unpack it yourself.") from error
        with output:
            output.writelines(chunks)


def _members(file: File, budget: int) -> Iterator[tuple[str, Iterator[bytes]]]:
    try:
        yield from (_zipped if file.head().startswith(_ZIP) else _tarred)(file, budget)
    except (*_DAMAGE, *_ODDITIES) as error:
        size = file.path.stat().st_size
        cause = f"Its {size:,} bytes are not a whole archive: {error}."
        raise unreadable(file.path, cause) from error


def _zipped(file: File, budget: int) -> Iterator[tuple[str, Iterator[bytes]]]:
    with zipfile.ZipFile(file.path) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        limits.require(file.path, len(members), limits.ARCHIVE_MEMBERS, "files")
        # zipfile never gives more than a member declares.
        limits.require(file.path, sum(it.file_size for it in members), budget, "bytes unpacked")
        if any(it.flag_bits & 1 or it.compress_type not in _METHODS for it in members):
            cause = "It has a password, or is compressed in a way that Python cannot read."
            raise cannot_convert(file.path, cause, "Unpack it yourself.")
        for member in members:
            with archive.open(member) as content:
                yield member.filename, _chunks(file, member.filename, content)


def _tarred(file: File, budget: int) -> Iterator[tuple[str, Iterator[bytes]]]:
    total = 0
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            total += member.size
            limits.require(file.path, count, limits.ARCHIVE_MEMBERS, "files")
            limits.require(file.path, total, budget, "bytes unpacked")
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, _chunks(file, member.name, content)
            elif not member.isdir():
                cause = f"Its member {member.name!r} is a link or a device."
                raise cannot_convert(file.path, cause, "Unpack it yourself.")
        # tarfile takes a damaged or missing header for the end, and stops short of gzip's CRC.
        padding = 0
        while chunk := stream.read(_STEP):
            padding += len(chunk)
            limits.require(file.path, total + padding, budget, "bytes unpacked")
            if chunk.strip(b"\0"):
                raise unreadable(file.path, f"Its header at byte {archive.offset:,} is damaged.")
        if not padding:
            raise unreadable(file.path, f"It breaks off at byte {stream.tell():,}.")


def _chunks(file: File, name: str, content: IO[bytes]) -> Iterator[bytes]:
    done = 0
    try:
        while chunk := content.read(_STEP):
            done += len(chunk)
            yield chunk
    except (*_DAMAGE, *_ODDITIES) as error:
        cause = f"Its member {name!r} is damaged after byte {done:,}: {error}."
        raise unreadable(file.path, cause) from error
