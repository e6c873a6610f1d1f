"""Detects typing and printing, from the standard streams of users' processes."""

import contextlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from tpuctl.agent.activity.procfs import Io, Process, ProcFs
from tpuctl.agent.activity.users import ancestors

_TERMINAL = re.compile(r"/dev/(pts/|ttyS?)\d+")
_EVENTFD_BYTES = 8

_Counters = dict[tuple[object, ...], tuple[float, str]]
"""Numbers that grow with typing or printing, each with a description of that activity."""


class Streams:
    """A job's own output goes through the agent, which has no need to look for it here."""

    def __init__(self, proc: ProcFs) -> None:
        self._proc = proc
        self._counters: _Counters = {}

    def since_last(self, processes: Mapping[int, Process], viewers: Collection[int]) -> str:
        """`viewers` redraw a terminal forever, so there only typing counts."""
        counters, terminals = _Counters(), dict[str, list[Process]]()
        for process in processes.values():
            for descriptor in (1, 2):
                target = self._proc.target(process.pid, descriptor)
                if _TERMINAL.fullmatch(target):
                    terminals.setdefault(target, []).append(process)
                elif _is_file(target) and process.pid not in viewers:
                    key = (process.pid, process.started, descriptor, target)
                    position = self._proc.position(process.pid, descriptor)
                    counters[key] = position, f"output from {process.name}"
        # sudo copies what a viewer draws from one terminal to another.
        redrawing = {above for pid in viewers for above in (pid, *ancestors(pid, processes))}
        for terminal, attached in terminals.items():
            # These are the times by which `w` calls a login idle.
            with contextlib.suppress(OSError):
                times = Path(terminal).stat()
                counters[terminal, "read"] = times.st_atime, "typing in a terminal"
                if not any(process.pid in redrawing for process in attached):
                    counters[terminal, "written"] = times.st_mtime, "output in a terminal"
        before, self._counters = self._counters, counters
        grown = (
            what for key, (at, what) in counters.items() if key in before and at > before[key][0]
        )
        return next(grown, "")

    def over_ssh(self, pid: int, io: Io, processes: Mapping[int, Process]) -> str:
        """Printing with no terminal, as under `exec`. `io` is what it did since the last sample."""
        # Single bytes keep an editor's connection open, and threads wake each other with eight.
        wakes = processes[pid].threads > 1 and io.written == _EVENTFD_BYTES * io.writes
        if io.written <= io.writes or wakes:
            return ""
        pipe = self._proc.target(pid, 1)
        if not pipe.startswith("pipe:") or b"SSH_CONNECTION=" not in self._proc.read(
            pid, "environ"
        ):
            return ""
        # Not a pipe to another program: an editor's helpers talk through theirs all day.
        above = (p for p in ancestors(pid, processes) if "sshd" not in processes[p].name)
        internal = any(self._proc.reads(p, pipe) for p in above) or any(
            self._proc.target(p, 0) == pipe for p in processes
        )
        return "" if internal else "output of an SSH command"


def _is_file(target: str) -> bool:
    return target.startswith("/") and not target.startswith("/dev/")
