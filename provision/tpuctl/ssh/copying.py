"""What uploads and downloads share: how paths are spelled, and the fan-out over hosts."""

import asyncio
import contextlib
import os
import posixpath
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import asyncssh

from tpuctl.errors import TpuctlError
from tpuctl.ssh import loop
from tpuctl.ssh.connect import BROKEN, Dialler
from tpuctl.ssh.remote import WORK
from tpuctl.ssh.results import CopyResult, HostCopy
from tpuctl.ssh.target import Gate, Target

T = TypeVar("T")

CHUNK_BYTES = 2 * 1024 * 1024
_HOSTS_AT_ONCE = 16
_FILES_AT_ONCE = 16


class CopyFailed(TpuctlError):
    """A file could not be read or written. Those that were finished stay."""


@dataclass
class Tally:
    files: int = 0
    bytes: int = 0
    skipped: list[str] = field(default_factory=list)


Copier = Callable[[asyncssh.SFTPClient, Target, Tally], Awaitable[None]]


def on_host(path: str) -> bytes:
    """As SFTP wants it, which starts from the home folder. A leading colon is dropped."""
    path = path.removeprefix(":")
    if path == "~" or path.startswith("~/"):
        return os.fsencode(f"./{path[2:]}")
    return os.fsencode(posixpath.join(WORK, path or "."))


def shown(path: bytes) -> str:
    text = posixpath.normpath(path.decode(errors="replace"))
    return text if text.startswith("/") else f"~/{text}"


def leaf(path: str) -> str:
    """The name that a source has inside a folder. With none, its contents go there, as with cp."""
    name = posixpath.basename(path.rstrip("/"))
    return "" if name in (".", "..") else name


def draft_name() -> str:
    # Not made from the final name, which may already be as long as a name can be.
    return f".tpuctl-{secrets.token_hex(6)}.part"


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """Several at a time, since a small file costs only round trips."""
    remaining = iter(items)

    async def one_by_one() -> None:
        for item in remaining:
            await work(item)

    await loop.together(*(one_by_one() for _ in range(_FILES_AT_ONCE)))


def refusal(path: bytes, error: asyncssh.SFTPError) -> Exception:
    if isinstance(error, asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection):
        return error
    remedy = "Paths after the colon start from ~/work, and wildcards are not expanded there."
    if not isinstance(error, asyncssh.SFTPNoSuchFile):
        remedy = "Check its permissions, and that the disk has room: `tpuctl exec -- df -h .`"
    return CopyFailed("", cause=f"{shown(path)}: {error.reason.rstrip('.')}.", remedy=remedy)


def copy(gate: Gate, targets: Sequence[Target], copier: Copier, direction: str) -> CopyResult:
    """`direction` is "to" or "from". A host that fails has an error in its result."""

    async def everywhere(_: loop.Hand) -> CopyResult:
        dialler, slots = Dialler(gate), asyncio.Semaphore(_HOSTS_AT_ONCE)

        async def one(target: Target) -> HostCopy:
            tally = Tally()
            error: TpuctlError | None = None
            try:
                async with slots, dialler.link(target) as link:
                    await _over_sftp(link.connection, copier, target, tally)
            except CopyFailed as failure:
                problem = f"Could not copy {direction} {target.title}."
                error = CopyFailed(problem, cause=failure.cause, remedy=failure.remedy)
            except TpuctlError as failure:
                error = failure
            except BROKEN:
                error = await dialler.loss(target, "Only whole files have their final names.")
            return HostCopy(target.worker, tally.files, tally.bytes, tuple(tally.skipped), error)

        return CopyResult(tuple(await loop.together(*map(one, targets))))

    return loop.run(everywhere)


async def _over_sftp(
    connection: asyncssh.SSHClientConnection, copier: Copier, target: Target, tally: Tally
) -> None:
    sftp = await connection.start_sftp_client()
    with contextlib.suppress(asyncssh.SFTPError):
        await sftp.mkdir(WORK)
    await copier(sftp, target, tally)


def local_refusal(error: OSError) -> CopyFailed:
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return CopyFailed("", cause=cause, remedy="That is on this computer. Fix it, and copy again.")
