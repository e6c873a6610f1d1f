"""What uploads and downloads share: path handling, errors, and the fan-out over hosts."""

import asyncio
import contextlib
import os
import posixpath
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import asyncssh

from tpuctl import units
from tpuctl.errors import TpuctlError
from tpuctl.events import Event, OnEvent, ignore
from tpuctl.ssh import event_loop
from tpuctl.ssh.connect import CONNECTION_ERRORS, Connector
from tpuctl.ssh.remote_command import WORK
from tpuctl.ssh.results import WHAT_IS_KEPT, CopyResult, HostCopy
from tpuctl.ssh.sftp_pool import SftpPool
from tpuctl.ssh.target import HostAccess, Target

T = TypeVar("T")

CHUNK_BYTES = 1024 * 1024
LARGE_BYTES = 4 * CHUNK_BYTES
"""A larger file is copied in parts, over all the connections to its host."""
_ONE_REQUEST_BYTES = 16 * 1024
_HOSTS_AT_ONCE = 16
_CONNECTIONS = 32
# sshd starts to drop connections when ten are logging in.
_CONNECTIONS_PER_HOST = 8
_ITEMS_AT_ONCE = 64
_REPORT_SECONDS = 1.0


class CopyFailed(TpuctlError):
    """A file could not be read or written. Files that were already copied are kept."""


@dataclass
class CopyCounts:
    files: int = 0
    bytes: int = 0
    skipped: list[str] = field(default_factory=list)


Copier = Callable[[SftpPool, Target, CopyCounts], Awaitable[None]]


def remote_path(path: str) -> bytes:
    """As SFTP wants it, which starts from the home folder. A leading colon is dropped."""
    path = path.removeprefix(":")
    if path == "~" or path.startswith("~/"):
        return os.fsencode(f"./{path[2:]}")
    return os.fsencode(posixpath.join(WORK, path or "."))


def display_path(path: bytes) -> str:
    text = posixpath.normpath(path.decode(errors="replace"))
    return text if text.startswith("/") else f"~/{text}"


def base_name(path: str) -> str:
    """A source's name in the destination folder. Empty if only its contents are copied."""
    name = posixpath.basename(path.rstrip("/"))
    return "" if name in (".", "..") else name


def temporary_name() -> str:
    # Not made from the final name, which may already be as long as a name can be.
    return f".tpuctl-{secrets.token_hex(6)}.part"


async def for_each(
    items: Sequence[T], work: Callable[[T], Awaitable[None]], at_once: int = _ITEMS_AT_ONCE
) -> None:
    """Several at a time, since a small file costs only round trips."""
    remaining = iter(items)

    async def one_by_one() -> None:
        for item in remaining:
            await work(item)

    await event_loop.gather(*(one_by_one() for _ in range(min(at_once, len(items)))))


async def in_parts(
    pool: SftpPool,
    name: str,
    size: int,
    copy_chunk: Callable[[asyncssh.SFTPClient, int, int], Awaitable[int]],
) -> None:
    """`copy_chunk` takes an offset and a length, and returns how many bytes it found there."""

    async def copy_part(offset: int) -> None:
        length = min(CHUNK_BYTES, size - offset)
        if await pool.run(length, lambda sftp: copy_chunk(sftp, offset, length)) < length:
            # The later parts would leave a hole.
            remedy = "Copy it again when nothing is writing to it."
            raise CopyFailed("", cause=f"{name} shrank while it was copied.", remedy=remedy)

    await for_each(range(0, size, CHUNK_BYTES), copy_part)


async def in_order(size: int, copy_chunk: Callable[[int, int], Awaitable[int]]) -> int:
    """Like `in_parts`, but the file may be shorter. Return how many bytes it had.

    It stops at `size`, since a log may grow for ever, except at 0, which is what /proc gives.
    """
    offset, end = 0, size or sys.maxsize
    # asyncssh splits a longer read, and puts zeros for a part that came before the file grew.
    step = CHUNK_BYTES if size else _ONE_REQUEST_BYTES
    while offset < end and (found := await copy_chunk(offset, min(step, end - offset))):
        offset += found
    return offset


