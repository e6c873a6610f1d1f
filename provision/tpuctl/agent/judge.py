"""Decides, on the machine itself, whether it must go."""

import math
from dataclasses import dataclass, replace

from tpuctl.agent.metadata import Identity
from tpuctl.agent.peers import PeerWatch
from tpuctl.agent.web import Unreachable
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import BadRecord
from tpuctl.protocol.limits import Activity, Deadline, fallen, read_activity
from tpuctl.protocol.store import Store, amend

_ASK_SECONDS = 5.0
_BLIND_SECONDS = 300.0
# As long as a job's last files are tried for.
_UNSAVED_SECONDS = 1800.0


@dataclass(frozen=True)
class Knowledge:
    """What the agent last learned from the bucket."""

    record: ClusterRecord | None = None
    read_at: float | None = None
    """With no record, a time here means that the bucket said there is none."""


@dataclass(frozen=True)
class Load:
    in_attempt: bool = False
    """An attempt on this slice has no verdict yet."""
    job_alive: bool = False
    """Its processes still run on this host."""


@dataclass(frozen=True)
class Sentence:
    reason: str
    cluster: ClusterRecord | None = None
    """Set when the whole cluster is to go, and not just this machine."""


class Judge:
    def __init__(self, me: Identity, store: Store, clock: Clock) -> None:
        self._me, self._store, self._clock = me, store, clock
        self._peers = PeerWatch(me, store)
        self.booted_at = self._active_at = self._job_at = clock.time()
        self._was_busy, self._ask_runs = False, True
        self._ask_due = 0.0
        self._last: Sentence | None = None

    def review(self, known: Knowledge, load: Load) -> Sentence | None:
        now, config, record = self._clock.time(), self._me.config, known.record
        if load.in_attempt or self._was_busy:
            self._active_at, self._ask_runs = now, True
        self._was_busy = load.in_attempt
        self._job_at = now if load.job_alive else self._job_at
        if known.read_at is None:
            return self._by_create_request(now)
        if record is None or record.id != config.cluster_id:
            return Sentence("its cluster is gone")
        if record.tombstone:
            return Sentence(record.tombstone.reason, record)
        if not record.wants(config.resource):
            return Sentence("its slice is no longer wanted")
        self._last = self._by_limits(record, load, now)
        return self._last or self._cut_off(record, load, now - max(known.read_at, self._job_at))

    def _by_create_request(self, now: float) -> Sentence | None:
        """The last resort, since those limits may have been extended, and grants are slow."""
        config = self._me.config
        limit = min(config.deadline or math.inf, self.booted_at + (config.idle or math.inf))
        if now < max(limit, self.booted_at + max(config.boot_timeout, _BLIND_SECONDS)):
            return None
        return Sentence("a limit fell, and the bucket is out of reach")

    def _by_limits(self, record: ClusterRecord, load: Load, now: float) -> Sentence | None:
        # The others wait their turn, so that 256 hosts do not all write at once.
        then = now - (30 + self._me.worker if self._me.worker else 0)
        due = fallen(self._as_i_know(record), Activity(load.in_attempt, self._active_at), then)
        due = due or self._peers.hopeless(record, now)
        run_ended = self._ask_runs and not load.in_attempt and self._me.worker == 0
        if not (due or run_ended):
            return None
        if now < self._ask_due:
            return self._last
        self._ask_due = now + (_ASK_SECONDS if due else 0)
        try:
            activity = None if due and due.limit != "idle" else self._ask(record, now)
            stored = amend(
                self._store, ClusterRecord, paths.CLUSTER, lambda r: self._ended(r, activity, due)
            )
        except (Unreachable, BadRecord):
            self._ask_due = now + _ASK_SECONDS
            # A hard stop does not wait for the bucket.
            return Sentence(due.reason, record) if due and due.limit in ("ttl", "budget") else None
        return Sentence(stored.tombstone.reason, stored) if stored and stored.tombstone else None

    def _ask(self, record: ClusterRecord, now: float) -> Activity:
        activity = read_activity(self._store, record.first_run)
        in_use = activity.busy and record.wish("tpu")
        self._ask_runs, self._active_at = (
            False,
            now if in_use else max(self._active_at, activity.at),
        )
        return activity

    def _ended(
        self, record: ClusterRecord, activity: Activity | None, suspected: Deadline | None
    ) -> ClusterRecord:
        now, known = self._clock.time(), self._as_i_know(record)
        due = fallen(known, activity, now)
        if suspected and suspected.limit == "stuck" and record.wants(self._me.config.resource):
            due = due or suspected
        if due is None or record.id != self._me.config.cluster_id:
            return record
        return known.ended(due.reason, now, failure=due.limit == "stuck")

    def _cut_off(self, record: ClusterRecord, load: Load, seconds: float) -> Sentence | None:
        """Idleness without the bucket. Only the slice can know of it: the VM cannot see a job."""
        idle = record.limits.idle
        knows = self._me.worker == 0 and (self._me.config.part == "tpu" or not record.wish("tpu"))
        floor = _UNSAVED_SECONDS if load.in_attempt else _BLIND_SECONDS
        if idle and knows and seconds >= max(idle, floor):
            return Sentence("it was idle, and the bucket is out of reach")
        return None

    def _as_i_know(self, record: ClusterRecord) -> ClusterRecord:
        """If `up` was killed, nobody has recorded that this machine is up and billing."""
        mine = record.intent(self._me.config.part)
        if mine is None or mine.name != self._me.config.resource or mine.ready_at:
            return record
        return record.with_intent(replace(mine, ready_at=self.booted_at))
