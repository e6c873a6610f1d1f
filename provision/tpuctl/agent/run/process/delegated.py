"""The processes that Docker or `systemd-run` starts for a command, outside its process tree.

Neither records who asked. So a process that began during the command belongs to the `docker`
client that waits for it. With no such client it is the command's, unless somebody was logged in
when it began.
"""

import contextlib
import json
import os
import re
import signal
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tpuctl.agent.host import sessions
from tpuctl.agent.host.docker import Container, container_id
from tpuctl.agent.run.process.process_table import Process, all_processes

_RECORD = "run/tpuctl/command.json"
_TRANSIENT_UNIT = re.compile(rb"/system\.slice/(run-[\w-]+\.service)")
_CLIENT_VERBS = {"run", "exec", "start"}
_EXIT_CODE_SECONDS = 10.0


class Delegated:
    def __init__(self, root: Path) -> None:
        # What runs beside a simulated host is the real machine's.
        self._root, self._active = root, root == Path("/")
        self._began = self._looked_at = time.time()
        self._logins: list[tuple[float, float]] = []
        self._sessions_changed = sessions.changed_at(root)
        self._unrelated = _pids() if self._active else set()
        self._ours: dict[int, bool] = {}
        self._containers: dict[int, Container] = {}
        """Those that the command started, by their first process."""
        self._waits: dict[int, threading.Thread] = {}
        self._codes: dict[int, int] = {}
        self._record()

    @classmethod
    def end_leftovers(cls, root: Path) -> None:
        """Of an agent that was killed. systemd has ended only its process tree."""
        with contextlib.suppress(OSError, ValueError):
            began, logins = json.loads((root / _RECORD).read_bytes())
            last = cls(root)
            last._began, last._logins, last._unrelated = began, logins, set()
            for process in last.find(all_processes(), ()):
                process.signal(signal.SIGKILL)
            last.close()

    def note_logins(self) -> None:
        now, changed = time.time(), sessions.changed_at(self._root)
        if changed != self._sessions_changed or sessions.logged_in(self._root):
            continued = self._logins and self._logins[-1][1] == self._looked_at
            self._logins.append((self._logins.pop()[0] if continued else self._looked_at, now))
            self._record()
        self._looked_at, self._sessions_changed = now, changed

    def may_exist(self) -> bool:
        """Told without reading every process of the machine."""
        return bool(self._cgroups())

    def find(self, table: Sequence[Process], tree: Collection[int]) -> list[Process]:
        """The topmost of each container or unit, as the child of its client if it has one."""
        if not (cgroups := self._cgroups()):
            return []
        self.note_logins()
        now = time.time()
        recent = sorted((p for p in table if now - p.age > self._began), key=lambda p: p.age)
        tops = [p for p in recent if p.pid in cgroups and _is_top(p, cgroups[p.pid])]
        client_of: dict[int, int] = {}
        for client in filter(_is_client, recent):
            if later := [p for p in tops if p.age < client.age and p.pid not in client_of]:
                client_of[later[-1].pid] = client.pid
        for top in tops:
            if top.pid not in self._ours:
                attended = any(start <= now - top.age <= end for start, end in self._logins)
                ours = client_of[top.pid] in tree if top.pid in client_of else not attended
                self._judge(top, cgroups[top.pid], ours)
        tops = [top for top in tops if self._ours[top.pid]]
        return [replace(top, parent=client_of.get(top.pid, top.parent)) for top in tops]

    def exit_codes(self, alive: Collection[int]) -> dict[int, int]:
        """Of the command's containers that have ended, by their first process."""
        for pid in self._waits.keys() - alive:
            self._waits.pop(pid).join(_EXIT_CODE_SECONDS)
        return dict(self._codes)

    def release(self) -> None:
        """Lets them all go on."""
        self._containers.clear()
        self.close()
        self._active = False

    def close(self) -> None:
        for container in self._containers.values():
            container.stop()
        with contextlib.suppress(OSError):
            (self._root / _RECORD).unlink()

    def _judge(self, top: Process, cgroup: bytes, ours: bool) -> None:
        id = container_id(cgroup)
        container = Container.read(self._root, id) if id else None
        self._ours[top.pid] = ours and not (container and container.is_googles)
        # What `docker exec` started is ended alone, without its container.
        if container and self._ours[top.pid] and top.is_init:
            self._containers[top.pid] = container
            self._waits[top.pid] = threading.Thread(
                target=lambda: self._codes.update({top.pid: container.wait()}), daemon=True
            )
            self._waits[top.pid].start()

    def _cgroups(self) -> dict[int, bytes]:
        """Of the new processes that are in a container or a transient unit."""
        found: dict[int, bytes] = {}
        if self._active:
            pids = _pids()
            self._unrelated &= pids
            for pid in pids - self._unrelated:
                if container_id(cgroup := _cgroup(pid)) or self._is_new_unit(cgroup):
                    found[pid] = cgroup
        return found

    def _is_new_unit(self, cgroup: bytes) -> bool:
        if unit := _TRANSIENT_UNIT.search(cgroup):
            with contextlib.suppress(OSError):
                file = self._root / "run/systemd/transient" / unit[1].decode()
                return file.stat().st_mtime > self._began
        return False

    def _record(self) -> None:
        if self._active:
            with contextlib.suppress(OSError):
                (self._root / _RECORD).write_text(json.dumps([self._began, self._logins[-100:]]))


def _pids() -> set[int]:
    with os.scandir("/proc") as entries:
        return {int(entry.name) for entry in entries if entry.name.isdigit()}


def _cgroup(pid: int) -> bytes:
    try:
        return Path(f"/proc/{pid}/cgroup").read_bytes()
    except OSError:
        return b""


def _is_top(process: Process, cgroup: bytes) -> bool:
    above = _cgroup(process.parent)
    return bool(above) and above != cgroup and not container_id(above)


def _is_client(process: Process) -> bool:
    return process.name == "docker" and not _CLIENT_VERBS.isdisjoint(process.words)
