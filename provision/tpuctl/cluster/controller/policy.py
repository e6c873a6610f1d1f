"""What the supervisor does about a lost or unavailable machine, as pure functions."""

from collections.abc import Sequence
from typing import Literal

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff, failures
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.limits import MAX_FAILURES
from tpuctl.protocol.machine_spec import MachineSpec

Action = Literal["retry", "await_role", "give_up", "drop_unused", "end_cluster"]

NEEDS_LEASE: tuple[Action, ...] = ("await_role", "give_up", "drop_unused")
"""A running `up` holds the lease, and handles these cases itself."""

RETRY_SECONDS = 30.0
_MAX_TURNS = 20
_NOTICE_SECONDS = 180.0
"""After this long, a notice has come to nothing."""
_NEW_ROLE_SECONDS = 420.0
"""How long a new IAM role can take to work."""


def next_action(
    record: ClusterRecord, spec: MachineSpec, now: float, *, busy: bool, on_controller: bool
) -> Action | None:
    """`busy` means that a run is queued or running. None leaves it to the reconciler."""
    status, resource = record.status(spec.slice_id), record.resource(spec.slice_id)
    exhausted = backoff.exhausted(record, spec)
    if not status.established:
        denied = (
            status.failures and failures.error_class(status.failures[-1]) is errors.PermissionDenied
        )
        if (
            denied
            and on_controller
            and spec.detached
            and now < record.created_at + _NEW_ROLE_SECONDS
        ):
            return "await_role"
        return "give_up" if backoff.all_exhausted(record, spec.role) else None
    # The slices of a pool are released instead, so that a later run brings them back.
    if record.tpu_specs == (spec,) and not busy:
        queued = resource and resource.expires_at and not resource.ready_at
        return "drop_unused" if resource is None or resource.retired or queued else None
    slices = [each for each in record.wanted_specs if each.role == "tpu"]
    if spec in slices and busy and all(_keeps_failing(record, each) for each in slices):
        return "end_cluster"
    if not exhausted:
        return None
    # What one slice cannot get the others cannot either, so the first asks most often.
    missing = [each for each in slices if backoff.exhausted(record, each)]
    turn = min(missing.index(spec) + 1, _MAX_TURNS) if spec in missing else 1
    pause = RETRY_SECONDS * max(turn, 2 ** min(status.failure_count, 6))
    return "retry" if now >= status.failures[-1].at + pause else None


def _keeps_failing(record: ClusterRecord, spec: MachineSpec) -> bool:
    return record.status(spec.slice_id).failure_count >= MAX_FAILURES


def apply(
    record: ClusterRecord, spec: MachineSpec, action: Action, now: float, quota_usage: str = ""
) -> ClusterRecord:
    """The record after `action`. `quota_usage` is added to the reason for giving up."""
    slice_id, status = spec.slice_id, record.status(spec.slice_id)
    match action:
        case "await_role" if now < status.failures[-1].at + RETRY_SECONDS:
            return record
        case "retry" | "await_role":
            return record.with_status(slice_id, failures=())
        case "give_up":
            error = failures.as_error(record, spec)
            reason = f"{error.problem}\n{error.cause}{quota_usage}"
            if spec.detached:
                return record.ended(reason, now, failure=True)
            return record.without_role(spec.role).with_status(spec.role, lost=reason)
        case "drop_unused":
            reason = f"{status.lost or 'Its TPU was lost.'} No run was waiting for another."
            return record.without(slice_id).with_status(slice_id, lost=reason)
        case "end_cluster":
            last = status.failures[-1].cause if status.failures else status.lost
            reason = f"{MAX_FAILURES} tries in a row to replace its TPU failed. {last}"
            return record.ended(reason, now, failure=True)


def is_ready(record: ClusterRecord) -> bool:
    """Whether it can be used: a pool can as soon as one slice is ready."""
    ready = {resource.role for resource in record.resources if resource.phase == "ready"}
    return not record.tombstone and ready == {spec.role for spec in record.specs}


def is_steady(record: ClusterRecord) -> bool:
    """Whether no machine is being created or deleted, or is about to be."""
    sought = [spec for spec in record.wanted_specs if not backoff.exhausted(record, spec)]
    ready = [resource for resource in record.resources if resource.phase == "ready"]
    return not record.tombstone and len(ready) == len(record.resources) == len(sought)


def has_notice(hosts: Sequence[HostRecord], now: float) -> bool:
    """Whether a slice says that it is about to stop.

    That is no reason to create or delete: it still bills, it is saving, and a job can say the same.
    """
    return any(host.notice_at and abs(now - host.notice_at) < _NOTICE_SECONDS for host in hosts)


def awaits_first_slice(record: ClusterRecord) -> bool:
    """Whether it is between two tries to create its first TPU, which does not count as idle."""
    wanted = record.spec("tpu") is not None
    return wanted and not record.status("tpu").established and not record.tpus
