"""Finds and kills every process that a host or a service started, and no other.

On macOS, an orphan in a new session is missed if it has cleared its environment.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_KILL_TIMEOUT = 20.0
"""A process stuck in the kernel outlives SIGKILL for a while, and must not hang its killer."""


@dataclass(frozen=True)
class Marker:
    """A variable with a random value, which only the processes of one tree can have inherited."""

    variable: str
    value: str


class ProcessTree:
    """Everything below the calling process, which must lead a session of its own."""

    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self._adopts = _adopt_orphans()

    def kill(self) -> None:
        """Return once they are all dead."""
        _kill(self._members)

    def terminate(self, main: int) -> None:
        """`main` first, as systemd does, or a script would go on past its killed child."""
        _signal(sorted(self._members(), key=lambda process: process.pid != main), signal.SIGTERM)

    def _members(self) -> set[psutil.Process]:
        below = set(psutil.Process().children(recursive=True))
        if self._adopts:
            return below
        return _with_relatives(below | {psutil.Process()} | _marked(self._marker))


def kill_marked(marker: Marker) -> None:
    """Kill what is left of a tree whose top process has died."""
    _kill(lambda: _with_relatives(_marked(marker)))


def _adopt_orphans() -> bool:
    """Have orphans below this process become its children. Only Linux can."""
    if sys.platform != "linux":
        return False
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0)


def _marked(marker: Marker) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(marker.variable) == marker.value:
                found.add(process)
    return found


def _with_relatives(known: set[psutil.Process]) -> set[psutil.Process]:
    """Add the children and session mates of `known`, which may have dropped the marker.

    A process can join a session only by being forked in it, so it never has an unrelated process.
    """
    table = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            table[process] = (process.ppid(), os.getsid(process.pid))
    found = known & table.keys()
    while True:
        parents = {process.pid for process in found}
        sessions = {table[process][1] for process in found}
        more = {p for p, (parent, sid) in table.items() if parent in parents or sid in sessions}
        if more <= found:
            return found - {psutil.Process()}
        found |= more


def _kill(members: Callable[[], set[psutil.Process]]) -> None:
    # Freeze first: a frozen process can neither fork nor report the death of another.
    deadline = time.monotonic() + _KILL_TIMEOUT
    frozen: set[psutil.Process] = set()
    while (fresh := members() - frozen) and time.monotonic() < deadline:
        _signal(fresh, signal.SIGSTOP)
        frozen |= fresh
    while frozen:
        _signal(frozen, signal.SIGKILL)
        time.sleep(0.002)
        if time.monotonic() > deadline:
            return
        frozen = set(filter(is_alive, frozen)) or set(filter(is_alive, members()))


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        # psutil compares start times, so a recycled pid is left alone.
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
