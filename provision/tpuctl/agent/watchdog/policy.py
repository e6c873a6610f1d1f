"""Decides, on the machine itself, whether it must go."""

import math
from dataclasses import dataclass, field, replace

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.machines import GuestAttributes
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.run.stall import longest_silence
from tpuctl.agent.watchdog.peers import PeerWatch
from tpuctl.protocol.activity import with_host_activity
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, update_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord, Provisioner, ResourceRecord
from tpuctl.protocol.hosts import Uploads
from tpuctl.protocol.limits import Activity, Deadline, expired, read_activity, ready_by
from tpuctl.protocol.saving import SaveRequest, upload_lead_time

_ASK_SECONDS = 5.0
_BLIND_SECONDS = 300.0
# Google allows ten guest attribute calls a minute.
_GUEST_ACTIVITY_SECONDS = 30.0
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
    may_stall: bool = False
    """They are to be stopped if no host is active."""
    used_at: float = 0.0
    """When this host was last active."""
    saving: bool = False
    """Should this host go now, it would have yet to save."""
    uploads: Uploads = field(default_factory=Uploads)
    request: SaveRequest | None = None


@dataclass(frozen=True)
class ShutdownDecision:
    reason: str
    cluster: ClusterRecord | None = None
    """Set when the whole cluster is to go, and not just this machine."""


