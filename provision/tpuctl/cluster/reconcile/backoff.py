"""Where and when to try next for a part, given how it has been refused so far.

| Refusal | Reaction |
|---|---|
| No capacity, a closed zone, a zone's quota, no answer | The next zone |
| A failure with no stated cause, which is often a stock-out | Once more, then the next zone |
| A rate limit | The same zone, after a growing pause |
| A region's quota | The next region |
| A global quota, or anything that is not about the place | Stop |
"""

from collections import Counter
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog.sizes import region_of
from tpuctl.cluster.reconcile import failures
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure, MachineSpec, ResourceRecord
from tpuctl.resources.spec import LEAST_WAIT_SECONDS

ROUND_SECONDS = 60.0
"""The pause between two rounds of the zones."""
PASSING = (errors.NoCapacity, errors.CreationFailed, errors.Throttled, errors.Unavailable)
"""The refusals that waiting can fix."""

_THROTTLE_SECONDS = 15.0
_TRIES: dict[type[errors.TpuctlError], int] = {errors.CreationFailed: 2, errors.Throttled: 5}
_MAX_INSTANCE_WAIT_SECONDS = 2 * 3600.0


def exhausted(record: ClusterRecord, wish: MachineSpec) -> bool:
    """No zone is left to try, now or later in the wait."""
    return not _open_zones(record, wish) and _next_round(record, wish) is None


def renewed(record: ClusterRecord, wish: MachineSpec, now: float) -> ClusterRecord:
    """With the passing refusals forgotten, when a new round is due."""
    due = _next_round(record, wish)
    if due is None or now < due or record.intent(wish.part):
        return record
    kept = (r for r in record.refusals if r.part != wish.part or not passes(r))
    return replace(record, refusals=tuple(kept))


def due_at(record: ClusterRecord, wish: MachineSpec) -> float:
    """When the next create may be sent."""
    zones, refused = _open_zones(record, wish), failures.of(record, wish)
    if not zones:
        return _next_round(record, wish) or 0.0
    pauses = [r for r in refused if r.zone == zones[0] and failures.kind(r) is errors.Throttled]
    return pauses[-1].at + _THROTTLE_SECONDS * 2.0 ** (len(pauses) - 1) if pauses else 0.0


def next_intent(record: ClusterRecord, wish: MachineSpec, now: float) -> ResourceRecord | None:
    zones, tpu = _open_zones(record, wish), record.intent("tpu")
    early = wish.follows and not wish.established and not (tpu and tpu.ready_at)
    if not zones or now < due_at(record, wish) or (early and record.wish("tpu")):
        return None
    name, rate = (
        f"{record.name}-{record.id}-{wish.part}-{record.incarnation + 1}",
        wish.rate(zones[0]),
    )
    intent = ResourceRecord(wish.part, name, rate.zone, wish.machine, rate.hourly, now, now)
    expires_at = now + _turn(wish, len(zones), now) if wish.queue else 0.0
    return replace(intent, price_note=rate.note, via=wish.way, expires_at=expires_at)


def passes(refusal: CreateFailure) -> bool:
    return issubclass(failures.kind(refusal), PASSING)


def _turn(wish: MachineSpec, zones_left: int, now: float) -> float:
    """A zone's share of the wait. Queueing in several at once could get two slices."""
    share = (
        wish.wait / len(wish.zones) if wish.established else (wish.wait_until - now) / zones_left
    )
    most = _MAX_INSTANCE_WAIT_SECONDS if wish.way == "instance" else share
    return max(LEAST_WAIT_SECONDS, min(share, most))


def _open_zones(record: ClusterRecord, wish: MachineSpec) -> list[str]:
    refused = failures.of(record, wish)
    counts = Counter((refusal.zone, failures.kind(refusal)) for refusal in refused)
    # Silence in two zones is an outage, and each further try would take minutes to settle.
    if _stopped(refused) or sum(kind is errors.Unavailable for _, kind in counts) > 1:
        return []
    full = {region_of(zone) for zone, kind in counts if kind is errors.RegionQuotaExceeded}
    spent = {zone for (zone, kind), count in counts.items() if count >= _TRIES.get(kind, 1)}
    return [zone for zone in wish.zones if zone not in spent and region_of(zone) not in full]


def _next_round(record: ClusterRecord, wish: MachineSpec) -> float | None:
    """Within --wait. The supervisor decides how long a replacement is tried for."""
    refused = failures.of(record, wish)
    if _open_zones(record, wish) or _stopped(refused):
        return None
    lasting = replace(record, refusals=tuple(r for r in refused if not passes(r)))
    if refused[-1].at >= wish.wait_until or not _open_zones(lasting, wish):
        return None
    return min(refused[-1].at + ROUND_SECONDS, wish.wait_until)


def _stopped(refused: list[CreateFailure]) -> bool:
    return any(
        kind is errors.GlobalQuotaExceeded
        or not issubclass(kind, errors.Placement | errors.Unavailable)
        for kind in map(failures.kind, refused)
    )
