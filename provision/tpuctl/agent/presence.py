"""Whether somebody is using this machine outside a run."""

from collections.abc import Callable
from pathlib import Path

from tpuctl.agent import device, logins
from tpuctl.protocol.clock import Clock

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
        return cls(clock, lambda: logins.logged_in(root), lambda: on_tpu and device.in_use(root))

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
