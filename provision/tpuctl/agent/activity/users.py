"""Tells users' processes from the system's, the agent's and, in a simulation, other hosts'."""

import os
import pwd
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tpuctl.agent.activity.procfs import Process, ProcFs
from tpuctl.agent.host.docker import Container, container_id

# Logins with all that they leave behind, sudo included; `systemd-run`; and Podman's containers.
_USERS_CGROUP = re.compile(rb"/user\.slice/|/run-\w+\.(service|scope)|/machine\.slice/")
_GOOGLES_ACCOUNT = "tpu-runtime"
_POD_SERVER = re.compile(rb"grpc_tpu_worker|--tpu_hostname_override")
# Below are the system's accounts, and above systemd's passing ones and nobody. OS Login's are huge.
_FIRST_UID, _RESERVED_UIDS = 1000, range(60001, 65536)


class UserProcesses:
    def __init__(
        self, proc: ProcFs, root: Path, agent: int, *, runs_jobs: bool, simulated: bool
    ) -> None:
        """`agent` is its pid. Unless it `runs_jobs`, what it starts is the controller program."""
        self._proc, self._root, self._agent, self._runs_jobs = proc, root, agent, runs_jobs
        self._first = self._first_of_simulated_host() if simulated else None
        self._ignored: set[int] = set()
        self._containers: dict[str, bool] = {}

    def find(self) -> dict[int, Process]:
        pids = self._proc.pids()
        # A TPU host has thousands of kernel threads, and each is read only once.
        self._ignored &= pids
        table = {p.pid: p for p in map(self._proc.process, pids - self._ignored) if p}
        own = {self._agent, *ancestors(self._agent, table)}
        found = {}
        for pid, process in table.items():
            line = [pid, *ancestors(pid, table)]
            if process.in_kernel:
                self._ignored.add(pid)
            elif self._first and self._first not in line:
                # If an ancestor ended during the listing, it may yet turn out to be this host's.
                if (above := table[line[-1]].parent) == 0 or above in self._ignored:
                    self._ignored.add(pid)
            elif pid not in own and self._counts(line):
                found[pid] = process
        return found

    def _counts(self, line: Sequence[int]) -> bool:
        if self._agent in line:
            return self._runs_jobs
        return self._first is not None or self._is_users(line[0])

    def _first_of_simulated_host(self) -> int:
        """It adopts the host's orphans, so all of the host's processes are below it."""
        mark, first = b"TPUCTL_ROOT=" + os.fsencode(self._root), self._agent
        while process := self._proc.process(first):
            if mark not in self._proc.read(process.parent, "environ").split(b"\0"):
                break
            first = process.parent
        return first

    def _is_users(self, pid: int) -> bool:
        cgroup = self._proc.read(pid, "cgroup")
        if id := container_id(cgroup):
            if id not in self._containers:
                self._containers[id] = not Container.read(self._root, id).is_googles_agent
            return self._containers[id]
        if _USERS_CGROUP.search(cgroup) or _POD_SERVER.search(self._proc.read(pid, "cmdline")):
            return True
        # A cron job, or a service that someone has added.
        uid = self._proc.uid(pid)
        return uid >= _FIRST_UID and uid not in _RESERVED_UIDS and uid != _googles_uid()


def ancestors(pid: int, table: Mapping[int, Process]) -> Iterator[int]:
    """Those in the table, nearest first."""
    # Bounded, since a table is not read at one instant and so could hold a loop.
    for _ in table:
        if pid not in table or (pid := table[pid].parent) not in table:
            return
        yield pid


def _googles_uid() -> int | None:
    try:
        return pwd.getpwnam(_GOOGLES_ACCOUNT).pw_uid
    except KeyError:
        return None