class ShutdownPolicy:
    def __init__(
        self, me: Identity, store: Store, attributes: GuestAttributes, clock: Clock
    ) -> None:
        self._me, self._store, self._attributes, self._clock = me, store, attributes, clock
        self._peers = PeerWatch(me, store)
        self.booted_at = self._active_at = self._job_at = clock.time()
        self._was_busy, self._ask_runs = False, True
        self._ask_due = self._guest_activity_due = 0.0
        self._used_at = 0.0
        """The latest use that it knows of, on any machine."""
        self._last: ShutdownDecision | None = None

    def review(self, known: Knowledge, load: Load) -> ShutdownDecision | None:
        now, config, record = self._clock.time(), self._me.config, known.record
        if load.in_attempt or self._was_busy:
            self._active_at, self._ask_runs = now, True
        self._was_busy = load.in_attempt
        self._job_at = now if load.job_alive else self._job_at
        self._used_at = max(self._used_at, load.used_at)
        if known.read_at is None:
            return self._by_create_request(now)
        if record is None or record.id != config.cluster_id:
            return ShutdownDecision("its cluster is gone")
        if record.tombstone:
            return ShutdownDecision(record.tombstone.reason, record)
        if not record.wants(config.resource):
            return ShutdownDecision("its slice is no longer wanted")
        mine = record.resource(config.slice_id)
        # A group has no expiry, so it can be filled long after its `up` has died.
        if mine and not mine.ready_at and self.booted_at > ready_by(mine):
            return ShutdownDecision("it came long after anyone was waiting for it")
        self._last = self._by_limits(record, load, now)
        return self._last or self._cut_off(record, load, known.read_at, now)

    def _by_create_request(self, now: float) -> ShutdownDecision | None:
        """The last resort, since those limits may have been extended, and grants are slow."""
        config = self._me.config
        if now < self.booted_at + max(config.boot_timeout, _BLIND_SECONDS):
            return None
        if now < (config.deadline or math.inf):
            idle, mine = config.idle or math.inf, (config.provisioner, config.zone, config.resource)
            if now < self.booted_at + idle or self._used_within(idle, [mine], now):
                return None
        return ShutdownDecision("a limit expired, and the bucket is out of reach")

    def _by_limits(self, record: ClusterRecord, load: Load, now: float) -> ShutdownDecision | None:
        # The others wait their turn, so that 256 hosts do not all write at once.
        turn = 30 + self._me.worker if self._me.worker else 0
        early = upload_lead_time(load.uploads) if load.in_attempt else 0.0
        seen = Activity(load.in_attempt, self._active_at, used_at=self._used_at)
        due = expired(self._as_i_know(record), seen, now - turn, early and early + turn)
        due = due or self._peers.hopeless(record, now)
        run_ended = self._ask_runs and not load.in_attempt and self._me.worker == 0
        if not (due or run_ended):
            return None
        if now < self._ask_due:
            return self._last
        self._ask_due = now + (_ASK_SECONDS if due else 0)
        try:
            activity = None if due and due.limit != "idle" else self._ask(record, now)
            stored = update_record(
                self._store,
                ClusterRecord,
                paths.CLUSTER,
                lambda r: self._ended(r, activity, due, early),
            )
        except (Unreachable, BadRecord):
            self._ask_due = now + _ASK_SECONDS
            # A hard stop does not wait for the bucket.
            return ShutdownDecision(due.reason, record) if due and due.hard else None
        return (
            ShutdownDecision(stored.tombstone.reason, stored)
            if stored and stored.tombstone
            else None
        )

    def _ask(self, record: ClusterRecord, now: float) -> Activity:
        runs = replace(read_activity(self._store, record.first_run), used_at=self._used_at)
        activity = with_host_activity(runs, self._store, record, now, self._guest_activity)
        self._used_at = activity.used_at
        in_use = activity.busy and record.spec("tpu")
        self._ask_runs, self._active_at = (
            False,
            now if in_use else max(self._active_at, activity.at),
        )
        return activity

    def _guest_activity(self, resource: ResourceRecord) -> float:
        return self._attributes.used_until(resource.provisioner, resource.zone, resource.name)

    def _ended(
        self,
        record: ClusterRecord,
        activity: Activity | None,
        suspected: Deadline | None,
        early: float,
    ) -> ClusterRecord:
        now, known = self._clock.time(), self._as_i_know(record)
        due = expired(known, activity, now, early)
        if suspected and suspected.limit == "stuck" and record.wants(self._me.config.resource):
            due = due or suspected
        if due is None or record.id != self._me.config.cluster_id:
            return record
        return known.ended(due.reason, now, failure=due.limit == "stuck")

    def _cut_off(
        self, record: ClusterRecord, load: Load, read_at: float, now: float
    ) -> ShutdownDecision | None:
        """Idleness without the bucket. Only the slice can know of it: the VM cannot see a job."""
        idle = record.limits.idle
        knows = self._me.worker == 0 and (self._me.config.role == "tpu" or not record.spec("tpu"))
        floor = _UNSAVED_SECONDS if load.in_attempt else _BLIND_SECONDS
        since = max(read_at, self._job_at)
        if idle and load.job_alive and load.may_stall:
            # No stall can be declared without the bucket, and a hung job must not bill for ever.
            idle, since = longest_silence(idle), read_at
        if not (idle and knows and now >= since + max(idle, floor)):
            return None
        if self._used_within(
            idle, [(i.provisioner, i.zone, i.name) for i in record.resources], now
        ):
            return None
        return ShutdownDecision("it was idle, and the bucket is out of reach")

    def _used_within(
        self, idle: float, machines: list[tuple[Provisioner, str, str]], now: float
    ) -> bool:
        """Without the bucket: by what this host has seen, or else by the others' own word."""
        # No shorter than the time between two askings, or activity would seem to come and go.
        idle = max(idle, 2 * _GUEST_ACTIVITY_SECONDS)
        if now >= max(self._used_at + idle, self._guest_activity_due):
            self._guest_activity_due = now + _GUEST_ACTIVITY_SECONDS
            said = (self._attributes.used_until(*machine) for machine in machines)
            self._used_at = min(now, max([self._used_at, *said]))
        return now < self._used_at + idle

    def _as_i_know(self, record: ClusterRecord) -> ClusterRecord:
        """If `up` was killed, nobody has recorded that this machine is up and billing."""
        mine = record.resource(self._me.config.slice_id)
        if mine is None or mine.name != self._me.config.resource or mine.ready_at:
            return record
        return record.with_resource(replace(mine, ready_at=self.booted_at))
