"""What the supervisor does about a lost or unavailable machine, as pure functions."""

from dataclasses import replace
from typing import Literal

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff, failures
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec

Action = Literal["retry", "await_role", "give_up", "drop_unused", "end_cluster"]

NEEDS_LEASE: tuple[Action, ...] = ("await_role", "give_up", "drop_unused")
"""A running `up` holds the lease, and handles these cases itself."""

RETRY_SECONDS = 30.0
MAX_FAILURES = 5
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
        return "give_up" if exhausted else None
    if spec.role == "tpu" and not busy:
        queued = resource and resource.expires_at and not resource.ready_at
        return "drop_unused" if resource is None or resource.retired or queued else None
    if spec.role == "tpu" and status.failure_count >= MAX_FAILURES:
        return "end_cluster"
    pause = RETRY_SECONDS * 2 ** min(status.failure_count, 6)
    return "retry" if exhausted and now >= status.failures[-1].at + pause else None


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
            return record.without(slice_id).with_status(slice_id, lost=reason)
        case "drop_unused":
            reason = f"{status.lost or 'Its TPU was lost.'} No run was waiting for another."
            return record.without(slice_id).with_status(slice_id, lost=reason)
        case "end_cluster":
            last = status.failures[-1].cause if status.failures else status.lost
            reason = f"{MAX_FAILURES} tries in a row to replace its TPU failed. {last}"
            return record.ended(reason, now, failure=True)


def without_dead_slice(record: ClusterRecord, name: str, reason: str) -> ClusterRecord:
    """Mark the named TPU for deletion, unless it has been replaced or marked already."""
    resource = record.resource("tpu")
    if resource is None or resource.name != name or resource.retired:
        return record
    record = record.with_resource(replace(resource, retired=reason))
    return record.with_status(resource.slice_id, lost=reason)


def is_steady(record: ClusterRecord) -> bool:
    """Whether every machine that was asked for is ready, and there are no others."""
    ready = [resource for resource in record.resources if resource.phase == "ready"]
    return record.tombstone is None and len(ready) == len(record.resources) == len(record.specs)


def awaits_first_slice(record: ClusterRecord) -> bool:
    """Whether it is between two tries to create its first TPU, which does not count as idle."""
    wanted = record.spec("tpu") is not None
    return wanted and not record.status("tpu").established and record.resource("tpu") is None
