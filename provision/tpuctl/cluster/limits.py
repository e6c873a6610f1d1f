"""Changes a live cluster's limits, and checks its hosts' activity for the idle limit."""

from dataclasses import replace
from functools import partial

from tpuctl import errors, units
from tpuctl.cloud.client import Cloud
from tpuctl.config.limit_change import LimitChange, powerless
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.activity import latest_timestamp, read_heartbeats, with_host_activity
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record, update_record
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.formatting import hosts_in_words
from tpuctl.protocol.hosts import GUEST_USE_KEY
from tpuctl.protocol.limits import Activity, Deadline, expired, spend
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session

_ACKNOWLEDGE_SECONDS = 60.0


def with_limits(record: ClusterRecord, change: LimitChange, now: float) -> ClusterRecord:
    """Raises if the new limits could not be enforced, or would end the cluster at once."""
    if record.tombstone:
        raise _ended(record.name, record.tombstone.reason)
    if change.sets_any and not record.can_delete_itself:
        raise powerless(record)
    record = replace(record, limits=change.applied(record.limits, now))
    deadline = expired(record, None, now)
    if deadline and deadline.limit == "ttl":
        raise errors.BadInput(
            f"The time limit of cluster {record.name} has expired.",
            cause="Any machine created for it would be deleted immediately.",
            remedy="Set a new --ttl, or run `tpuctl down` first.",
        )
    if deadline and deadline.limit == "grant":
        raise errors.BadInput(
            f"The grant of cluster {record.name} has expired.",
            cause="Its TPU would now cost the full price.",
            remedy="If it was renewed, update `until` in tpuctl.toml. Otherwise add --size and "
            "--paid.",
        )
    if deadline and deadline.limit == "budget":
        spent = units.dollars(sum(line.cost for line in spend(record, now)))
        raise errors.BadInput(
            "That budget would delete the cluster immediately.",
            cause=f"A budget is the total since `up`, and {spent} has been spent.",
            remedy="Set a higher --budget, or run `tpuctl down`.",
        )
    return record


def extend(
    session: Session, store: Store, record: ClusterRecord, change: LimitChange, on_event: OnEvent
) -> None:
    def apply(stored: ClusterRecord) -> ClusterRecord:
        current = stored if stored.id == record.id else record.ended("it was replaced", 0.0)
        return with_limits(current, change, session.clock.time())

    stored = update_record(store, ClusterRecord, paths.CLUSTER, apply)
    if stored is None:
        raise _ended(record.name, "its record was deleted")
    await_acknowledgement(session, store, stored, on_event)


def _ended(name: str, reason: str) -> errors.NoCluster:
    remedy = f"`tpuctl up -n {name} --size SIZE` creates a new one."
    return errors.NoCluster(f"Cluster {name} has ended.", cause=f"Reason: {reason}.", remedy=remedy)


def await_acknowledgement(
    session: Session, store: Store, record: ClusterRecord, on_event: OnEvent
) -> None:
    deadline = session.clock.time() + _ACKNOWLEDGE_SECONDS
    on_event(Event("limits", "waiting for the hosts to acknowledge the new limits"))
    while pending := _unacknowledged(session, store, record.limits.revision):
        if session.clock.time() > deadline:
            raise errors.Unavailable(
                "The new limits are stored, but not every machine has acknowledged them.",
                cause=f"No response from {' or '.join(pending)}. A host that cannot reach the "
                "bucket keeps the old limits.",
                remedy="Run `tpuctl status` to see why.",
            )
        session.clock.sleep(0.5)
    on_event(Event("limits", "every machine has acknowledged", "done"))


def _unacknowledged(session: Session, store: Store, revision: int) -> list[str]:
    record = read_record(store, ClusterRecord, paths.CLUSTER)
    if record is None or record.tombstone:
        return []
    heartbeats = read_heartbeats(store)

    def pending(resource: ResourceRecord) -> str:
        behind = [h.worker for h in heartbeats.get(resource.name, ()) if h.limits_heard < revision]
        # A machine that is gone enforces nothing.
        seen = behind and ResourceClient(session.cloud, record, resource).observe()
        enforces = seen and seen.phase != "lost" and not resource.retired
        return hosts_in_words(record, resource, behind) if enforces else ""

    return list(filter(None, parallel_map(pending, record.resources)))


class IdleChecker:
    def __init__(self, cloud: Cloud, store: Store) -> None:
        self._cloud, self._store = cloud, store
        self._used_at = 0.0

    def read(self, record: ClusterRecord, activity: Activity, now: float) -> Activity:
        guest_activity = partial(self.guest_activity, record)
        return with_host_activity(activity, self._store, record, now, guest_activity)

    def guest_activity(self, record: ClusterRecord, resource: ResourceRecord) -> float:
        client = ResourceClient(self._cloud, record, resource)
        try:
            return latest_timestamp(client.guest_attribute(GUEST_USE_KEY))
        except errors.TpuctlError:
            # A policy may forbid guest attributes, and the limit must hold all the same.
            return 0.0

    def expired(self, record: ClusterRecord, activity: Activity, now: float) -> Deadline | None:
        """Reads the hosts' activity only when the idle limit would otherwise expire."""
        activity = replace(activity, used_at=self._used_at)
        due = expired(record, activity, now)
        if due is None or due.limit != "idle":
            return due
        activity = self.read(record, activity, now)
        self._used_at = activity.used_at
        return expired(record, activity, now)