def remote_error(path: bytes, error: asyncssh.SFTPError) -> Exception:
    if isinstance(error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection):
        return error
    remedy = "A path after the colon is relative to ~/work, and wildcards in it are not expanded."
    if not isinstance(error, asyncssh.SFTPNoSuchFile):
        remedy = "Check the file's permissions, and the free disk space: `tpuctl exec -- df -h .`"
    return CopyFailed("", cause=f"{display_path(path)}: {error.reason.rstrip('.')}.", remedy=remedy)


def copy(
    access: HostAccess,
    targets: Sequence[Target],
    copier: Copier,
    direction: str,
    on_event: OnEvent = ignore,
) -> CopyResult:
    """`direction` is "to" or "from". A host that fails has an error in its result."""

    async def on_all_hosts(call_in_caller: event_loop.CallInCaller) -> CopyResult:
        asyncio.get_running_loop().set_exception_handler(_ignore_abandoned_requests)
        connector, slots = Connector(access), asyncio.Semaphore(_HOSTS_AT_ONCE)
        share = min(_CONNECTIONS_PER_HOST, _CONNECTIONS // min(len(targets), _HOSTS_AT_ONCE))
        pools = list[SftpPool]()

        async def one(target: Target) -> HostCopy:
            counts = CopyCounts()
            error: TpuctlError | None = None
            try:
                async with slots, _pool(connector, target, share) as pool:
                    pools.append(pool)
                    await copier(pool, target, counts)
            except CopyFailed as failure:
                problem = f"Could not copy {direction} {target.title}."
                error = CopyFailed(problem, cause=failure.cause, remedy=failure.remedy)
            except TpuctlError as failure:
                error = failure
            except CONNECTION_ERRORS:
                error = await connector.connection_lost(target, WHAT_IS_KEPT)
            skipped = tuple(counts.skipped)
            return HostCopy(target.worker, counts.files, counts.bytes, skipped, error, target.slice)

        reports = asyncio.create_task(
            _report(pools, lambda e: call_in_caller(partial(on_event, e)))
        )
        try:
            return CopyResult(tuple(await event_loop.gather(*map(one, targets))))
        finally:
            reports.cancel()

    try:
        return event_loop.run(on_all_hosts)
    finally:
        on_event(Event("cp", "", "over"))


async def _report(pools: Sequence[SftpPool], show: Callable[[Event], Awaitable[None]]) -> None:
    """At most for every twentieth, since in a pipe each report is a line."""
    shown = 0
    while True:
        await asyncio.sleep(_REPORT_SECONDS)
        copied, total = sum(p.copied for p in pools), sum(p.expected for p in pools)
        if copied - shown > total // 20:
            shown = copied
            await show(Event("cp", f"copying, {units.size(copied)} of {units.size(total)}"))


def _ignore_abandoned_requests(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """When a read or write is cancelled, asyncssh leaves its requests to fail unobserved."""
    if not isinstance(context.get("exception"), asyncssh.Error):
        loop.default_exception_handler(context)


@contextlib.asynccontextmanager
async def _pool(connector: Connector, target: Target, limit: int) -> AsyncIterator[SftpPool]:
    connect = partial(connector.connect, target)
    async with connect() as connected:
        sftp = await connected.connection.start_sftp_client()
        with contextlib.suppress(asyncssh.SFTPError):
            await sftp.mkdir(WORK)
        # Each tunnel is a gcloud, which takes a second of CPU to start.
        pool = SftpPool(connected.connection, sftp, connect, 1 if target.through_iap else limit)
        async with contextlib.aclosing(pool):
            yield pool


def local_error(error: OSError) -> CopyFailed:
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return CopyFailed(
        "", cause=cause, remedy="That path is on this computer. Fix it, and copy again."
    )
