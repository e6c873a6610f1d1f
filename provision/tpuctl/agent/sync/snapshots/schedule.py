"""Decides when a snapshot is due, and has all hosts agree on its instant."""

from pathlib import PurePosixPath

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record, write_record_once
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.manifests import Manifest, SnapshotRequest

POLL_SECONDS = 1.0
_MAX_UNSTABLE_SECONDS, _LOGS_SECONDS = 5.0, 30.0
# Each snapshot costs a few writes on every host, so a job that writes nonstop gets one every 15 s.
_BURST, _STEADY_SECONDS = 20, 15.0


class Trigger:
    """Decides when this host's changes call for a snapshot."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed_since: float | None = None
        self.capture_cpu_seconds = 0.0
        self._allowed_at, self._logs_due = float("-inf"), clock.time() + POLL_SECONDS

    def wants(self, *, files: bool, logs: bool, stable: bool, hurry: bool) -> bool:
        now = self._clock.time()
        self._changed_since = (self._changed_since or now) if files else None
        if hurry:
            return files or logs
        # A pause in the writing is most likely the end of a save.
        if self._changed_since and (stable or now >= self._changed_since + _MAX_UNSTABLE_SECONDS):
            return now >= self._allowed_at
        return logs and not files and now >= self._logs_due

    def stored(self, instant: float) -> None:
        now = self._clock.time()
        self._allowed_at = max(self._allowed_at, now - _BURST * _STEADY_SECONDS) + _STEADY_SECONDS
        self._changed_since = None
        # A snapshot for logs alone waits longer if the last one was expensive.
        cost = max(50 * self.capture_cpu_seconds, 10 * (now - instant))
        self._logs_due = now + max(_LOGS_SECONDS, cost)


class Schedule:
    def __init__(self, store: Store, run: int, start: Manifest, clock: Clock) -> None:
        self._store, self._place, self._clock = store, (run, start.attempt), clock
        self._hosts, self._interval = start.hosts, max(POLL_SECONDS, start.hosts / 200)
        # Hosts mostly change together, and one of them is enough to ask.
        self._delay = 2 + start.rank / 8 if start.rank else 0.0
        self._read_due = 0.0
        self._ask_due: float | None = None

    def instant(self, number: int, *, first: bool, wanted: bool) -> float | None:
        """When snapshot `number` is to be taken, if any host has asked for it."""
        now = self._clock.time()
        if self._hosts == 1:
            return now if wanted else None
        path = paths.snapshot_request(*self._place, number)
        self._ask_due = (self._ask_due or now + self._delay) if wanted else None
        if self._ask_due and now >= self._ask_due:
            self._ask_due = now + max(self._interval, self._delay)
            if first or self._is_stored(number - 1):
                instant = self._clock.time() + 1.25 * self._interval
                write_record_once(self._store, path, SnapshotRequest(instant))
                self._read_due = now
        if now < self._read_due:
            return None
        self._read_due = now + 0.9 * self._interval
        if request := read_record(self._store, SnapshotRequest, path):
            self._ask_due = None
        return request.at if request else None

    def _is_stored(self, number: int) -> bool:
        done = set[str]()
        for which in (number, None):
            entries = self._store.entries(paths.snapshot(*self._place, which))
            done.update(filter(str.isdigit, (PurePosixPath(entry.path).stem for entry in entries)))
            if len(done) == self._hosts:
                return True
        return False
