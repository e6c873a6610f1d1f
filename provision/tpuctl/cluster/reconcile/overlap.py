"""When a replacement is created while the slice that it replaces is still being deleted.

| Situation | Rule |
|---|---|
| Google says that the slice has stopped, and a run needs another | At once |
| The slice may still bill, as after a notice or with a dead host | In turn |
| It holds a reservation, or a disk that it can write to | In turn |
| Google refuses, as it does if the quota has no room for both | In turn, and it is no failure |
"""

from collections import Counter
from collections.abc import Sequence

from tpuctl import errors
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import MachineSpec, SliceId
from tpuctl.protocol.runs.records import RunState, Verdict
from tpuctl.protocol.runs.retry import decide_retry
from tpuctl.resources.machines import Observed

WAITS = "it has to wait until the lost TPU is deleted"
STOPPED = ("lost", "deleting", "prepared")
"""The phases of a slice that runs no job. The last is what remains of an instance group."""

_DELETE_SECONDS = 900.0
"""After this long, a slice that cannot be deleted holds up no replacement but its own."""


def zones_of_use(
    record: ClusterRecord, tpu: ResourceRecord, unfinished: Sequence[RunState]
) -> tuple[str, ...]:
    """Where a replacement is sure to get a run, though the lost attempt may have no verdict yet."""
    if (spec := record.spec(tpu.slice_id)) is None:
        return ()
    # In a pool, the autoscaler must first have seen the loss: it may release the slice instead.
    if any(state.waiting for state in unfinished) and (tpu.retired or not record.tpu_specs[1:]):
        return spec.zones
    live = [(state, attempt.assignment) for state in unfinished if (attempt := state.live_attempt)]
    busy = {each.resource for _, assignment in live for each in assignment.slices}
    # A free slice of the pool would get the run first.
    if all(other.retired or other.name in busy for other in record.tpus):
        for state, assignment in live:
            if assignment.includes(tpu.name) and _will_resume(state):
                return (tpu.zone,) if assignment.slices[1:] else spec.zones
    return ()


def is_allowed(
    record: ClusterRecord, spec: MachineSpec, old: ResourceRecord, left: Observed | None, now: float
) -> bool:
    """`left` is what Google has just shown of `old`, the slice's latest resource."""
    stopped = old.ended_at and (left is None or left.phase in STOPPED)
    # A create that got no response could bring it back under the same name.
    if not (old.retired and old.reported and stopped and now >= old.straggler_until):
        return False
    if spec.capacity == "reserved" or spec.reservation or not all(d.read_only for d in spec.disks):
        return False
    # Once quota is known to be short, what one slice frees must not go to another.
    short = any(status.in_turn for status in record.statuses.values())
    alone = sum(tpu.slice_id == old.slice_id for tpu in record.tpus) == 1
    return alone and not short and record.status(old.slice_id).established


def shares_quota(record: ClusterRecord, slice_id: SliceId, now: float) -> bool:
    """Whether a slice that has stopped may be holding the quota that this one needs."""
    counts = Counter(tpu.slice_id for tpu in record.tpus)
    return slice_id != "vm" and any(
        tpu.slice_id == slice_id
        or (counts[tpu.slice_id] > 1 and now < tpu.ended_at + _DELETE_SECONDS)
        for tpu in record.tpus
        if tpu.retired and tpu.ended_at
    )


def is_to_blame(new: ResourceRecord, error: errors.TpuctlError) -> bool:
    """Whether the create may have failed only for being early. If not, it fails again in turn."""
    of_zone = isinstance(error, errors.Placement | errors.Unavailable)
    early = new.early and new.ready_at is None
    return early and (isinstance(error, errors.QuotaExceeded) or not of_zone)


def _will_resume(state: RunState) -> bool:
    """Even if the attempt turns out to have stored no new checkpoint."""
    stop = state.attempts[-1].stop
    before = [attempt.verdict.progress for attempt in state.attempts if attempt.verdict]
    lost = Verdict("lost", 0.0, progress=before[-1] if before else "")
    return (not stop or stop.reason == "interruption") and not decide_retry(state, lost, 0).final
