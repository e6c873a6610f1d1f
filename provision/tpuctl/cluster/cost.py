"""What a cluster has cost so far, and when its limits expire."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tpuctl.cluster.reconcile.decide import stopped_at
from tpuctl.protocol.cluster import Charge, ClusterRecord
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS, Activity, deadlines, spend


@dataclass(frozen=True)
class Spend:
    total: float = 0.0
    items: tuple[Charge, ...] = ()


@dataclass(frozen=True)
class LimitStatus:
    limit: str
    """"idle", "ttl", "budget", "grant", or "down" for a run that was started with --down."""
    value: float | None
    """Seconds, or for the budget dollars."""
    falls_at: float | None
    """None while it is not counting: a run is in progress, or nothing bills."""
    enforced: bool = True
    held_by: str = ""
    """The activity that keeps the idle limit from counting."""


def with_end_times(
    record: ClusterRecord, heartbeats: Mapping[str, Sequence[float]], now: float
) -> ClusterRecord:
    """Set `ended_at` for machines that went unobserved. `heartbeats` has those, by name."""
    for resource in record.resources:
        if resource.name in heartbeats and not resource.ended_at:
            beats, latest = heartbeats[resource.name], now
            if record.tombstone:
                # Hosts that are still uploading go on with their heartbeats.
                uploading = max(beats, default=0.0) + HEARTBEAT_SECONDS
                latest = min(now, max(record.tombstone.at + SAVE_GRACE_SECONDS, uploading))
            at = stopped_at(beats, latest, retired=bool(record.tombstone))
            record = record.with_resource(replace(resource, ended_at=at))
    return record


def spent(record: ClusterRecord, now: float) -> Spend:
    lines = sorted(spend(record, now), key=lambda line: line.part)
    items = (replace(c, seconds=round(c.seconds, 1), cost=round(c.cost, 4)) for c in lines)
    return Spend(round(sum(line.cost for line in lines), 4), tuple(items))


def limits(
    record: ClusterRecord, activity: Activity | None, now: float, *, more: Collection[str] = ()
) -> tuple[LimitStatus, ...]:
    if record.tombstone:
        return ()
    expiry: dict[str, float] = {d.limit: d.at for d in deadlines(record, activity, now)}
    if any(record.status(spec.slice_id).awaited(now) for spec in record.specs):
        expiry.pop("idle", None)
    values = {"idle": record.limits.idle, "ttl": record.limits.ttl, "budget": record.limits.budget}
    names = [*(name for name, value in values.items() if value), *more]
    names += ["grant"] * ("grant" in expiry)
    held, enforced = {"idle": activity.use} if activity else {}, record.can_delete_itself
    return tuple(
        LimitStatus(name, values.get(name), expiry.get(name), enforced, held.get(name, ""))
        for name in names
    )
