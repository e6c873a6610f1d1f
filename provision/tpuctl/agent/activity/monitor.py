"""Decides whether a host is active.

It is if, within the window, users' processes printed, read typing, or used enough CPU, disk or
network. The thresholds are above what a heartbeat script uses, and below any real work.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tpuctl.protocol.clock import Clock

WINDOW_SECONDS = 600.0
CORES = 0.05
BYTES_PER_SECOND = 10_000_000 / WINDOW_SECONDS
POLL_SECONDS = 0.1

_SAMPLES_PER_WINDOW = 20
_MIN_INTERVAL = 1.0


@dataclass(frozen=True)
class Usage:
    """What users' processes did between two samples."""

    interaction: str = ""
    """Describes any typing or printing, as in "typing in a terminal"."""
    cpu_seconds: float = 0.0
    io_bytes: float = 0.0
    busiest: str = ""
    """The name of the program that used most."""


class Sampler(Protocol):
    def logged_in_or_out(self) -> bool:
        """Since the last call. It is cheap."""

    def sample(self, *, job_alive: bool) -> Usage: ...


class ActivityMonitor:
    """One thread calls `poll`, and any may read the results."""

    def __init__(self, clock: Clock, sampler: Sampler, tpu_held: Callable[[], bool]) -> None:
        self._clock, self._sampler, self._tpu_held = clock, sampler, tpu_held
        self._samples: deque[tuple[float, Usage]] = deque()
        self._sampled_at = float("-inf")
        self._reason, self._printed_at = "", 0.0
        self._window = WINDOW_SECONDS
        self._job_alive = self._job_in_sample = False
        self.used_at = 0.0
        """When this host was last found active."""
        self.holds_tpu = False
        """Whether the TPU is held while a job is quiet."""

    def configure(self, *, idle: float | None, job_alive: bool, printed_at: float = 0.0) -> None:
        """`idle` is the idle limit. `printed_at` is when the job last printed."""
        self._printed_at = printed_at
        self._window = min(WINDOW_SECONDS, idle or WINDOW_SECONDS)
        self._job_alive = job_alive
        self._job_in_sample |= job_alive

    @property
    def use(self) -> str:
        """What makes this host active outside a run, if anything does."""
        return self._reason if self._clock.time() < self.used_at + self._window else ""

    def poll(self) -> None:
        now = self._clock.time()
        if self._printed_at > self.used_at:
            self._record("", self._printed_at, in_run=True)
        if self._sampler.logged_in_or_out():
            self._record("an SSH login", now, in_run=self._job_alive)
        if now >= self._sampled_at + max(_MIN_INTERVAL, self._window / _SAMPLES_PER_WINDOW):
            self._sampled_at = now
            self._sample(now)

    def _sample(self, now: float) -> None:
        in_run, self._job_in_sample = self._job_in_sample, self._job_alive
        usage = self._sampler.sample(job_alive=self._job_alive)
        self._samples.append((now, usage))
        while self._samples[0][0] <= now - self._window:
            self._samples.popleft()
        if reason := usage.interaction or self._resource_use():
            self._record(reason, now, in_run=in_run)
            # Otherwise one burst would count at each sample, and delay every limit by a window.
            self._samples.clear()
        # Asked only when it may matter, since it reads every process's open files.
        self.holds_tpu = self._job_alive and now > self.used_at + self._window and self._tpu_held()

    def _resource_use(self) -> str:
        samples = [usage for _, usage in self._samples]
        by = next((f" by {usage.busiest}" for usage in reversed(samples) if usage.busiest), "")
        if sum(usage.cpu_seconds for usage in samples) >= CORES * self._window:
            return f"CPU use{by}"
        if sum(usage.io_bytes for usage in samples) >= BYTES_PER_SECOND * self._window:
            return f"disk or network use{by}"
        return ""

    def _record(self, reason: str, now: float, *, in_run: bool) -> None:
        # A run suspends the idle limit anyway, and its work must not count once it has ended.
        self._reason = "" if in_run else reason
        self.used_at = now
