"""Chooses the instants of an attempt's snapshots, and has all hosts agree on them."""

from pathlib import PurePosixPath

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record, write_record_once
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.manifests import SnapshotRequest

POLL_SECONDS = 1.0
_RESTLESS_SECONDS, _LOGS_SECONDS = 5.0, 30.0
# Each snapshot costs a few writes on every host, so a job that never rests gets one every 15 s.
_BURST, _STEADY_SECONDS = 20, 15.0


class Pace:
    """Says when this host has reason enough for a snapshot."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: float | None = None
        self._credit_at, self._logs_due = float("-inf"), clock.time() + POLL_SECONDS

    def wants(self, *, files: bool, logs: bool, settled: bool, hurry: bool) -> bool:
        now = self._clock.time()
        self._since = (self._since or now) if files else None
        if hurry:
            return files or logs
        # A pause in the writing is most likely the end of a save.
        if self._since and (settled or now >= self._since + _RESTLESS_SECONDS):
            return now >= self._credit_at
        return logs and not files and now >= self._logs_due

    def taken(self, cpu_seconds: float, seconds: float) -> None:
        now = self._clock.time()
        self._credit_at = max(self._credit_at, now - _BURST * _STEADY_SECONDS) + _STEADY_SECONDS
        self._since, self._logs_due = None, now + max(_LOGS_SECONDS, 50 * cpu_seconds, 10 * seconds)


class Schedule:
    def __init__(
        self, store: Store, run: int, attempt: int, rank: int, hosts: int, clock: Clock
    ) -> None:
        self._store, self._place, self._hosts, self._clock = store, (run, attempt), hosts, clock
        self._interval = max(POLL_SECONDS, hosts / 200)
        # Hosts mostly change together, and one of them is enough to ask.
        self._turn = 2 + rank / 8 if rank else 0.0
        self._read_due = 0.0
        self._ask_due: float | None = None

    def instant(self, number: int, *, first: bool, wanted: bool) -> float | None:
        """When snapshot `number` is to be taken, if any host has asked for it."""
        now = self._clock.time()
        if self._hosts == 1:
            return now if wanted else None
        path = paths.snapshot_request(*self._place, number)
        self._ask_due = (self._ask_due or now + self._turn) if wanted else None
        if self._ask_due and now >= self._ask_due:
            self._ask_due = now + max(self._interval, self._turn)
            if first or self._is_stored(number - 1):
                write_record_once(
                    self._store, path, SnapshotRequest(self._clock.time() + 1.25 * self._interval)
                )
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
