"""What `up` writes to the cluster record and when it is done, as pure functions."""

from collections.abc import Sequence
from dataclasses import replace

from tpuctl.cluster.reconcile.loop import StepResult
from tpuctl.cluster.up import races
from tpuctl.cluster.up.plan import Plan
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec, Role


def is_free(stored: ClusterRecord | None) -> bool:
    """Whether a new cluster may overwrite this record."""
    return stored is None or bool(stored.tombstone and not stored.resources)


def new_record(plan: Plan, now: float, first_run: int, ssh_keys: tuple[str, ...]) -> ClusterRecord:
    record = replace(plan.record, first_run=first_run, created_at=now, ssh_keys=ssh_keys)
    for spec in record.specs:
        record = _request(plan, record, spec, now)
    return _with_settings(plan, record, now)


def merged_record(plan: Plan, stored: ClusterRecord | None, now: float) -> ClusterRecord:
    """The stored record with the plan applied. Raises if another command has got in between."""
    if stored is None:
        raise races.taken_down(plan.record.name, "The cluster's record was deleted.")
    if stored.id != plan.record.id:
        raise races.conflict(plan.record.name)
    if stored.tombstone:
        return stored
    for spec in plan.record.specs:
        present, resource = stored.spec(spec.slice_id), stored.resource(spec.slice_id)
        if present and (present.machine, present.capacity) != (spec.machine, spec.capacity):
            raise races.conflict(plan.record.name)
        ready = present and resource and resource.reported and spec.role not in plan.lost_roles
        if spec.role in plan.pending_roles:
            stored = _request(plan, stored, present, now) if present and plan.wait else stored
        elif spec.role in plan.roles and not ready:
            established = plan.record.status(spec.slice_id).established and present is not None
            stored = stored.without(spec.slice_id)
            stored = stored.with_status(spec.slice_id, established=established)
            stored = _request(plan, stored, present or spec, now)
    return _with_settings(plan, stored, now)


def is_done(
    record: ClusterRecord, result: StepResult, roles: Sequence[Role], *, detach: bool
) -> bool:
    """Whether each of `roles` is ready. With `detach`, the TPU only has to be requested."""

    def done(role: Role) -> bool:
        resource = record.resource(role)
        seen = result.seen(resource)
        if role == "tpu" and detach and not (resource and resource.reported):
            # Wait for Google's first answer, which may be an error that waiting would not fix.
            return bool(record.failures or (seen and seen.phase != "prepared"))
        return bool(resource and resource.phase == "ready" and seen and seen.phase == "ready")

    return all(map(done, roles))


def _request(plan: Plan, record: ClusterRecord, spec: MachineSpec, now: float) -> ClusterRecord:
    """Add the spec, with --wait counted from now."""
    until = now + plan.wait if plan.wait else 0.0
    if spec.role in plan.pending_roles:
        until = max(until, record.status(spec.slice_id).wait_until)
    else:
        detached = plan.detach and spec.role == "tpu"
        spec = replace(spec, wait=max(spec.wait, plan.wait), detached=detached)
    return record.with_spec(spec).with_status(spec.slice_id, wait_until=until)


def _with_settings(plan: Plan, record: ClusterRecord, now: float) -> ClusterRecord:
    limits = plan.limits.applied(record.limits, now)
    return replace(record, limits=limits, notify=plan.notify or record.notify)
