"""The results of remote commands and file copies."""

from dataclasses import dataclass
from typing import Literal

from tpuctl.errors import TpuctlError

Stream = Literal["stdout", "stderr"]

WHAT_IS_KEPT = "Files that were copied completely are kept; no partial file replaced another."


@dataclass(frozen=True)
class HostOutput:
    """A chunk of output. It may end in the middle of a line."""

    worker: int
    stream: Stream
    data: bytes
    alone: bool
    """No other host was selected."""
    slice: int = 0
    label: str = ""
    """Its host, as in "worker 1", or in a pool "slice 2 worker 1"."""


@dataclass(frozen=True)
class HostResult:
    worker: int
    exit_code: int | None
    """As a shell reports it. None if there is an `error` instead."""
    stdout: bytes = b""
    stderr: bytes = b""
    started: bool = True
    """False only when the command is known not to have run."""
    error: TpuctlError | None = None
    slice: int = 0


@dataclass(frozen=True)
class ExecResult:
    hosts: tuple[HostResult, ...]
    """In order of slice, then of worker."""

    @property
    def exit_code(self) -> int:
        """That of the first worker that failed, or 0."""
        codes = (host.error.exit_code if host.error else host.exit_code for host in self.hosts)
        return next((code for code in codes if code), 0)


@dataclass(frozen=True)
class HostCopy:
    worker: int
    files: int = 0
    bytes: int = 0
    skipped: tuple[str, ...] = ()
    """Devices, sockets and pipes, and downloaded symbolic links that point outside the copy."""
    error: TpuctlError | None = None
    slice: int = 0


@dataclass(frozen=True)
class CopyResult:
    hosts: tuple[HostCopy, ...]
