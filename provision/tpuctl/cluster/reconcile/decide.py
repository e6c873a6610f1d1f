"""The reconciler's decision: a pure function of the record, what was seen, and the time.

First launch, rerun, recovery and teardown are all this one function.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.cloud.models import Operation
from tpuctl.cluster.reconcile import adopted, backoff, failures, overlap
from tpuctl.config.limit_change import powerless
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HostRecord
from tpuctl.protocol.limits import (
    SAVE_GRACE_SECONDS,
    UNANSWERED_CREATE_SECONDS,
    add_charge,
    charge,
    ready_by,
)
from tpuctl.protocol.machine_spec import ROLES, MachineSpec, SliceId
from tpuctl.resources.machines import NOUNS, Observed

RESEND_SECONDS = 10.0
STALE_READ_SECONDS = 30.0
_RESEND_LIMIT_SECONDS = 120.0
"""How long after it was first recorded an unanswered create counts as overdue."""
_STAGE_SECONDS = 30.0


@dataclass(frozen=True)
class CreateResponse:
    """The result of a create request that this process recorded."""

    sent_at: float
    sent: bool = True
    operation: str | None = None
    error: errors.TpuctlError | None = None


@dataclass(frozen=True)
class Observation:
    """The state of one resource. A failed read produces no Observation."""

    seen: Observed | None
    creation: Operation | None = None
    hosts: tuple[HostRecord, ...] | None = None
    """None if they were not asked for, or the bucket did not answer."""
    boot_errors: Mapping[int, str] = field(default_factory=dict)
    job_running: bool = False
    saving_work: bool = False
    """A host has yet to say that its files are in the bucket."""
    save_until: float = 0.0
    """How long to wait for that, given the progress of its uploads."""
    delete_accepted: bool = False
    remainder: Observed | None = None
    """Another object of this resource, if the one that was read is missing or not ours."""
    needed_in: tuple[str, ...] = ()
    """Of a slice that has stopped: the zones in which a run is sure to need its replacement."""

    @property
    def ours(self) -> Observed | None:
        """The object that a deletion would take next."""
        return self.seen if self.seen and self.seen.ours else self.remainder


@dataclass(frozen=True)
class Decision:
    record: ClusterRecord
    creates: tuple[ResourceRecord, ...] = ()
    """To be sent only once the record is stored."""
    deletes: tuple[ResourceRecord, ...] = ()
    unavailable: Mapping[SliceId, errors.TpuctlError] = field(default_factory=dict)
    """The roles for which no machine at all could be created, in any allowed zone."""


def decide(
    record: ClusterRecord,
    observations: Mapping[str, Observation],
    responses: Mapping[str, CreateResponse],
    *,
    now: float,
    may_create: bool,
) -> Decision:
    used = {resource.slice_id for resource in record.resources if resource.ready_at}
    record = adopted.ended_if_lost(record, {n: o.seen for n, o in observations.items()}, now)
    for resource in record.resources:
        observation, response = observations.get(resource.name), responses.get(resource.name)
        record = _update_resource(record, resource, observation, response, now)
    record = adopted.ended_if_lost(record, {}, now)
    creates, specs = list[ResourceRecord](), () if record.tombstone else record.wanted_specs
    for spec in specs:
        current, record = record.resource(spec.slice_id), backoff.with_new_round(record, spec, now)
        if backoff.exhausted(record, spec):
            continue
        if current is None or current.retired:
            # Not in the step that found the last one gone: its run may have ended with it.
            may_begin = current or spec.slice_id not in used
            if may_begin and (new := _next_resource(record, spec, observations, now)):
                creates.append(new)
        elif _stage_done(current, observations.get(current.name), now):
            next_kind = replace(current, stage=current.stage + 1, operation=None, answered=False)
            creates.append(replace(next_kind, recorded_at=now, sent_at=now))
        elif _needs_resend(current, observations.get(current.name), now):
            straggler = current.sent_at + UNANSWERED_CREATE_SECONDS
            creates.append(replace(current, sent_at=now, straggler_until=straggler))
    unavailable: dict[SliceId, errors.TpuctlError] = {
        role: failures.as_error(record, first)
        for role in ROLES
        if specs and (first := record.spec(role)) and backoff.all_exhausted(record, role)
    }
    creates = backoff.within_rate_limit(record, creates, now)
    # Create nothing that would have to be rolled back at once.
    if not may_create or not all(record.status(slice_id).established for slice_id in unavailable):
        creates = []
    if {new.name for new in creates} - {resource.name for resource in record.resources}:
        record = replace(record, incarnation=record.incarnation + 1)
    for resource in creates:
        record = record.with_resource(resource)
    deletes = (r for r in record.resources if _is_deletable(r, observations.get(r.name), now))
    return Decision(record, tuple(creates), tuple(deletes), unavailable)


def settled_at(resource: ResourceRecord) -> float:
    """From when "not found" proves that the resource is gone for good."""
    in_flight_until = 0.0 if resource.answered else resource.sent_at + UNANSWERED_CREATE_SECONDS
    return max(in_flight_until, resource.straggler_until, resource.doubt_until)


def stopped_at(heartbeats: Sequence[float], now: float, *, retired: bool) -> float:
    """Estimate when a machine stopped billing, from its last heartbeat."""
    # Agents stop their heartbeats once they have saved, or in format 1 before they do.
    after_last = HEARTBEAT_SECONDS + (SAVE_GRACE_SECONDS if retired else 0)
    return min(now, max(heartbeats, default=now) + after_last)


def is_saving(resource: ResourceRecord, observation: Observation, now: float) -> bool:
    """Whether a retired machine is being kept for its files. One that failed gets no time."""
    unsaved = observation.job_running or observation.saving_work
    ready = observation.seen is not None and observation.seen.phase == "ready"
    until = resource.spare_until and max(resource.spare_until, observation.save_until)
    return unsaved and ready and now < until


def _next_resource(
    record: ClusterRecord, spec: MachineSpec, observations: Mapping[str, Observation], now: float
) -> ResourceRecord | None:
    if (new := backoff.next_resource(record, spec, now)) is None:
        return None
    new = replace(new, early=overlap.shares_quota(record, spec.slice_id, now))
    if (old := record.resource(spec.slice_id)) is None:
        return None if new.early and record.status(spec.slice_id).in_turn else new
    if (observation := observations.get(old.name)) and new.zone in observation.needed_in:
        return new if overlap.is_allowed(record, spec, old, observation.ours, now) else None
    return None


def _update_resource(
    record: ClusterRecord,
    resource: ResourceRecord,
    observation: Observation | None,
    response: CreateResponse | None,
    now: float,
) -> ClusterRecord:
    spec, error = record.spec(resource.slice_id), None
    if response and response.sent_at == resource.sent_at and not resource.answered:
        resource, error = _with_response(resource, response, now), response.error
    if observation:
        error = error or (observation.creation.error if observation.creation else None)
        resource = _with_observation(resource, observation, now)
    if resource.retired is None:
        if record.tombstone or spec is None:
            reason = record.tombstone.reason if record.tombstone else "no longer requested"
            resource = replace(resource, retired=reason, spare_until=now + SAVE_GRACE_SECONDS)
        elif error := error or _failure(record, resource, spec, observation, now):
            if overlap.is_to_blame(resource, error):
                record = record.with_status(resource.slice_id, in_turn=True)
                resource = replace(resource, retired=overlap.WAITS)
            else:
                record = _with_failure(record, resource, error, now)
                resource = replace(resource, retired=error.cause)
        elif (
            observation
            and not (resource.reported and record.status(spec.slice_id).established)
            and _all_hosts_ready(resource, spec, observation)
            and not _cannot_enforce_limits(record, resource)
        ):
            resource = replace(resource, reported_at=resource.reported_at or now)
            record = record.afresh(spec.slice_id).with_status(spec.slice_id, lost="")
            record = record.established(spec.role)
            # --wait is for the first slice. The supervisor retries the others, less often.
            for other in record.tpu_specs if spec.role == "tpu" else ():
                record = record.with_status(other.slice_id, wait_until=0.0)
    if resource.retired and observation and _is_gone(resource, observation, now):
        status = record.status(resource.slice_id)
        others = tuple(other for other in record.resources if other.name != resource.name)
        replaced = any(o.slice_id == resource.slice_id and o.phase == "ready" for o in others)
        if status.established and not (status.lost_at or record.tombstone or replaced):
            record = record.with_status(resource.slice_id, lost_at=now)
        charges = add_charge(record.charges, charge(resource, now))
        return replace(record, resources=others, charges=charges)
    return record.with_resource(resource)


def _with_failure(
    record: ClusterRecord, resource: ResourceRecord, error: errors.TpuctlError, now: float
) -> ClusterRecord:
    if resource.reported:
        is_tpu = resource.role == "tpu"
        return record.with_status(resource.slice_id, lost=error.cause) if is_tpu else record
    # Waiting for capacity, or for Google, is free. Only other failures count toward the limit.
    waiting = isinstance(error, errors.Placement | errors.Unavailable) and resource.ready_at is None
    count = record.status(resource.slice_id).failure_count + (not waiting)
    record = record.with_status(resource.slice_id, failure_count=count)
    return failures.add(record, resource, error, now)


def _with_response(
    resource: ResourceRecord, response: CreateResponse, now: float
) -> ResourceRecord:
    resource = replace(resource, answered=True, operation=response.operation)
    if not response.sent:
        return replace(resource, retired=resource.retired or "the create request was never sent")
    return resource if response.error else replace(resource, doubt_until=now + STALE_READ_SECONDS)


def _with_observation(
    resource: ResourceRecord, observation: Observation, now: float
) -> ResourceRecord:
    seen, creation, stale_until = observation.seen, observation.creation, now + STALE_READ_SECONDS
    if creation and creation.done:
        resource = replace(
            resource, operation=None, doubt_until=0.0 if creation.error else stale_until
        )
    if seen and seen.ours:
        if not resource.answered:
            # With two creates in flight, this could be the result of either.
            straggler = (
                resource.sent_at + UNANSWERED_CREATE_SECONDS
                if resource.straggler_until > now
                else 0.0
            )
            resource = replace(
                resource, answered=True, straggler_until=straggler, doubt_until=stale_until
            )
        if seen.phase == "ready" and resource.ready_at is None:
            # A node can be up and working while its operation never ends.
            since = min([now, *(host.booted_at for host in observation.hosts or ())])
            resource = replace(resource, operation=None, ready_at=since, doubt_until=stale_until)
    for host in (observation.hosts or ())[:1]:
        if host.may_delete is not None:
            resource = replace(resource, may_delete=host.may_delete)
    ended = seen.stopped_billing if seen else now >= resource.doubt_until
    if resource.ready_at and not resource.ended_at and ended:
        heartbeats = [host.at for host in observation.hosts or ()]
        ended_at = stopped_at(heartbeats, now, retired=bool(resource.retired))
        resource = replace(resource, ended_at=ended_at)
    if observation.delete_accepted or (seen and seen.phase == "deleting" and resource.retired):
        resource = replace(resource, operation=None, doubt_until=0.0)
    return resource


def _failure(
    record: ClusterRecord,
    resource: ResourceRecord,
    spec: MachineSpec,
    observation: Observation | None,
    now: float,
) -> errors.TpuctlError | None:
    """Why a resource that is still wanted must be given up, if it must."""
    if observation is None:
        return None
    seen, noun = observation.seen, NOUNS[resource.role]
    # Failed tries are not named, so that equal ones can be shown as one.
    subject = f"{noun} {resource.name}" if resource.reported else f"The {noun}"
    if seen is None:
        if not resource.answered:
            overdue = now > resource.recorded_at + _RESEND_LIMIT_SECONDS
            return failures.no_response() if overdue else None
        if resource.operation is None and now >= resource.doubt_until:
            return failures.creation_failed(f"{subject} no longer exists.")
    elif not seen.ours and resource.provisioner != "adopted":
        return failures.creation_failed(
            f"{subject} has lost its name to a resource that tpuctl did not create."
        )
    elif resource.ready_at is None and (failure := _create_error(resource, seen, now)):
        return failure
    elif seen.phase == "lost" or (seen.phase == "deleting" and resource.operation is None):
        return failures.creation_failed(f"{subject} was {_how_lost(seen, spec)}.")
    if resource.ready_at is None:
        cause = f"{subject} was not ready after {duration(now - resource.sent_at)}."
        return failures.creation_failed(cause) if now > ready_by(resource) else None
    if resource.reported or seen is None or observation.hosts is None:
        return None
    late = now > resource.ready_at + spec.boot_timeout
    if _all_hosts_ready(resource, spec, observation):
        # A role that `doctor --fix` has just given can take minutes to work.
        return powerless(record) if late and _cannot_enforce_limits(record, resource) else None
    failed = any(host.state == "failed" for host in observation.hosts)
    if failed or late:
        return failures.boot_failed(spec, observation.hosts, observation.boot_errors)
    return None


def _cannot_enforce_limits(record: ClusterRecord, resource: ResourceRecord) -> bool:
    """Whether a first machine could not enforce the limits, and so must not be left running."""
    established = record.status(resource.slice_id).established
    return resource.may_delete is False and record.limits.any_set and not established


def _create_error(
    resource: ResourceRecord, seen: Observed, now: float
) -> errors.TpuctlError | None:
    """Queued resources and groups report a failure in their state, not in their operation."""
    if seen.phase not in ("waiting", "lost"):
        return None
    if (
        seen.phase == "waiting"
        and resource.expires_at
        and isinstance(seen.error, backoff.TRANSIENT)
    ):
        seen = replace(seen, error=None)
    if resource.expires_at and now >= resource.expires_at:
        return failures.queue_timed_out(resource.expires_at - resource.recorded_at)
    return seen.error


def _how_lost(seen: Observed, spec: MachineSpec) -> str:
    if seen.phase == "deleting":
        return "deleted"
    if seen.kind in ("queued", "group"):
        # Neither says why.
        return "preempted" if spec.capacity == "spot" else "reclaimed by Google"
    return seen.state.lower()


def _stage_done(resource: ResourceRecord, observation: Observation | None, now: float) -> bool:
    seen = observation.seen if observation else None
    # A template can be read before it can be used, but an operation may also never end.
    usable = resource.operation is None or now > resource.sent_at + _STAGE_SECONDS
    return seen is not None and seen.phase == "prepared" and usable and resource.retired is None


def _all_hosts_ready(resource: ResourceRecord, spec: MachineSpec, observation: Observation) -> bool:
    ready = sum(host.state == "ready" for host in observation.hosts or ())
    return observation.seen is not None and resource.ready_at is not None and ready == spec.hosts


def _is_gone(resource: ResourceRecord, observation: Observation, now: float) -> bool:
    if resource.provisioner == "adopted":
        # It is only let go of.
        return not is_saving(resource, observation, now)
    # An operation may never end, even though what it made has been deleted.
    may_appear = resource.operation is not None and now <= ready_by(resource)
    return observation.ours is None and not may_appear and now >= settled_at(resource)


def _needs_resend(resource: ResourceRecord, observation: Observation | None, now: float) -> bool:
    absent = observation is not None and observation.seen is None
    waiting = not resource.answered and resource.retired is None
    return absent and waiting and now > resource.sent_at + RESEND_SECONDS


def _is_deletable(resource: ResourceRecord, observation: Observation | None, now: float) -> bool:
    if resource.retired is None or observation is None or (seen := observation.ours) is None:
        return False
    return seen.phase != "deleting" and not is_saving(resource, observation, now)
