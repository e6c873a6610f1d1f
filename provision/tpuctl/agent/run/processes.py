"""Starts a command and can end everything that it started, daemons included."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tpuctl.agent.sync.open_files import process_ids

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 30.0
_DRAIN_SECONDS = 5.0


def adopt_orphans() -> None:
    """Keep double-forked processes under this one, where `ProcessTree` can find them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class ProcessTree:
    """The agent runs one command at a time, so all its descendants belong to that command."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        folder: Path,
        environment: Mapping[str, str],
        log: Callable[[bytes], None],
    ) -> None:
        # A pipe, because `echo >/dev/stderr` opens it anew: root's file would refuse that, and
        # the user's own would be emptied.
        source, sink = os.pipe()
        self._copier = threading.Thread(target=_copy, args=(source, log), daemon=True)
        self._copier.start()
        with os.fdopen(sink, "wb") as output:
            with contextlib.suppress(OSError):
                os.fchmod(sink, 0o666)
            self._main = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait(self, seconds: float) -> int | None:
        """The exit code as a shell reports it, or None while it runs."""
        try:
            code = self._main.wait(seconds)
        except subprocess.TimeoutExpired:
            self._reap_orphans()
            return None
        return 128 - code if code < 0 else code

    def signal(self, number: int) -> None:
        for pid in self._members():
            # A job may need its mounts to save its work.
            if number == signal.SIGTERM and _name(pid) == "gcsfuse":
                continue
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def kill(self) -> None:
        # A process stuck in the TPU driver cannot die. The next start will name it.
        deadline = time.monotonic() + _KILL_SECONDS
        while (members := self._members()) and time.monotonic() < deadline:
            self.signal(signal.SIGKILL)
            time.sleep(0.01)
            self._main.poll()
            for pid in set(members) - {self._main.pid}:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
        self._copier.join(_DRAIN_SECONDS)

    def _reap_orphans(self) -> None:
        """Or they would pile up for days, and seem alive to a job that waits for one to end."""
        if sys.platform == "linux":
            peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != self._main.pid:
                os.waitpid(ended.si_pid, 0)

    def _members(self) -> list[int]:
        """Parents first: `bash -e` skips its trap if its child dies before its own signal comes."""
        if self._left_nothing():
            return []
        children = defaultdict(list)
        grouped = {}
        for pid, parent, group in _process_table():
            children[parent].append(pid)
            if group == self._main.pid:
                grouped[pid] = parent
        found = dict.fromkeys(pid for pid, parent in grouped.items() if parent not in grouped)
        queue = [*found, os.getpid()]
        for parent in queue:
            fresh = [pid for pid in children[parent] if pid not in found]
            found.update(dict.fromkeys(fresh))
            queue.extend(fresh)
        return list(found)

    def _left_nothing(self) -> bool:
        """The usual case, told without reading every process of the machine."""
        if sys.platform != "linux":
            return False
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return False
        try:
            os.killpg(self._main.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def _copy(source: int, log: Callable[[bytes], None]) -> None:
    while data := os.read(source, 1 << 16):
        log(data)
    os.close(source)


def _name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""


def _process_table() -> list[tuple[int, int, int]]:
    """Every process, with its parent and its group."""
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-axo", "pid=,ppid=,pgid="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        return [(int(p), int(parent), int(group)) for p, parent, group in rows if int(p) != ps.pid]
    table = []
    for pid in process_ids():
        with contextlib.suppress(OSError, IndexError):
            # The name, in brackets, may itself hold spaces and brackets.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            table.append((pid, int(fields[1]), int(fields[2])))
    return table
