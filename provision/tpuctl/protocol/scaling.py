"""Which slices of a pool should exist, given its queue, as pure functions.

| Slice | Rule |
|---|---|
| Released | It comes back if the waiting runs need more slices than there are |
| Awaited by a run that wrote to its `~/work` | It comes back, and stays |
| Missing | It is released if no run needs it, once `up` has sought it for an idle period |
| Free | It is released after an idle period in which no run could use it, unless it is the last |
| Free, in another zone than a waiting Multislice run's | It is replaced |
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tpuctl.protocol.cluster import ClusterRecord, MultisliceWait, ResourceRecord
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.limits import MAX_FAILURES, SAVE_GRACE_SECONDS
from tpuctl.protocol.machine_spec import SliceId

QUIET_SECONDS = 15.0
"""In place of the idle period, where there is none to wait for. A sweep's next run comes sooner."""
ZONE_SECONDS = 300.0
"""How long one zone may refuse the slices of a Multislice run before the next is asked."""
_DEFAULT_WAIT_SECONDS = 3600.0


@dataclass(frozen=True)
class Queue:
    running: frozenset[str] = frozenset()
    """The names of the resources that have a live attempt."""
    waiting: tuple[int, ...] = ()
    """How many slices each waiting run takes, oldest first. It may leave out those far behind."""
    head: tuple[int, int] = (0, 0)
    """The run and attempt numbers of the first of those."""
    closed_at: float = math.inf
    """When the last run was queued, if it asks for the cluster to be deleted afterwards."""
    awaited: frozenset[SliceId] = frozenset()
    """The slices that runs wait for by number. Those runs are not in `waiting`."""


def scaled(
    record: ClusterRecord, queue: Queue, used_at: Mapping[str, float], now: float
) -> ClusterRecord:
    """`used_at` has, by name, when a slice last had an attempt or an active host."""
    if not (record.tpu_specs[1:] and record.status("tpu").established) or record.tombstone:
        return replace(record, multislice_wait=None)
    for slice_id in sorted(queue.awaited):
        if record.status(slice_id).released:
            record = record.afresh(slice_id).with_status(slice_id, lost_at=now)
    taken = queue.awaited | {tpu.slice_id for tpu in record.tpus if tpu.name in queue.running}
    spare = [spec.slice_id for spec in record.tpu_specs if spec.slice_id not in taken]
    free = [tpu for tpu in record.tpus if tpu.slice_id in spare and not tpu.retired]
    needed = _needed(queue.waiting, len(spare))
    wait = _multislice_wait(record, queue, free, now) if needed else None
    record, needed = replace(record, multislice_wait=wait), queue.waiting[0] if wait else needed
    elsewhere = [tpu for tpu in free if wait and tpu.zone != wait.zone]
    released = [each for each in spare if record.status(each).released]
    supply = [e for e in spare if e not in released and record.resource(e) not in elsewhere]

    def unused_for(tpu: ResourceRecord, seconds: float) -> bool:
        return now >= max(used_at.get(tpu.name, 0.0), tpu.reported_at or 0.0) + seconds

    if (short := needed - len(supply)) > 0:
        # A lost slice first, for its ~/work, and last any that is still being deleted.
        released.sort(key=lambda each: (not record.status(each).lost, bool(record.resource(each))))
        for slice_id in released[:short]:
            record = record.afresh(slice_id).with_status(slice_id, lost_at=now)
        # Only once the zone has given all that it was asked for, or these would go for nothing.
        if wait and not released and all(_is_up(record.resource(each)) for each in supply):
            for tpu in [tpu for tpu in elsewhere if unused_for(tpu, QUIET_SECONDS)][:short]:
                record = _retired(record, tpu, f"run {wait.run} needs slices in {wait.zone}", now)
        return record
    closed = not queue.waiting and now >= queue.closed_at + QUIET_SECONDS
    idle = record.limits.idle or math.inf
    missing = [e for e in reversed(supply) if _can_call_off(record, e, idle, now, closed=closed)]
    for slice_id in sorted(missing, key=lambda each: -record.status(each).failure_count)[:-short]:
        record = _released(record, slice_id, "no run needs it", now)
    for tpu in () if needed else sorted(free, key=lambda tpu: -spare.index(tpu.slice_id)):
        # The last one stays for as long as the cluster does, whose own idle limit then ends both.
        if not (tpu.reported and sum(map(_is_up, record.tpus)) > 1):
            continue
        if closed and unused_for(tpu, QUIET_SECONDS):
            record = _released(record, tpu.slice_id, "the last run has started", now)
        elif unused_for(tpu, idle) and now >= record.limits.renewed_at + idle:
            record = _released(record, tpu.slice_id, f"it was idle for {duration(idle)}", now)
    return record


