"""The status of each slice: its state, its run, and why it is absent if it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tpuctl.cluster.status.machines import MachineStatus, State
from tpuctl.parallel import parallel_map
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import SliceId, slice_index
from tpuctl.protocol.runs.records import RunState
from tpuctl.protocol.runs.store import RunStore
from tpuctl.runs.info import RunInfo

SliceState = Literal[State, "released"]

_BEST_FIRST: tuple[State, ...] = (
    *("degraded", "ready", "unknown"),
    *("recovering", "starting", "stopping", "lost"),
)
"""A pool works while any slice does, but a sick host is worth its headline."""


@dataclass(frozen=True)
class SliceStatus:
    number: int
    state: SliceState
    """As for a cluster, or "released": deleted because no run needed it, until one does."""
    zone: str | None = None
    tpu: MachineStatus | None = None
    run: RunInfo | None = None
    """The run that is on it now."""
    idle: float | None = None
    """For how many seconds it has been ready, with no run and no other activity."""
    use: str = ""
    """What makes it active outside a run."""
    reason: str = ""
    """Why it is not ready, if that is known."""
    returns: str = ""
    """For one that is absent, when it comes back."""
    predecessor: MachineStatus | None = None
    """The lost TPU that `tpu` replaces, while that is being deleted. It does not bill."""


def describe_slices(
    record: ClusterRecord,
    machines: Mapping[ResourceRecord, MachineStatus],
    *,
    busy: bool,
    supervised: bool,
) -> list[SliceStatus]:
    """Those that the cluster asks for, and any other that is still being deleted."""
    ids = {spec.slice_id for spec in record.tpu_specs} | {tpu.slice_id for tpu in record.tpus}
    found = []
    for slice_id in sorted(ids, key=slice_index):
        resource = record.resource(slice_id)
        tpu = machines[resource] if resource else None
        state = _state(record, slice_id, tpu, replaced=busy and supervised)
        uses = (host.use for host in tpu.hosts if host.use) if tpu else iter(())
        earlier = (each for each in record.tpus if each.slice_id == slice_id and each != resource)
        found.append(
            SliceStatus(
                slice_index(slice_id),
                state,
                tpu.zone if tpu else None,
                tpu,
                use=next(uses, ""),
                reason=_reason(record, slice_id, tpu, state),
                returns=_returns(record, slice_id, state, supervised=supervised),
                predecessor=next((machines[each] for each in earlier), None),
            )
        )
    return found


def overall(slices: Sequence[SliceStatus]) -> State:
    """A released slice counts for nothing, since a run would bring it back."""
    states = {each.state for each in slices}
    return next((state for state in _BEST_FIRST if state in states), "ready")


def with_runs(
    slices: Sequence[SliceStatus],
    record: ClusterRecord,
    runs: RunStore,
    states: Sequence[RunState],
    live: Mapping[int, RunInfo],
    now: float,
) -> list[SliceStatus]:
    """Add each slice's run, or for how long it has had none. `states` is the queue's tail."""
    latest = {
        each.resource: (state.number, attempt)
        for state in states
        for attempt in state.attempts[-1:]
        if not attempt.verdict
        for each in attempt.assignment.slices
    }

    def add(status: SliceStatus) -> SliceStatus:
        tpu = status.tpu
        if tpu and tpu.name in latest:
            return replace(status, run=live.get(latest[tpu.name][0]))
        if not tpu or status.state != "ready" or status.use:
            return status
        ready = (each.reported_at for each in record.tpus if each.name == tpu.name)
        last = runs.last_attempt_on(record.id, tpu.name) if states else None
        ended = last[1].verdict.at if last and last[1].verdict else None
        times = filter(None, (*ready, ended, *(host.used_at for host in tpu.hosts)))
        return replace(status, idle=round(max(0.0, now - max(times, default=now)), 1))

    return parallel_map(add, slices)


def _state(
    record: ClusterRecord, slice_id: SliceId, tpu: MachineStatus | None, *, replaced: bool
) -> SliceState:
    status = record.status(slice_id)
    if record.tombstone or not record.spec(slice_id):
        return "stopping" if tpu and tpu.state != "ABSENT" else "ended"
    if status.released:
        return "released"
    health = tpu.health if tpu else "starting"
    if health not in ("lost", "stopping", "starting"):
        return health
    # A machine that tpuctl retired itself, with no loss recorded, makes way for another.
    was_lost = status.lost or (health != "starting" and tpu and not tpu.problem)
    # Before the first is ready, a failed attempt is being deleted, and another will follow.
    if not (status.established and was_lost):
        return "starting"
    return "recovering" if replaced else "lost"


def _reason(
    record: ClusterRecord, slice_id: SliceId, tpu: MachineStatus | None, state: SliceState
) -> str:
    status = record.status(slice_id)
    if state == "released":
        return status.lost or "Unused."
    if state == "ready":
        return ""
    if state in ("starting", "recovering") and not tpu and status.failures:
        return f"{status.failures[-1].zone}: {status.failures[-1].cause}"
    sick = (host for host in tpu.hosts if host.state in ("failed", "silent")) if tpu else iter(())
    if host := next(sick, None):
        return f"worker {host.worker}: {host.problem or 'no heartbeat'}"
    gone = f"It is {tpu.state}." if tpu and tpu.health == "lost" else ""
    return status.lost or (tpu.problem if tpu else "") or gone


def _returns(
    record: ClusterRecord, slice_id: SliceId, state: SliceState, *, supervised: bool
) -> str:
    if state in ("released", "lost"):
        return "when a run needs it" if supervised else f"with `tpuctl up -n {record.name}`"
    sought = state in ("starting", "recovering") and record.status(slice_id).failures
    return "when there is capacity" if sought else ""
