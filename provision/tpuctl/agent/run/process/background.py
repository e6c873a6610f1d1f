"""Decides whether what a command leaves running is the job itself or a helper, like TensorBoard."""

import time
from collections.abc import Callable
from pathlib import Path

from tpuctl.agent.run.process.exit_reports import ExitReports
from tpuctl.agent.run.process.process_table import Process
from tpuctl.agent.run.process.process_tree import Members

_SERVERS = {
    *("tensorboard", "tensorboard.main", "xprof", "http.server", "tpu-info", "watch", "tail"),
    *("jupyter", "jupyter-lab", "jupyter-notebook", "sshd", "redis-server", "sleep"),
}
_MULTIPLEXERS = {"tmux", "tmux:", "screen", "SCREEN"}
_FOREGROUND_SECONDS = 10.0
"""If the shell ran this long after starting a process, that process is not the main work."""
_QUIET_SECONDS = 3.0
_BUSY_CORES, _BUSY_BYTES_A_SECOND = 0.1, 100_000
BUSY_HELPER_SECONDS = 600.0


class Background:
    """Work is waited for, and its exit code counts. A helper is ended as soon as it is quiet."""

    def __init__(
        self, shell: int, members: Members, reports: ExitReports, holds_tpu: Callable[[], bool]
    ) -> None:
        self._shell, self._reports, self._holds_tpu = shell, reports, holds_tpu
        self._began = self._sampled_at = time.monotonic()
        self._earlier = list(reports.pythons)
        left = (*members.roots, *members.unreaped)
        self._work = {root.pid for root in left if self._is_work(root, members)}
        self._terminals = {root.pid for root in left if root.name in _MULTIPLEXERS} & self._work
        self._usage = _usage(members)
        self._quiet = False
        self.code = next(
            (j.code for j in reports.background if self._started_last(j.pid, j.age)), 0
        )
        self.timed_out = False

    def should_wait(self, members: Members, ended: dict[int, int]) -> bool:
        """`ended` has the codes of processes that have ended since the last call."""
        codes = [code for pid, code in ended.items() if pid in self._work]
        roots = [root for root in members.roots if not _is_server(root, members)]
        if not any(root.pid in self._terminals for root in roots):
            # tmux and screen keep no exit code, so use that of the last Python inside them.
            inside = [p for p in self._reports.pythons if self._terminals.intersection(p.lineage)]
            codes += [python.code for python in inside[-1:]]
        self.code = self.code or next((code for code in codes if code not in (0, 141, 143)), 0)
        if self.code or not roots:
            return False
        if any(root.pid in self._work for root in roots):
            self._began = time.monotonic()
            return True
        if time.monotonic() >= self._sampled_at + _QUIET_SECONDS:
            self._sample(members, roots)
        return not (self._quiet or self.timed_out)

    def _sample(self, members: Members, roots: list[Process]) -> None:
        now, before, self._usage = time.monotonic(), self._usage, _usage(members)
        pids = [process.pid for root in roots for process in members.subtree(root)]
        cpu, moved = (
            sum(self._usage[pid][kind] - before.get(pid, (0, 0))[kind] for pid in pids)
            / (now - self._sampled_at)
            for kind in (0, 1)
        )
        self._sampled_at = now
        if self._holds_tpu():
            self._work |= {root.pid for root in roots if _has_python(root, members)}
        busy = cpu > _BUSY_CORES or moved > _BUSY_BYTES_A_SECOND
        self._quiet = not busy and self._work.isdisjoint(pids)
        self.timed_out = busy and now > self._began + BUSY_HELPER_SECONDS

    def _is_work(self, root: Process, members: Members) -> bool:
        if not self._started_last(root.pid, root.age):
            return False
        if _has_python(root, members):
            return True
        # Daemons, such as the one that gpg leaves, take a process group of their own.
        if root.group != self._shell:
            starting = root.age < 1.0 and (root.is_shell or root.name in ("setsid", "nohup"))
            return starting or root.name in _MULTIPLEXERS
        only_waits = all(p.is_shell or p.name == "sleep" for p in members.subtree(root))
        return root.age < 1.0 or not only_waits

    def _started_last(self, pid: int, age: float) -> bool:
        """Whether no program ran in the foreground after this one began."""
        recent = time.time() - _FOREGROUND_SECONDS
        return age < _FOREGROUND_SECONDS and not any(
            python.at > recent and pid not in python.lineage and _in_order(pid, python.newest_pid)
            for python in self._earlier
        )


def _is_server(root: Process, members: Members) -> bool:
    if root.name in _MULTIPLEXERS:
        return root.age > _QUIET_SECONDS and all(p.is_shell for p in members.subtree(root)[1:])
    if root.is_shell or root.name == "sudo":
        below = [child for child in members.children(root) if child.name != "sleep"]
        servers = [child for child in below if _is_server(child, members)]
        return bool(servers) and all(child in servers or child.pipe(0) for child in below)
    return root.program in _SERVERS


def _has_python(root: Process, members: Members) -> bool:
    return any(process.is_python for process in members.subtree(root))


def _usage(members: Members) -> dict[int, tuple[float, float]]:
    return {pid: (process.cpu_seconds, process.bytes_moved) for pid, process in members.all.items()}


def _in_order(earlier: int, later: int) -> bool:
    """Process ids rise, and start again at a limit."""
    try:
        limit = int(Path("/proc/sys/kernel/pid_max").read_text())
    except OSError:
        limit = 99_999
    return (later - earlier) % limit < limit // 2
