"""Measures what users' processes have done since the last sample."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from tpuctl.agent.activity.monitor import Usage
from tpuctl.agent.activity.network import Traffic
from tpuctl.agent.activity.procfs import Io, Process, ProcFs
from tpuctl.agent.activity.streams import Streams
from tpuctl.agent.activity.users import UserProcesses, ancestors
from tpuctl.agent.host import sessions
from tpuctl.agent.host.overrides import Overrides

# Programs that a forgotten terminal is often left showing. The client of tmux or screen redraws a
# clock, while the windows in it are terminals of their own.
_VIEWERS = frozenset(
    ("top", "htop", "btop", "atop", "glances", "watch", "tpu-info", "tmux: client", "screen")
)
_BLOCK_BYTES = 4096

_Totals = tuple[float, ...]
"""CPU seconds, and then the fields of `Io`."""


class ProcSampler:
    def __init__(self, root: Path, *, runs_jobs: bool, proc: ProcFs | None = None) -> None:
        self._root, self._proc, self._agent = root, proc or ProcFs(), os.getpid()
        rules = Overrides.read(root).activity
        self._users = UserProcesses(self._proc, root, self._agent, rules, runs_jobs=runs_jobs)
        self._streams = Streams(self._proc)
        self._traffic = Traffic(self._proc, count_loopback=rules.loopback)
        self._processes: dict[int, Process] = {}
        self._totals: dict[int, _Totals] = {}
        self._sessions = sessions.changed_at(root)
        self._logged_in = sessions.logged_in(root)

    def logged_in_or_out(self) -> bool:
        before, self._sessions = self._sessions, sessions.changed_at(self._root)
        # Someone who logged in before this agent started counts once.
        early, self._logged_in = self._logged_in, False
        return early or before != self._sessions

    def sample(self, *, job_alive: bool) -> Usage:
        if self._proc.process(self._agent) is None:
            # With no /proc to measure, any job or login is assumed to be active.
            possible = job_alive or sessions.logged_in(self._root)
            return Usage("an SSH login" if possible else "")
        processes = self._users.find()
        viewers = {
            pid
            for pid in processes
            if any(processes[p].name in _VIEWERS for p in (pid, *ancestors(pid, processes)))
        }
        cpu, moved = dict[int, float](), self._traffic.since_last(processes.keys() - viewers)
        interaction = self._streams.since_last(processes, viewers)
        for pid, (seconds, *counts) in self._increases(processes).items():
            if pid not in viewers:
                io = Io(*map(int, counts))
                cpu[pid], moved[pid] = seconds, max(moved[pid], _disk_bytes(io))
                interaction = interaction or self._streams.over_ssh(pid, io, processes)
        return Usage(interaction, sum(cpu.values()), moved.total(), _busiest(processes, cpu, moved))

    def _increases(self, processes: dict[int, Process]) -> dict[int, _Totals]:
        """A child's totals pass to its parent when it exits, so short-lived children count."""
        earlier, before = self._processes, self._totals
        still_running = {
            p for p in processes if p in earlier and earlier[p].started == processes[p].started
        }
        totals, counted = dict[int, _Totals](), dict[int, list[_Totals]]()
        for pid, process in processes.items():
            counted[pid] = [before[pid]] if pid in still_running else []
            io = self._proc.io(pid)
            unread = before[pid][1:] if pid in still_running else astuple(Io())
            totals[pid] = (process.cpu_seconds, *(vars(io).values() if io else unread))
        for pid in earlier.keys() - still_running:
            if ancestor := next((p for p in ancestors(pid, earlier) if p in still_running), None):
                counted[ancestor].append(before[pid])
        self._processes, self._totals = processes, totals
        return {
            pid: tuple(
                max(0, now - sum(old)) for now, *old in zip(total, *counted[pid], strict=True)
            )
            for pid, total in totals.items()
        }


def _disk_bytes(io: Io) -> int:
    # To write a small file takes a block each for its data, its inode and the journal, and the
    # kernel charges the process only for the first. Reads from memory are left out: a loop that
    # only waits reads as much, for every `sleep` that it starts.
    bookkeeping = 2 * min(io.disk_written, io.writes * _BLOCK_BYTES)
    return io.disk_read + max(io.written, io.disk_written + bookkeeping)


def _busiest(
    processes: Mapping[int, Process], cpu: Mapping[int, float], moved: Counter[int]
) -> str:
    used = [(seconds, moved[pid], pid) for pid, seconds in cpu.items() if seconds or moved[pid]]
    return processes[max(used)[2]].name if used else ""
