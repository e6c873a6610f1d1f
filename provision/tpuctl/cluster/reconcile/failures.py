"""Records failed attempts to create a machine, and summarizes them as one error."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.cloud.errors import WAIT_OR_MOVE
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure, ResourceRecord
from tpuctl.protocol.formatting import duration, workers
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.machine_spec import MachineSpec, Role, SliceId

_REASONS = (
    (errors.NoCapacity, "no capacity"),
    (errors.QuotaExceeded, "quota"),
    (errors.Throttled, "rate limit"),
    (errors.ZoneClosed, "closed"),
    (errors.NotOffered, "not offered"),
    (errors.CreationFailed, "failed"),
    (errors.Unavailable, "no answer"),
)


@dataclass(frozen=True)
class ZoneReport:
    zone: str
    part: Role
    """The role, under the name that --json gives it."""
    reason: str
    cause: str


@dataclass(frozen=True)
class FailureReport:
    """The `result` of an error that says that a machine is unavailable."""

    zones: tuple[ZoneReport, ...]
    _failures: tuple[CreateFailure, ...] = field(repr=False)

    @property
    def failures(self) -> tuple[CreateFailure, ...]:
        return self._failures


def create_failure(
    slice_id: SliceId, zone: str, error: errors.TpuctlError, now: float
) -> CreateFailure:
    name = (errors.Throttled if isinstance(error, errors.RateLimited) else type(error)).__name__
    return CreateFailure(slice_id, zone, name, error.cause, error.remedy, now, error.topic)


def add(
    record: ClusterRecord, resource: ResourceRecord, error: errors.TpuctlError, now: float
) -> ClusterRecord:
    failure = create_failure(resource.slice_id, resource.zone, error, now)
    earlier = record.status(resource.slice_id).failures
    return record.with_status(resource.slice_id, failures=(*earlier, failure))


def error_class(failure: CreateFailure) -> type[errors.TpuctlError]:
    found: type[errors.TpuctlError] = getattr(errors, failure.error, errors.TpuctlError)
    return found


def as_error(record: ClusterRecord, spec: MachineSpec) -> errors.TpuctlError:
    # The other role's failures too, or a zone with no room for either would seem short of only one.
    others = [failure for failure in record.failures if failure.slice_id != spec.slice_id]
    what = f"a {spec.machine}" if spec.role == "tpu" else "the controller VM"
    return summary(what, [*others, *record.status(spec.slice_id).failures], spec)


def summary(what: str, failed: Sequence[CreateFailure], spec: MachineSpec) -> errors.TpuctlError:
    """One error for all the attempts. With several zones, its cause is a table of them."""
    rows = {(r.role, r.zone): ZoneReport(r.zone, r.role, _reason(r), r.cause) for r in failed}
    # What stopped the search comes first; then a stock-out, which says most of what to do next.
    last = max(reversed(failed), key=lambda r: (_reason(r) == "error", _reason(r) != "not offered"))
    error, zones = error_class(last), list(dict.fromkeys(zone for _, zone in rows))
    zone_failed = any(issubclass(error_class(r), errors.Placement) for r in failed)
    if len(rows) > 1 and zone_failed and issubclass(error, errors.NotOffered | errors.Unavailable):
        # Whatever the last zone said, the search as a whole found no hardware.
        error = errors.NoCapacity
    advised = (r for r in failed if _reason(r) in ("quota", _reason(last)))
    where = " or ".join(zones) if len(zones) <= 3 else f"any of {len(zones)} zones"
    found = error(
        f"Could not create {what} in {where}.",
        cause=_table(list(rows.values())) if len(rows) > 1 else last.cause,
        remedy="\n".join(dict.fromkeys(_remedy(r, spec) for r in advised)),
    )
    found.result = FailureReport(tuple(rows.values()), tuple(failed))
    return found


def creation_failed(cause: str) -> errors.TpuctlError:
    return errors.CreationFailed("", cause=cause, remedy=WAIT_OR_MOVE)


def queue_timed_out(seconds: float) -> errors.TpuctlError:
    remedy = "Use a longer --wait, or allow other zones with --zone or --region."
    cause = f"The request was still in Google's queue after {duration(seconds)}."
    return errors.NoCapacity("", cause=cause, remedy=remedy)


def no_response() -> errors.TpuctlError:
    remedy = "Check the network and https://status.cloud.google.com, and try again."
    return errors.Unavailable("", cause="Google did not respond for two minutes.", remedy=remedy)


def boot_failed(
    spec: MachineSpec, hosts: Sequence[HostRecord], boot_errors: Mapping[int, str]
) -> errors.TpuctlError:
    failed = any(host.state == "failed" for host in hosts)
    when = "" if failed else f" within {duration(spec.boot_timeout)}"
    if boot_errors:
        remedy = (
            "The hosts' service account needs roles/storage.objectAdmin on the bucket. "
            "A new role can take minutes to work, so try a longer --boot-timeout."
        )
    elif hosts and spec.role == "vm":
        remedy = "Check that the VM can reach its package index, or use --tpu-only."
    else:
        remedy = "Try again. If machines here are slow to boot, use a longer --boot-timeout."
    cause = f"Not every host became ready{when}: {unready_hosts(spec, hosts, boot_errors)}."
    return errors.BootFailed("", cause=cause, remedy=remedy)


def unready_hosts(
    spec: MachineSpec, hosts: Sequence[HostRecord], boot_errors: Mapping[int, str]
) -> str:
    """Which hosts are not ready, and why."""
    by_worker = {host.worker: host for host in hosts}
    by_reason: dict[str, list[int]] = defaultdict(list)
    for worker in range(spec.hosts):
        host = by_worker.get(worker)
        if host is None:
            no_heartbeat = "no heartbeat, so it has not booted or its startup script failed"
            by_reason[boot_errors.get(worker, no_heartbeat)].append(worker)
        elif host.state != "ready":
            by_reason[host.problem or "still installing"].append(worker)
    if spec.role == "vm":
        return "; ".join(f"the controller ({reason})" for reason in by_reason)
    return "; ".join(f"{workers(which)} ({reason})" for reason, which in by_reason.items())


def _remedy(failure: CreateFailure, spec: MachineSpec) -> str:
    """Google's errors are translated without knowing what was asked for, so this refines them."""
    no_room = issubclass(error_class(failure), errors.NoCapacity | errors.CreationFailed)
    if spec.capacity == "reserved" and (no_room or failure.topic == "reservation"):
        name = f"reservation {spec.reservation}" if spec.reservation else "a reservation"
        return f"Check that the zone has {name} for a {spec.machine}, and that it has room."
    if spec.wait and no_room:
        return (
            f"Timed out after waiting {duration(spec.wait)}. Use a longer --wait, allow other "
            "zones with --zone or --region, or try another kind of capacity."
        )
    if spec.role == "tpu" and issubclass(error_class(failure), errors.QuotaExceeded):
        waits = " --wait does not wait for quota." if spec.wait else ""
        return (
            "Spot and on-demand TPUs have separate quotas, as do --api tpu and --api compute."
            f"{waits} {failure.remedy}"
        )
    return failure.remedy


def _reason(failure: CreateFailure) -> str:
    found = error_class(failure)
    return next((word for error, word in _REASONS if issubclass(found, error)), "error")


def _table(rows: Sequence[ZoneReport]) -> str:
    cells = [("ZONE", "REASON", "DETAIL")]
    cells += ((r.zone, r.reason, r.cause if r.part == "tpu" else f"VM: {r.cause}") for r in rows)
    first, second = (max(len(row[column]) for row in cells) for column in (0, 1))
    return "\n".join(f"{zone:{first}}  {reason:{second}}  {cause}" for zone, reason, cause in cells)
