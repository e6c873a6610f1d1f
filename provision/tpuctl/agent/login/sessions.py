"""This machine's SSH server, and who is logged in through it."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from tpuctl.agent.run import device
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.hosts import SSH_PORT

_SESSIONS = "run/systemd/sessions"


def ssh_port(root: Path) -> int:
    try:
        settings = (root / "etc/ssh/sshd_config").read_text(errors="replace")
    except OSError:
        return SSH_PORT
    port = re.search(r"^[ \t]*port[ \t=]+(\d+)", settings, re.IGNORECASE | re.MULTILINE)
    return int(port[1]) if port else SSH_PORT


def logged_in(root: Path) -> bool:
    """By logind's sessions, which unlike connections begin only after authentication."""
    try:
        # Beside each session is a pipe, NAME.ref, and reading that would block.
        files = [file for file in (root / _SESSIONS).iterdir() if "." not in file.name]
    except OSError:
        return False
    for file in files:
        with contextlib.suppress(OSError):
            lines = file.read_text(errors="replace").splitlines()
            # A session stays "closing" for as long as anything that it started, such as tmux, runs.
            if "SERVICE=sshd" in lines and "STATE=closing" not in lines:
                return True
    return False


LOOK_SECONDS = 0.1
"""Often enough to see most one-line commands."""
LOGIN = "an SSH login"
HOLDER = "a process that holds the TPU"

# This look reads every process's open files.
_DEVICE_SECONDS = 10.0


class Presence:
    """One thread calls `look`, and any may read what it found."""

    def __init__(self, clock: Clock, login: Callable[[], bool], holder: Callable[[], bool]) -> None:
        self._clock, self._login, self._holder = clock, login, holder
        self._held, self._device_due = False, 0.0
        self.job_alive = False
        """Set while a job runs here: it holds the TPU by right, and counts as a run."""
        self.use = ""
        self.used_at = 0.0

    @classmethod
    def of(cls, root: Path, clock: Clock, *, on_tpu: bool) -> "Presence":
        return cls(clock, lambda: logged_in(root), lambda: on_tpu and device.in_use(root))

    def look(self) -> None:
        now = self._clock.time()
        if self.job_alive:
            self._held, self._device_due = False, now + _DEVICE_SECONDS
        elif now >= self._device_due:
            self._held, self._device_due = self._holder(), now + _DEVICE_SECONDS
        use = LOGIN if self._login() else HOLDER if self._held else ""
        if use:
            self.used_at = now
        self.use = use
