"""What `up` writes to the cluster record and when it is done, as pure functions."""

from collections.abc import Sequence
from dataclasses import replace

from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.loop import StepResult
from tpuctl.cluster.up import races
from tpuctl.cluster.up.plan import Plan
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import MachineSpec, Role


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
    before, count = stored, len(plan.record.tpu_specs)
    if "tpu" in plan.roles and len(stored.tpu_specs) not in (0, plan.slices_before, count):
        raise races.conflict(plan.record.name)
    for spec in plan.record.specs:
        present, resource = before.spec(spec.role), stored.resource(spec.slice_id)
        if present and (present.machine, present.capacity) != (spec.machine, spec.capacity):
            raise races.conflict(plan.record.name)
        current = replace(present, slice_id=spec.slice_id) if present else spec
        ready = present and resource and resource.reported and spec.slice_id not in plan.lost
        if spec.role in plan.pending_roles:
            stored = _request(plan, stored, current, now) if present else stored
        elif spec.role in plan.roles and not ready:
            established = plan.record.status(spec.slice_id).established and present is not None
            stored = stored.afresh(spec.slice_id).with_status(
                spec.slice_id, established=established
            )
            stored = _request(plan, stored, current, now)
    if "tpu" in plan.roles and count != len(before.tpu_specs) and (first := stored.spec("tpu")):
        stored = stored.with_slices(first, count)
    return _with_settings(plan, stored, now)


def is_done(
    record: ClusterRecord, result: StepResult, roles: Sequence[Role], *, detach: bool
) -> bool:
    """Whether each of `roles` has a ready machine. With `detach`, a TPU need only be requested."""

    def is_ready(resource: ResourceRecord | None) -> bool:
        seen = result.seen(resource)
        return bool(resource and resource.phase == "ready" and seen and seen.phase == "ready")

    def done(role: Role) -> bool:
        if role == "vm":
            return is_ready(record.resource(role))
        if detach and not any(tpu.reported for tpu in record.tpus):
            # Wait for Google's first answer, which may be an error that waiting would not fix.
            seen = filter(None, map(result.seen, record.tpus))
            return bool(record.failures) or any(each.phase != "prepared" for each in seen)
        specs = [spec for spec in record.wanted_specs if spec.role == role]
        sought = [record.resource(s.slice_id) for s in specs if not backoff.exhausted(record, s)]
        if record.spec("vm") is None:
            # Nobody else would see to the rest.
            return bool(sought) and all(map(is_ready, (*sought, *record.tpus)))
        # Only this process would hear that a create was refused.
        return any(map(is_ready, record.tpus)) and all(tpu.answered for tpu in record.tpus)

    return all(map(done, roles))


def _request(plan: Plan, record: ClusterRecord, spec: MachineSpec, now: float) -> ClusterRecord:
    """Add the spec, with --wait counted from now."""
    until = now + plan.wait if plan.wait else 0.0
    if spec.role in plan.pending_roles:
        until = max(until, record.status(spec.slice_id).wait_until)
    else:
        detached = plan.detach and spec.role == "tpu"
        spec = replace(spec, wait=max(spec.wait, plan.wait), detached=detached)
    in_pool = spec.role == "tpu" and len(plan.record.tpu_specs) > 1
    record = replace(record, multislice_wait=None) if in_pool else record
    return record.with_spec(spec).with_status(
        spec.slice_id, wait_until=until, requested_at=now if in_pool else 0.0
    )


def _with_settings(plan: Plan, record: ClusterRecord, now: float) -> ClusterRecord:
    limits = plan.limits.applied(record.limits, now)
    return replace(record, limits=limits, notify=plan.notify or record.notify)
