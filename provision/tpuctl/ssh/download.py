"""Copies files and folders from a host, without trusting the paths that it sends."""

import asyncio
import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import asyncssh

from tpuctl.ssh import copying, remote_command
from tpuctl.ssh.copying import CopyCounts, CopyFailed
from tpuctl.ssh.sftp_pool import SftpPool, SharedFile
from tpuctl.ssh.target import Target

# Each takes a session, and sshd allows a connection ten.
_LARGE_FILES_AT_ONCE = 4
# A host that allows only SFTP starts that in place of the command, and says nothing.
_HOLD_SECONDS = 5.0


@dataclass(frozen=True)
class _Item:
    remote: bytes
    local: Path
    depth: int
    """How many folders of the copy are above it."""
    mode: int
    size: int

    @property
    def large(self) -> bool:
        return stat.S_ISREG(self.mode) and self.size > copying.LARGE_BYTES


@dataclass(frozen=True)
class Download:
    folder: Path
    sources: Sequence[str]
    destination: str
    by_worker: bool
    """Each host's files go in a folder of their own, worker-N."""
    by_slice: bool = False
    """Likewise in slice-N, above that."""

    async def __call__(self, pool: SftpPool, target: Target, counts: CopyCounts) -> None:
        base = self.folder / self.destination
        several = self.by_slice or self.by_worker or len(self.sources) > 1
        into = several or self.destination.endswith("/") or base.is_dir()
        base = base / f"slice-{target.slice}" if self.by_slice else base
        base = base / f"worker-{target.worker}" if self.by_worker else base
        links = list[_Item]()
        for source in self.sources:
            remote, path = copying.remote_path(source), source.removeprefix(":")
            name = "" if path.rstrip("/") == "~" else copying.base_name(path)
            try:
                top = await pool.first.stat(remote)
            except asyncssh.SFTPError as error:
                raise copying.remote_error(remote, error) from error
            # The user's own path may contain links. The paths below it may not.
            local = base.resolve() / name if into else base.resolve()
            level = [_Item(remote, local, 0, top.permissions or 0, top.size or 0)]
            while level:
                found = list[_Item]()
                fetch = partial(_fetch, pool, counts, found)
                pool.expect(sum(item.size for item in level if stat.S_ISREG(item.mode)))
                await copying.for_each([item for item in level if not item.large], fetch)
                large = [item for item in level if item.large]
                await copying.for_each(large, fetch, _LARGE_FILES_AT_ONCE)
                links += (item for item in found if stat.S_ISLNK(item.mode))
                level = [item for item in found if not stat.S_ISLNK(item.mode)]
        # Last, so that nothing is written through one, even where names ignore case.
        await copying.for_each(links, partial(_fetch, pool, counts, []))


async def _fetch(pool: SftpPool, counts: CopyCounts, found: list[_Item], item: _Item) -> None:
    try:
        if not item.depth:
            item.local.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(item.mode):
            found += await _fetch_folder(pool.first, item)
        elif stat.S_ISREG(item.mode):
            size = await _fetch_file(pool, item)
            counts.files, counts.bytes = counts.files + 1, counts.bytes + size
        elif stat.S_ISLNK(item.mode) and await _fetch_link(pool.first, item):
            counts.files += 1
        else:
            counts.skipped.append(copying.display_path(item.remote))
    except asyncssh.SFTPError as error:
        raise copying.remote_error(item.remote, error) from error
    except ConnectionError:
        raise
    except OSError as error:
        raise copying.local_error(OSError(error.errno, error.strerror, item.local)) from error


async def _fetch_folder(sftp: asyncssh.SFTPClient, item: _Item) -> list[_Item]:
    if item.local.is_symlink():
        raise OSError(errno.ELOOP, "Refusing to write through this symbolic link")
    item.local.mkdir(item.mode & 0o777 | 0o700, exist_ok=True)
    children = []
    for entry in await sftp.readdir(item.remote):
        name = os.fsencode(entry.filename)
        if not name or b"/" in name or b"\0" in name:
            raise CopyFailed(
                "",
                cause=f"The host listed {name!r}, which is not a valid file name.",
                remedy="The host's SSH server may have been tampered with. Do not trust its files.",
            )
        if name not in (b".", b".."):
            remote, local = posixpath.join(item.remote, name), item.local / os.fsdecode(name)
            mode, size = entry.attrs.permissions or 0, entry.attrs.size or 0
            children.append(_Item(remote, local, item.depth + 1, mode, size))
    return children


async def _fetch_file(pool: SftpPool, item: _Item) -> int:
    temporary = item.local.with_name(copying.temporary_name())
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=item.mode & 0o777)) as sink:
            size = await (_read_in_parts if item.large else _read)(pool, item, sink)
        temporary.replace(item.local)
    finally:
        temporary.unlink(missing_ok=True)
    return size


async def _read(pool: SftpPool, item: _Item, sink: BinaryIO) -> int:
    async def read(sftp: asyncssh.SFTPClient) -> int:
        source = await sftp.open(item.remote, "rb")
        # Not the listed size, since another file may have taken the name.
        opened = await source.stat()
        size = await copying.in_order(opened.size or 0, partial(_read_chunk, source, sink))
        await source.close()
        return sink.truncate(size)

    return await pool.run(item.size, read)


async def _read_in_parts(pool: SftpPool, item: _Item, sink: BinaryIO) -> int:
    async with _held_open(pool, item.remote) as held:
        if held is None:
            return await _read(pool, item, sink)
        path, size = held
        source = SharedFile(pool, path, asyncssh.FXF_READ)

        async def read(client: asyncssh.SFTPClient, offset: int, length: int) -> int:
            return await _read_chunk(await source.on(client), sink, offset, length)

        await copying.in_parts(pool, copying.display_path(item.remote), size, read)
        await source.close()
        return size


async def _read_chunk(
    source: asyncssh.SFTPClientFile, sink: BinaryIO, offset: int, length: int
) -> int:
    data = await source.read(length, offset)
    sink.seek(offset)
    return sink.write(cast(bytes, data))


@contextlib.asynccontextmanager
async def _held_open(pool: SftpPool, remote: bytes) -> AsyncIterator[tuple[bytes, int] | None]:
    """A path that leads to this version of a file, and its size. None if the host has no /proc.

    By its own name, each connection could get another version of a checkpoint that a job replaces.
    """
    line, held = remote_command.holding_open(os.fsdecode(remote)), None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(asyncssh.ChannelOpenError, asyncssh.SFTPError, TimeoutError):
            holder = await pool.connection.create_process(line, encoding=None)
            stack.callback(holder.close)
            async with asyncio.timeout(_HOLD_SECONDS):
                pid = (await holder.stdout.readline()).strip()
            if pid.isdigit():
                path = b"/proc/%s/fd/3" % pid
                held = path, (await pool.first.stat(path)).size or 0
        yield held


async def _fetch_link(sftp: asyncssh.SFTPClient, item: _Item) -> bool:
    """Return False for one that could point outside the copy."""
    link_target = os.fsdecode(await sftp.readlink(item.remote))
    parts = Path(link_target).parts
    parents = parts.count("..")
    # After a name, which may itself be a link, nobody can say where ".." leads.
    if link_target.startswith("/") or ".." in parts[parents:] or parents >= item.depth:
        return False
    if not link_target or "\0" in link_target:
        return False
    temporary = item.local.with_name(copying.temporary_name())
    try:
        temporary.symlink_to(link_target)
        temporary.replace(item.local)
    finally:
        temporary.unlink(missing_ok=True)
    return True
