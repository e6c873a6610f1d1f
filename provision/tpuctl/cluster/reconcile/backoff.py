"""Where and when to try next for a slice, given how it has been refused so far.

| Failure | Reaction |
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
from tpuctl.protocol.cluster import (
    ClusterRecord,
    CreateFailure,
    MachineSpec,
    ProvisioningStatus,
    ResourceRecord,
)
from tpuctl.resources.spec import LEAST_WAIT_SECONDS

ROUND_SECONDS = 60.0
"""The pause between two rounds of the zones."""
PASSING = (errors.NoCapacity, errors.CreationFailed, errors.Throttled, errors.Unavailable)
"""The failures that waiting can fix."""

_THROTTLE_SECONDS = 15.0
_TRIES: dict[type[errors.TpuctlError], int] = {errors.CreationFailed: 2, errors.Throttled: 5}
_MAX_INSTANCE_WAIT_SECONDS = 2 * 3600.0


def exhausted(record: ClusterRecord, spec: MachineSpec) -> bool:
    """No zone is left to try, now or later in the wait."""
    return not _open_zones(record, spec) and _next_round(record, spec) is None


def renewed(record: ClusterRecord, spec: MachineSpec, now: float) -> ClusterRecord:
    """With the passing failures forgotten, when a new round is due."""
    due = _next_round(record, spec)
    if due is None or now < due or record.resource(spec.slice_id):
        return record
    return _without_passing(record, spec)


def due_at(record: ClusterRecord, spec: MachineSpec) -> float:
    """When the next create may be sent."""
    zones, refused = _open_zones(record, spec), failures.of(record, spec)
    if not zones:
        return _next_round(record, spec) or 0.0
    pauses = [r for r in refused if r.zone == zones[0] and failures.kind(r) is errors.Throttled]
    return pauses[-1].at + _THROTTLE_SECONDS * 2.0 ** (len(pauses) - 1) if pauses else 0.0


def next_resource(record: ClusterRecord, spec: MachineSpec, now: float) -> ResourceRecord | None:
    zones, tpu = _open_zones(record, spec), record.resource("tpu")
    status = record.status(spec.slice_id)
    early = spec.follows and not status.established and not (tpu and tpu.ready_at)
    if not zones or now < due_at(record, spec) or (early and record.spec("tpu")):
        return None
    name, rate = record.next_name(spec.slice_id), spec.rate(zones[0])
    resource = ResourceRecord(spec.slice_id, name, rate.zone, spec.machine, rate.hourly, now, now)
    expires_at = now + _turn(spec, status, len(zones), now) if spec.queue else 0.0
    return replace(
        resource, price_note=rate.note, provisioner=spec.provisioner, expires_at=expires_at
    )


def passes(failure: CreateFailure) -> bool:
    return issubclass(failures.kind(failure), PASSING)


def _turn(spec: MachineSpec, status: ProvisioningStatus, zones_left: int, now: float) -> float:
    """A zone's share of the wait. Queueing in several at once could get two slices."""
    share = (
        spec.wait / len(spec.zones)
        if status.established
        else (status.wait_until - now) / zones_left
    )
    most = _MAX_INSTANCE_WAIT_SECONDS if spec.provisioner == "instance" else share
    return max(LEAST_WAIT_SECONDS, min(share, most))


def _open_zones(record: ClusterRecord, spec: MachineSpec) -> list[str]:
    refused = failures.of(record, spec)
    counts = Counter((failure.zone, failures.kind(failure)) for failure in refused)
    # Silence in two zones is an outage, and each further try would take minutes to settle.
    if _stopped(refused) or sum(kind is errors.Unavailable for _, kind in counts) > 1:
        return []
    full = {region_of(zone) for zone, kind in counts if kind is errors.RegionQuotaExceeded}
    spent = {zone for (zone, kind), count in counts.items() if count >= _TRIES.get(kind, 1)}
    return [zone for zone in spec.zones if zone not in spent and region_of(zone) not in full]


def _next_round(record: ClusterRecord, spec: MachineSpec) -> float | None:
    """Within --wait. The supervisor decides how long a replacement is tried for."""
    refused = failures.of(record, spec)
    if _open_zones(record, spec) or _stopped(refused):
        return None
    lasting, until = _without_passing(record, spec), record.status(spec.slice_id).wait_until
    if refused[-1].at >= until or not _open_zones(lasting, spec):
        return None
    return min(refused[-1].at + ROUND_SECONDS, until)


def _without_passing(record: ClusterRecord, spec: MachineSpec) -> ClusterRecord:
    kept = tuple(failure for failure in failures.of(record, spec) if not passes(failure))
    return record.with_status(spec.slice_id, failures=kept)


def _stopped(refused: list[CreateFailure]) -> bool:
    return any(
        kind is errors.GlobalQuotaExceeded
        or not issubclass(kind, errors.Placement | errors.Unavailable)
        for kind in map(failures.kind, refused)
    )
