"""Copies files and folders from a host, which is not trusted with where they go."""

import errno
import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import asyncssh

from tpuctl.ssh import copying
from tpuctl.ssh.copying import CopyFailed, Tally
from tpuctl.ssh.target import Target


@dataclass(frozen=True)
class _Item:
    remote: bytes
    local: Path
    depth: int
    """How many folders of the copy are above it."""
    mode: int


@dataclass(frozen=True)
class Download:
    folder: Path
    sources: Sequence[str]
    destination: str
    by_worker: bool
    """Each host's files go in a folder of their own, worker-N."""

    async def __call__(self, sftp: asyncssh.SFTPClient, target: Target, tally: Tally) -> None:
        base = self.folder / self.destination
        several = self.by_worker or len(self.sources) > 1
        into = several or self.destination.endswith("/") or base.is_dir()
        base = base / f"worker-{target.worker}" if self.by_worker else base
        links = list[_Item]()
        for source in self.sources:
            remote, spelled = copying.on_host(source), source.removeprefix(":")
            name = "" if spelled.rstrip("/") == "~" else copying.leaf(spelled)
            try:
                mode = (await sftp.stat(remote)).permissions or 0
            except asyncssh.SFTPError as error:
                raise copying.refusal(remote, error) from error
            # The user's own path may lead through links. What lies below it may not.
            local = base.resolve() / name if into else base.resolve()
            level = [_Item(remote, local, 0, mode)]
            while level:
                found = list[_Item]()
                await copying.each(level, partial(_fetch, sftp, tally, found))
                links += (item for item in found if stat.S_ISLNK(item.mode))
                level = [item for item in found if not stat.S_ISLNK(item.mode)]
        # Last, so that nothing is written through one, even where names ignore case.
        await copying.each(links, partial(_fetch, sftp, tally, []))


async def _fetch(sftp: asyncssh.SFTPClient, tally: Tally, found: list[_Item], item: _Item) -> None:
    try:
        if not item.depth:
            item.local.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(item.mode):
            found += await _fetch_folder(sftp, item)
        elif stat.S_ISREG(item.mode):
            size = await _fetch_file(sftp, item)
            tally.files, tally.bytes = tally.files + 1, tally.bytes + size
        elif stat.S_ISLNK(item.mode) and await _fetch_link(sftp, item):
            tally.files += 1
        else:
            tally.skipped.append(copying.shown(item.remote))
    except asyncssh.SFTPError as error:
        raise copying.refusal(item.remote, error) from error
    except ConnectionError:
        raise
    except OSError as error:
        raise copying.local_refusal(OSError(error.errno, error.strerror, item.local)) from error


async def _fetch_folder(sftp: asyncssh.SFTPClient, item: _Item) -> list[_Item]:
    if item.local.is_symlink():
        raise OSError(errno.ELOOP, "It is a link, and the copy would be written through it")
    item.local.mkdir(item.mode & 0o777 | 0o700, exist_ok=True)
    children = []
    for entry in await sftp.readdir(item.remote):
        name = os.fsencode(entry.filename)
        if not name or b"/" in name or b"\0" in name:
            raise CopyFailed(
                "",
                cause=f"The host listed {name!r}, which is not the name of a file.",
                remedy="Its SSH server has been tampered with. Do not trust what it sends.",
            )
        if name not in (b".", b".."):
            remote, local = posixpath.join(item.remote, name), item.local / os.fsdecode(name)
            children.append(_Item(remote, local, item.depth + 1, entry.attrs.permissions or 0))
    return children


async def _fetch_file(sftp: asyncssh.SFTPClient, item: _Item) -> int:
    draft, size = item.local.with_name(copying.draft_name()), 0
    source = await sftp.open(item.remote, "rb")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=item.mode & 0o777)) as sink:
            while data := cast(bytes, await source.read(copying.CHUNK_BYTES, size)):
                size += sink.write(data)
        draft.replace(item.local)
    finally:
        draft.unlink(missing_ok=True)
    await source.close()
    return size


async def _fetch_link(sftp: asyncssh.SFTPClient, item: _Item) -> bool:
    """Return False for one that could lead out of the copy."""
    leads_to = os.fsdecode(await sftp.readlink(item.remote))
    parts = Path(leads_to).parts
    climbs = parts.count("..")
    # After a name, which may itself be a link, nobody can say where ".." leads.
    if leads_to.startswith("/") or ".." in parts[climbs:] or climbs >= item.depth:
        return False
    if not leads_to or "\0" in leads_to:
        return False
    draft = item.local.with_name(copying.draft_name())
    try:
        draft.symlink_to(leads_to)
        draft.replace(item.local)
    finally:
        draft.unlink(missing_ok=True)
    return True
