"""Reads what the rules in `scaling` need, as seldom as it can, and applies them."""

import contextlib
import math
from collections.abc import Mapping, Sequence

from tpuctl.protocol import scaling
from tpuctl.protocol.activity import GuestActivity, last_active
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import SliceId
from tpuctl.protocol.runs import lost_attempts
from tpuctl.protocol.runs.records import RunRequest, RunState, Verdict
from tpuctl.protocol.runs.store import RunStore, next_claim


class Autoscaler:
    def __init__(self, store: Store, only: str = "") -> None:
        """With `only`, it lets go of no slice that is up but the one of that name."""
        self._store, self._runs, self._only = store, RunStore(store), only
        self._requests: dict[int, RunRequest | None] = {}
        self._used_at: dict[str, float] = {}

    def step(
        self,
        record: ClusterRecord,
        states: Sequence[RunState],
        guest_activity: GuestActivity,
        now: float,
    ) -> ClusterRecord:
        """Return the record to store. `states` is the queue's tail."""
        lost_attempts.end_orphans(self._store, record, states, now)
        awaited = {state.number: own for state in states if (own := state.awaited_slice(record))}
        queue = self._queue(record, states, awaited)
        claim = next_claim([state for state in states if not state.finished], awaited)
        if claim and (reason := scaling.why_head_cannot_start(record, queue, now)):
            self._runs.end_waiting(claim, Verdict("failed", now, reason=reason))
            return record
        self._used_at = {
            tpu.name: now if self._only not in ("", tpu.name) else self._used_at.get(tpu.name, 0.0)
            for tpu in record.tpus
        }
        # A slice's activity is read only when it would otherwise be let go.
        unread = [tpu for tpu in record.tpus if tpu.phase == "ready"]
        while True:
            after = scaling.scaled(record, queue, self._used_at, now)
            if not (going := [tpu for tpu in unread if not after.wants(tpu.name)]):
                return after
            for tpu in going:
                self._used_at[tpu.name] = self._last_use(record, tpu, guest_activity, now)
                unread.remove(tpu)

    def _queue(
        self, record: ClusterRecord, states: Sequence[RunState], awaited: Mapping[int, SliceId]
    ) -> scaling.Queue:
        live = (state.live_attempt for state in states)
        running = {each.resource for one in live if one for each in one.assignment.slices}
        waiting = [s for s in states if s.waiting and s.number not in awaited]
        del waiting[len(record.tpu_specs) :]
        last = states[-1:] if (running or awaited) and not waiting and record.tpu_specs[1:] else []
        # A run's size never changes, so it is read once. --down can be added to the last run.
        known, numbers = self._requests, [state.number for state in waiting]
        requests = self._requests = {run: known.get(run) or self._request(run) for run in numbers}
        closing = [each for state in last if (each := self._request(state.number)) and each.down]
        return scaling.Queue(
            frozenset(running),
            tuple(each.slices if (each := requests[state.number]) else 1 for state in waiting),
            (waiting[0].number, len(waiting[0].attempts) + 1) if waiting else (0, 0),
            closing[0].submitted_at if closing else math.inf,
            frozenset(awaited.values()),
        )

    def _request(self, run: int) -> RunRequest | None:
        # One damaged request must not keep the other runs from their slices.
        with contextlib.suppress(BadRecord):
            return self._runs.request(run)
        return None

    def _last_use(
        self, record: ClusterRecord, tpu: ResourceRecord, guest_activity: GuestActivity, now: float
    ) -> float:
        ended_at = active_at = 0.0
        # A damaged record must not keep a slice billing, nor the others from being replaced.
        with contextlib.suppress(BadRecord):
            if last := self._runs.last_attempt_on(record.id, tpu.name):
                ended_at = verdict.at if (verdict := last[1].verdict) else now
        with contextlib.suppress(BadRecord):
            active_at = last_active(self._store, tpu, now, guest_activity)
        return min(now, max(ended_at, active_at))
