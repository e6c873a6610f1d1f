"""Decides, on the machine itself, whether it must be deleted, and how soon."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.machines import Machines
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.run.stall import longest_silence
from tpuctl.agent.watchdog.peers import PeerWatch
from tpuctl.protocol.activity import with_host_activity
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, update_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.drain import SaveRequest, upload_lead_time
from tpuctl.protocol.hosts import Uploads
from tpuctl.protocol.limits import (
    SAVE_GRACE_SECONDS,
    Activity,
    Deadline,
    expired,
    read_activity,
    ready_by,
)
from tpuctl.protocol.machine_spec import Provisioner

_CHECK_SECONDS = 5.0
_MIN_OUTAGE_SECONDS = 300.0
# Google allows ten guest attribute calls a minute.
_GUEST_ACTIVITY_SECONDS = 30.0
# As long as the upload of a job's last files is retried.
_UNSAVED_SECONDS = 1800.0
_UNWANTED_SECONDS, _STUCK_CONTROLLER_SECONDS = 60.0, 1800.0


@dataclass(frozen=True)
class ClusterView:
    """What the agent last learned from the bucket."""

    record: ClusterRecord | None = None
    read_at: float | None = None
    """With no record, a time here means that the bucket said there is none."""


@dataclass(frozen=True)
class HostState:
    in_attempt: bool = False
    """An attempt on this slice has no verdict yet."""
    job_alive: bool = False
    """Its processes still run on this host."""
    may_stall: bool = False
    """The job is stopped as stalled if no host is active."""
    used_at: float = 0.0
    """When this host was last active."""
    saving: bool = False
    """This host has not yet completed its last save."""
    uploads: Uploads = field(default_factory=Uploads)
    request: SaveRequest | None = None


@dataclass(frozen=True)
class ShutdownDecision:
    reason: str
    cluster: ClusterRecord | None = None
    """Set if the whole cluster must be deleted, and not just this machine."""


def deletion_delay(
    me: Identity, decision: ShutdownDecision, state: HostState, *, controller_alive: bool
) -> float:
    """Time for the job to save, and for the CLI or the controller to delete and record it first."""
    if decision.cluster is None:
        delay = _UNWANTED_SECONDS
    elif me.config.role == "vm":
        will_act = controller_alive and decision.cluster.tombstone is not None
        delay = _STUCK_CONTROLLER_SECONDS if will_act else SAVE_GRACE_SECONDS + 30
    else:
        delay = 20.0 if decision.cluster.resource("vm") else 5.0
    return max(delay + _stagger(me.worker), SAVE_GRACE_SECONDS if state.in_attempt else 0.0)


def _stagger(worker: int) -> float:
    """Workers other than 0 wait their turn, so that 256 hosts do not all act at once."""
    return 30.0 + worker if worker else 0.0


class ShutdownPolicy:
    def __init__(self, me: Identity, store: Store, machines: Machines, clock: Clock) -> None:
        self._me, self._store, self._machines, self._clock = me, store, machines, clock
        self._peers = PeerWatch(me, store)
        self.booted_at = self._active_at = self._job_at = clock.time()
        self._was_busy, self._runs_changed = False, True
        self._check_due = self._guest_activity_due = 0.0
        self._used_at = 0.0
        """The latest use that it knows of, on any machine."""
        self._last: ShutdownDecision | None = None
        self._down_at = math.inf
        """When to read the runs again, if the last has --down and waits for more to be queued."""

    def review(self, view: ClusterView, state: HostState) -> ShutdownDecision | None:
        now, config, record = self._clock.time(), self._me.config, view.record
        if state.in_attempt or self._was_busy:
            self._active_at, self._runs_changed = now, True
        self._was_busy = state.in_attempt
        self._job_at = now if state.job_alive else self._job_at
        self._used_at = max(self._used_at, state.used_at)
        if view.read_at is None:
            return self._by_create_request(now)
        if record is None or record.id != config.cluster_id:
            return ShutdownDecision("the cluster no longer exists")
        if record.tombstone:
            return ShutdownDecision(record.tombstone.reason, record)
        if not record.wants(config.resource):
            return ShutdownDecision("it is no longer part of the cluster")
        mine = record.resource(config.slice_id)
        # An instance group has no expiry, so it can get its VMs long after `up` has died.
        if mine and not mine.ready_at and self.booted_at > ready_by(mine):
            return ShutdownDecision("it started long after its create request had timed out")
        self._last = self._by_limits(record, state, now)
        return self._last or self._idle_during_outage(record, state, view.read_at, now)

    def _by_create_request(self, now: float) -> ShutdownDecision | None:
        """Use the limits given at creation: a last resort, since they may have been extended."""
        config = self._me.config
        if now < self.booted_at + max(config.boot_timeout, _MIN_OUTAGE_SECONDS):
            return None
        if now < (config.deadline or math.inf):
            idle, mine = config.idle or math.inf, (config.provisioner, config.zone, config.resource)
            if now < self.booted_at + idle or self._used_within(idle, [mine], now):
                return None
        return ShutdownDecision("a limit expired, and the bucket is unreachable")

    def _by_limits(
        self, record: ClusterRecord, state: HostState, now: float
    ) -> ShutdownDecision | None:
        stagger = _stagger(self._me.worker)
        lead_time = upload_lead_time(state.uploads) if state.in_attempt else 0.0
        seen = Activity(state.in_attempt, self._active_at, used_at=self._used_at)
        due = expired(
            self._with_own_start(record), seen, now - stagger, lead_time and lead_time + stagger
        )
        due = due or self._peers.stuck_deadline(record, now)
        self._runs_changed |= now >= self._down_at
        run_ended = self._runs_changed and not state.in_attempt and self._me.worker == 0
        if not (due or run_ended):
            return None
        if now < self._check_due:
            return self._last
        self._check_due = now + (_CHECK_SECONDS if due else 0)
        try:
            activity = None if due and due.limit != "idle" else self._read_activity(record, now)
            end = partial(self._ended, activity=activity, suspected=due, lead_time=lead_time)
            stored = update_record(self._store, ClusterRecord, paths.CLUSTER, end)
        except (Unreachable, BadRecord):
            self._check_due = now + _CHECK_SECONDS
            # A hard stop does not wait for the bucket.
            return (
                ShutdownDecision(due.reason, self._own_part(record)) if due and due.hard else None
            )
        tombstone = stored and stored.tombstone
        return ShutdownDecision(tombstone.reason, stored) if tombstone else None

    def _own_part(self, record: ClusterRecord) -> ClusterRecord:
        """Without the bucket, a machine of a pool cannot know how the others have fared."""
        mine = tuple(each for each in record.resources if each.name == self._me.config.resource)
        return replace(record, resources=mine) if record.tpu_specs[1:] else record

    def _read_activity(self, record: ClusterRecord, now: float) -> Activity:
        runs = replace(read_activity(self._store, record.first_run), used_at=self._used_at)
        activity = with_host_activity(runs, self._store, record, now, self._guest_activity)
        self._used_at = activity.used_at
        in_use = activity.busy and record.spec("tpu")
        self._runs_changed = False
        self._down_at = activity.down_at if activity.down_at > now else math.inf
        self._active_at = now if in_use else max(self._active_at, activity.at)
        return activity

    def _guest_activity(self, resource: ResourceRecord) -> float:
        return self._machines.last_activity(resource.provisioner, resource.zone, resource.name)

    def _ended(
        self,
        record: ClusterRecord,
        activity: Activity | None,
        suspected: Deadline | None,
        lead_time: float,
    ) -> ClusterRecord:
        now, known = self._clock.time(), self._with_own_start(record)
        due = expired(known, activity, now, lead_time)
        config = self._me.config
        if suspected and suspected.limit == "stuck" and record.wants(config.resource) and not due:
            others = (tpu for tpu in record.tpus if tpu.name != config.resource)
            if any(tpu.ready_at and not tpu.retired for tpu in others):
                return record.with_lost(
                    config.resource, f"On TPU {config.resource}, {suspected.reason}."
                )
            due = suspected
        if due is None or record.id != config.cluster_id:
            return record
        return known.ended(due.reason, now, failure=due.limit == "stuck")

    def _idle_during_outage(
        self, record: ClusterRecord, state: HostState, read_at: float, now: float
    ) -> ShutdownDecision | None:
        """The idle limit without the bucket. The TPU decides: the controller cannot see a job."""
        idle = record.limits.idle
        knows = self._me.worker == 0 and (self._me.config.role == "tpu" or not record.spec("tpu"))
        floor = _UNSAVED_SECONDS if state.in_attempt else _MIN_OUTAGE_SECONDS
        since = max(read_at, self._job_at)
        if idle and state.job_alive and state.may_stall:
            # No stall can be declared without the bucket, and a hung job must not bill forever.
            idle, since = longest_silence(idle), read_at
        if not (idle and knows and now >= since + max(idle, floor)):
            return None
        machines = [(r.provisioner, r.zone, r.name) for r in self._own_part(record).resources]
        if self._used_within(idle, machines, now):
            return None
        return ShutdownDecision("it was idle, and the bucket is unreachable")

    def _used_within(
        self, idle: float, machines: list[tuple[Provisioner, str, str]], now: float
    ) -> bool:
        """Whether this host saw activity, or any machine's guest attributes report some."""
        # No shorter than the time between two reads, or activity would seem to come and go.
        idle = max(idle, 2 * _GUEST_ACTIVITY_SECONDS)
        if now >= max(self._used_at + idle, self._guest_activity_due):
            self._guest_activity_due = now + _GUEST_ACTIVITY_SECONDS
            reported = (self._machines.last_activity(*machine) for machine in machines)
            self._used_at = min(now, max([self._used_at, *reported]))
        return now < self._used_at + idle

    def _with_own_start(self, record: ClusterRecord) -> ClusterRecord:
        """If `up` was killed, nobody has recorded that this machine is up and billing."""
        mine = record.resource(self._me.config.slice_id)
        if mine is None or mine.name != self._me.config.resource or mine.ready_at:
            return record
        return record.with_resource(replace(mine, ready_at=self.booted_at))
