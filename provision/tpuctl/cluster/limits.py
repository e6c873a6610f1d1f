"""Changes a live cluster's limits, and says whether use is holding off the idle one."""

from dataclasses import replace

from tpuctl import errors, units
from tpuctl.cloud.client import Cloud
from tpuctl.config.limit_change import LimitChange, powerless
from tpuctl.errors import TpuctlError
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.activity import latest_timestamp, with_host_activity
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record, update_record
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.formatting import workers
from tpuctl.protocol.hosts import GUEST_USE_KEY, read_hosts
from tpuctl.protocol.limits import Activity, Deadline, expired, spend
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session

HEARING_SECONDS = 60.0


def changed(record: ClusterRecord, change: LimitChange, now: float) -> ClusterRecord:
    """Raises if the new limits could not be kept, or would end the cluster at once."""
    if record.tombstone:
        raise errors.NoCluster(
            f"It is too late for cluster {record.name}.",
            cause=f"It ended: {record.tombstone.reason}.",
            remedy=f"`tpuctl up -n {record.name} --size SIZE` makes a new one.",
        )
    if change.sets_any and not record.can_delete_itself:
        raise powerless(record)
    record = replace(record, limits=change.applied(record.limits, now))
    deadline = expired(record, None, now)
    if deadline and deadline.limit == "ttl":
        raise errors.BadInput(
            f"The time limit of cluster {record.name} has run out.",
            cause="Whatever was made for it would be deleted at once.",
            remedy="Give it a new --ttl, or run `tpuctl down` first.",
        )
    if deadline and deadline.limit == "grant":
        raise errors.BadInput(
            f"The grant of cluster {record.name} has run out.",
            cause="Its TPU would now cost the full price.",
            remedy="If it was renewed, change `until` in tpuctl.toml. Else give --size and --paid.",
        )
    if deadline and deadline.limit == "budget":
        spent = units.dollars(sum(line.cost for line in spend(record, now)))
        raise errors.BadInput(
            "The budget would end the cluster at once.",
            cause=f"A budget is the total since `up`, and {spent} is spent.",
            remedy="Give a higher --budget, or use `tpuctl down`.",
        )
    return record


def extend(
    session: Session, store: Store, record: ClusterRecord, change: LimitChange, on_event: OnEvent
) -> None:
    def apply(stored: ClusterRecord) -> ClusterRecord:
        current = stored if stored.id == record.id else record.ended("it was replaced", 0.0)
        return changed(current, change, session.clock.time())

    stored = update_record(store, ClusterRecord, paths.CLUSTER, apply)
    await_acknowledgement(
        session, store, stored or changed(record.ended("it is gone", 0.0), change, 0.0), on_event
    )


def await_acknowledgement(
    session: Session, store: Store, record: ClusterRecord, on_event: OnEvent
) -> None:
    deadline = session.clock.time() + HEARING_SECONDS
    on_event(Event("limits", "waiting for the hosts to hear"))
    while deaf := _deaf(session, store, record.limits.revision):
        if session.clock.time() > deadline:
            raise errors.Unavailable(
                "The new limits are stored, but not every machine has acknowledged them.",
                cause=f"No word from {' or '.join(deaf)}. What is cut off keeps the old limits.",
                remedy="`tpuctl status` says why it is silent.",
            )
        session.clock.sleep(0.5)
    on_event(Event("limits", "every machine has acknowledged", "done"))


def _deaf(session: Session, store: Store, revision: int) -> list[str]:
    record, deaf = read_record(store, ClusterRecord, paths.CLUSTER), []
    for resource in record.resources if record and not record.tombstone else ():
        behind = [h.worker for h in read_hosts(store, resource.name) if h.limits_heard < revision]
        # A machine that is gone enforces nothing.
        seen = (
            ResourceClient(session.cloud, record, resource).observe() if record and behind else None
        )
        if seen and seen.phase != "lost" and not resource.retired:
            deaf.append(workers(behind) if resource.role == "tpu" else "the controller")
    return deaf


class UseWatch:
    def __init__(self, cloud: Cloud, store: Store) -> None:
        self._cloud, self._store = cloud, store
        self._used_at = 0.0

    def ask(self, record: ClusterRecord, activity: Activity, now: float) -> Activity:
        def guest_activity(resource: ResourceRecord) -> float:
            try:
                return latest_timestamp(
                    ResourceClient(self._cloud, record, resource).said(GUEST_USE_KEY)
                )
            except TpuctlError:
                # A policy may forbid guest attributes, and the limit must hold all the same.
                return 0.0

        return with_host_activity(activity, self._store, record, now, guest_activity)

    def expired(self, record: ClusterRecord, activity: Activity, now: float) -> Deadline | None:
        """Asks only when the idle limit would expire by what it last heard."""
        activity = replace(activity, used_at=self._used_at)
        due = expired(record, activity, now)
        if due is None or due.limit != "idle":
            return due
        activity = self.ask(record, activity, now)
        self._used_at = activity.used_at
        return expired(record, activity, now)
