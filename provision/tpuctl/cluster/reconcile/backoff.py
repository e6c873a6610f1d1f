"""Chooses the zone and the time of the next create, from the failures so far.

| Failure | Reaction |
|---|---|
| No capacity, a closed zone, a zone's quota, no answer | The next zone |
| A failure with no stated cause, which is often a stock-out | Once more, then the next zone |
| A rate limit | The same zone, after a growing pause |
| A region's quota | The next region |
| A global quota, or anything that is not about the place | Stop |
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog.sizes import region_of
from tpuctl.cluster.reconcile import failures
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure, ProvisioningStatus, ResourceRecord
from tpuctl.protocol.machine_spec import MachineSpec, Role
from tpuctl.resources.machine_request import MIN_WAIT_SECONDS

ROUND_SECONDS = 60.0
"""The pause between two rounds of the zones."""
TRANSIENT = (errors.NoCapacity, errors.CreationFailed, errors.Throttled, errors.Unavailable)
"""The failures that waiting can fix."""

BURST, _BURST_SECONDS = 8, 8.0
"""Sixty creates a minute. Google limits them, and one project's limit was reported to be 91."""

_THROTTLE_SECONDS = 15.0
_MAX_TRIES: dict[type[errors.TpuctlError], int] = {errors.CreationFailed: 2, errors.Throttled: 5}
_MAX_INSTANCE_WAIT_SECONDS = 2 * 3600.0


def exhausted(record: ClusterRecord, spec: MachineSpec) -> bool:
    """No zone is left to try, now or later in the wait."""
    return not _open_zones(record, spec) and _next_round(record, spec) is None


def all_exhausted(record: ClusterRecord, role: Role) -> bool:
    """A pool goes on with the slices that it can get."""
    specs = [spec for spec in record.wanted_specs if spec.role == role]
    return bool(specs) and all(exhausted(record, spec) for spec in specs)


def within_rate_limit(
    record: ClusterRecord, creates: Sequence[ResourceRecord], now: float
) -> list[ResourceRecord]:
    """Leave some of a large pool's new slices for later steps."""
    tries = [tpu.recorded_at for tpu in record.tpus if not tpu.retired]
    tries += (failure.at for failure in record.failures if failure.role == "tpu")
    # A slice that goes from zone to zone by itself is slowed enough by Google's answers.
    recent = sum(now < at + _BURST_SECONDS for at in tries) if record.tpu_specs[1:] else 0
    slices = [new for new in creates if new.role == "tpu"]
    return slices[: max(0, BURST - recent)] + [new for new in creates if new.role == "vm"]


def with_new_round(record: ClusterRecord, spec: MachineSpec, now: float) -> ClusterRecord:
    """Clear the transient failures once a new round of the zones is due."""
    due = _next_round(record, spec)
    if due is None or now < due or record.resource(spec.slice_id):
        return record
    return _without_transient(record, spec)


def due_at(record: ClusterRecord, spec: MachineSpec) -> float:
    """When the next create may be sent."""
    zones, failed = _open_zones(record, spec), record.status(spec.slice_id).failures
    if not zones:
        return _next_round(record, spec) or 0.0
    pauses = [
        r for r in failed if r.zone == zones[0] and failures.error_class(r) is errors.Throttled
    ]
    return pauses[-1].at + _THROTTLE_SECONDS * 2.0 ** (len(pauses) - 1) if pauses else 0.0


def next_resource(record: ClusterRecord, spec: MachineSpec, now: float) -> ResourceRecord | None:
    zones, status = _open_zones(record, spec), record.status(spec.slice_id)
    early = spec.follows and not status.established and not any(t.ready_at for t in record.tpus)
    if not zones or now < due_at(record, spec) or (early and record.spec("tpu")):
        return None
    name, rate = record.next_name(spec.slice_id), spec.rate(zones[0])
    resource = ResourceRecord(spec.slice_id, name, rate.zone, spec.machine, rate.hourly, now, now)
    expires_at = now + _queue_seconds(spec, status, len(zones), now) if spec.queue else 0.0
    return replace(
        resource, price_note=rate.note, provisioner=spec.provisioner, expires_at=expires_at
    )


def is_transient(failure: CreateFailure) -> bool:
    return issubclass(failures.error_class(failure), TRANSIENT)


def _queue_seconds(
    spec: MachineSpec, status: ProvisioningStatus, zones_left: int, now: float
) -> float:
    """A zone's share of the wait. Queueing in several at once could create two TPUs."""
    share = (
        spec.wait / len(spec.zones)
        if status.established
        else (status.wait_until - now) / zones_left
    )
    limit = _MAX_INSTANCE_WAIT_SECONDS if spec.provisioner == "instance" else share
    return max(MIN_WAIT_SECONDS, min(share, limit))


def _open_zones(record: ClusterRecord, spec: MachineSpec) -> list[str]:
    failed = record.status(spec.slice_id).failures
    counts = Counter((failure.zone, failures.error_class(failure)) for failure in failed)
    # No response in two zones is an outage, and each further try would take minutes to settle.
    if _is_fatal(failed) or sum(kind is errors.Unavailable for _, kind in counts) > 1:
        return []
    full = {region_of(zone) for zone, kind in counts if kind is errors.RegionQuotaExceeded}
    spent = {zone for (zone, kind), count in counts.items() if count >= _MAX_TRIES.get(kind, 1)}
    zones = [zone for zone in spec.zones if zone not in spent and region_of(zone) not in full]
    if spec.role == "tpu" and (wait := record.multislice_wait) and wait.zone in spec.zones:
        return [zone for zone in zones if zone == wait.zone]
    # Beside the other slices if possible, since only slices in one zone can share a run.
    others = Counter(t.zone for t in record.tpus if spec.role == "tpu" and not t.retired)
    return sorted(zones, key=lambda zone: -others[zone])


def _next_round(record: ClusterRecord, spec: MachineSpec) -> float | None:
    """When the next round starts, within --wait. The supervisor retries replacements itself."""
    failed = record.status(spec.slice_id).failures
    if _open_zones(record, spec) or _is_fatal(failed):
        return None
    next_round, until = _without_transient(record, spec), record.status(spec.slice_id).wait_until
    if failed[-1].at >= until or not _open_zones(next_round, spec):
        return None
    return min(failed[-1].at + ROUND_SECONDS, until)


def _without_transient(record: ClusterRecord, spec: MachineSpec) -> ClusterRecord:
    kept = tuple(
        failure for failure in record.status(spec.slice_id).failures if not is_transient(failure)
    )
    return record.with_status(spec.slice_id, failures=kept)


def _is_fatal(failed: Sequence[CreateFailure]) -> bool:
    return any(
        kind is errors.GlobalQuotaExceeded
        or not issubclass(kind, errors.Placement | errors.Unavailable)
        for kind in map(failures.error_class, failed)
    )