def why_head_cannot_start(record: ClusterRecord, queue: Queue, now: float) -> str:
    """Why the first waiting run must fail, so that those behind it can go on, or ""."""
    specs, wait = record.tpu_specs, record.multislice_wait
    if not (specs and queue.waiting):
        return ""
    size, limit = queue.waiting[0], max(record.limits.idle or _DEFAULT_WAIT_SECONDS, specs[0].wait)
    if size > len(specs):
        return f"it needs {size} slices, and the cluster was reduced to {len(specs)}"
    if not (wait and (wait.run, wait.attempt) == queue.head and now >= wait.since + limit):
        return ""
    here = [tpu for tpu in record.tpus if tpu.zone == wait.zone and tpu.name not in queue.running]
    if sum(_is_up(tpu) or _is_being_created(tpu) for tpu in here) >= size:
        return ""
    refusals = [failure for failure in record.failures if failure.role == "tpu"]
    why = "".join(f" ({last.zone}: {last.cause.rstrip('.')})" for last in refusals[-1:])
    return f"it could not get {size} slices in one zone within {duration(limit)}{why}"


def _needed(waiting: Sequence[int], spare: int) -> int:
    """The slices of the runs that could start now. A run waits for those before it."""
    needed = 0
    for size in waiting:
        if needed + size > spare:
            break
        needed += size
    return needed


def _multislice_wait(
    record: ClusterRecord, queue: Queue, free: Sequence[ResourceRecord], now: float
) -> MultisliceWait | None:
    """It lasts while slices bill for a run that has too few in any one zone."""
    size, wait, zones = queue.waiting[0], record.multislice_wait, record.tpu_specs[0].zones
    coming, up = Counter(t.zone for t in free), Counter(t.zone for t in free if t.reported)
    if size == 1 or not 0 < max(up.values(), default=0) < size:
        return None
    if wait is None or (wait.run, wait.attempt) != queue.head or wait.zone not in zones:
        best = max(zones, key=lambda zone: (coming[zone] >= size, up[zone], coming[zone]))
        return MultisliceWait(*queue.head, now, best, now)
    refused = any(f.role == "tpu" and f.zone == wait.zone for f in record.failures)
    if refused and zones[1:] and now >= wait.zone_since + ZONE_SECONDS:
        return replace(wait, zone=zones[(zones.index(wait.zone) + 1) % len(zones)], zone_since=now)
    return wait


def _can_call_off(
    record: ClusterRecord, slice_id: SliceId, idle: float, now: float, *, closed: bool
) -> bool:
    """Whether the slice is not up, and would be given up if no run needed it."""
    tpu, status = record.resource(slice_id), record.status(slice_id)
    if _is_up(tpu):
        return False
    requested = status.requested_at and now < status.requested_at + idle
    sought = requested and status.failure_count < MAX_FAILURES
    return closed or not (sought or (tpu and _is_being_created(tpu)))


def _is_up(tpu: ResourceRecord | None) -> bool:
    return tpu is not None and tpu.phase == "ready"


def _is_being_created(tpu: ResourceRecord) -> bool:
    """As opposed to waiting in Google's queue, which can last for days."""
    return not tpu.retired and bool(tpu.ready_at or not tpu.expires_at)


def _released(record: ClusterRecord, slice_id: SliceId, reason: str, now: float) -> ClusterRecord:
    if tpu := record.resource(slice_id):
        record = _retired(record, tpu, reason, now)
    lost_at = record.status(slice_id).lost_at
    return record.afresh(slice_id).with_status(slice_id, released=True, lost_at=lost_at)


def _retired(record: ClusterRecord, tpu: ResourceRecord, reason: str, now: float) -> ClusterRecord:
    """With time to save its files."""
    spared = replace(tpu, retired=reason, spare_until=now + SAVE_GRACE_SECONDS)
    return record if tpu.retired else record.with_resource(spared)
