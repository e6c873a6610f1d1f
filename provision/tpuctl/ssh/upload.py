"""Copies files and folders to a host. Each file is renamed into place once it is complete."""

import asyncio
import contextlib
import itertools
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import asyncssh

from tpuctl.errors import BadInput
from tpuctl.ssh import copying
from tpuctl.ssh.connect import CONNECTION_ERRORS
from tpuctl.ssh.copying import CopyCounts
from tpuctl.ssh.sftp_pool import SftpPool, SharedFile
from tpuctl.ssh.target import Target

_CLEANUP_SECONDS = 3.0


@dataclass(frozen=True)
class _Item:
    path: Path
    parts: tuple[bytes, ...]
    """Where it is inside its source."""
    mode: int
    size: int

    @property
    def large(self) -> bool:
        return self.size > copying.LARGE_BYTES


class Upload:
    def __init__(self, folder: Path, sources: Sequence[str], destination: str) -> None:
        """The sources are listed here, once, and before any host is touched."""
        self._destination = copying.remote_path(destination)
        self._into = len(sources) > 1 or destination.endswith("/")
        try:
            self._sources = [
                (os.fsencode(copying.base_name(source)), list(_walk(folder / source, ())))
                for source in sources
            ]
        except OSError as error:
            raise BadInput(
                f"Cannot read {error.filename}.",
                cause=f"{error.strerror}.",
                remedy="Check the path. One on the hosts must start with a colon, as in :results.",
            ) from error

    async def __call__(self, pool: SftpPool, target: Target, counts: CopyCounts) -> None:
        base, sftp = self._destination, pool.first
        pool.expect(sum(item.size for _, items in self._sources for item in items))
        try:
            into = self._into or await sftp.isdir(base)
            await sftp.makedirs(base if into else posixpath.dirname(base), exist_ok=True)
        except asyncssh.SFTPError as error:
            raise copying.remote_error(base, error) from error
        for name, items in self._sources:
            send = partial(_send, pool, posixpath.join(base, name) if into else base, counts)
            # A level at a time, so that a folder is there before what is in it.
            by_depth = sorted(items, key=lambda item: len(item.parts))
            for _, level in itertools.groupby(by_depth, lambda item: len(item.parts)):
                await copying.for_each(list(level), send)


def _walk(path: Path, parts: tuple[bytes, ...]) -> Iterator[_Item]:
    # A link that was named is followed. One inside a folder is copied as a link.
    found = path.stat(follow_symlinks=not parts)
    yield _Item(path, parts, found.st_mode, found.st_size if stat.S_ISREG(found.st_mode) else 0)
    if stat.S_ISDIR(found.st_mode):
        for child in sorted(path.iterdir()):
            yield from _walk(child, (*parts, os.fsencode(child.name)))


async def _send(pool: SftpPool, root: bytes, counts: CopyCounts, item: _Item) -> None:
    final, sftp = posixpath.join(root, *item.parts), pool.first
    try:
        if stat.S_ISDIR(item.mode):
            if not await sftp.isdir(final):
                await sftp.mkdir(final, asyncssh.SFTPAttrs(permissions=item.mode & 0o777 | 0o700))
        elif stat.S_ISREG(item.mode) or stat.S_ISLNK(item.mode):
            size = await _send_file(pool, item, final)
            counts.files, counts.bytes = counts.files + 1, counts.bytes + size
        else:
            counts.skipped.append(str(item.path))
    except asyncssh.SFTPError as error:
        raise copying.remote_error(final, error) from error
    except OSError as error:
        raise copying.local_error(error) if error.filename else error from None


async def _send_file(pool: SftpPool, item: _Item, final: bytes) -> int:
    async def send(sftp: asyncssh.SFTPClient) -> int:
        temporary = posixpath.join(posixpath.dirname(final), copying.temporary_name().encode())
        try:
            size = await _write(pool, sftp, item, temporary)
            await sftp.posix_rename(temporary, final)
        except BaseException:
            with contextlib.suppress(*CONNECTION_ERRORS):
                async with asyncio.timeout(_CLEANUP_SECONDS):
                    await pool.first.remove(temporary)
            raise
        return size

    return await (send(pool.first) if item.large else pool.run(item.size, send))


async def _write(pool: SftpPool, sftp: asyncssh.SFTPClient, item: _Item, path: bytes) -> int:
    mode = item.mode & 0o777
    if stat.S_ISLNK(item.mode):
        await sftp.symlink(os.fsencode(item.path.readlink()), path)
        return 0
    with item.path.open("rb") as source:
        size = os.fstat(source.fileno()).st_size
        if item.large:
            await _write_in_parts(pool, source, size, path, mode)
            return size
        sink = await sftp.open(path, "xb", asyncssh.SFTPAttrs(permissions=mode))
        size = await copying.in_order(size, partial(_write_chunk, source, sink))
    await sink.close()
    return size


async def _write_chunk(
    source: BinaryIO, sink: asyncssh.SFTPClientFile, offset: int, length: int
) -> int:
    data = os.pread(source.fileno(), length, offset)
    return await sink.write(data, offset) if data else 0


async def _write_in_parts(
    pool: SftpPool, source: BinaryIO, size: int, path: bytes, mode: int
) -> None:
    sink, sftp = SharedFile(pool, path, asyncssh.FXF_WRITE), pool.first
    # The other connections could not open a read-only file.
    attributes = asyncssh.SFTPAttrs(permissions=mode | stat.S_IWUSR)
    sink.add(sftp, await sftp.open(path, "xb", attributes))

    async def write(client: asyncssh.SFTPClient, offset: int, length: int) -> int:
        return await _write_chunk(source, await sink.on(client), offset, length)

    await copying.in_parts(pool, source.name, size, write)
    await sink.close()
    if not mode & stat.S_IWUSR:
        # From what it has, so that the host's umask counts.
        await sftp.chmod(path, ((await sftp.stat(path)).permissions or 0) & mode)
