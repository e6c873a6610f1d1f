"""How worker 0 of a free slice takes the oldest waiting run, alone or with other slices.

Nobody hands out runs. A slice first writes a `Claim`, which tells its other hosts what to watch,
and then tries to write the attempt's `Assignment`. That is written once, so one slice wins.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import PreconditionFailed, Store, write_record, write_record_once
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs import lost_attempts
from tpuctl.protocol.runs.records import (
    AssignedSlice,
    Assignment,
    Claim,
    Offer,
    RunRequest,
    RunState,
    Verdict,
)
from tpuctl.protocol.runs.store import RunStore, next_claim
from tpuctl.protocol.secrets import bucket_secrets

_LIST_SECONDS = 2.0
"""Between listings, which cost twelve times as much as reads."""
_PREDECESSOR_SECONDS = 0.5
_MAX_NOTICES = 20
"""A cancelled sweep can be thousands of runs, and needs only one message."""
_OTHER_SLICE_SECONDS = 3600.0
"""How long a slice stays free, and bills, before it takes a run that waits for another slice."""


class Scheduler:
    def __init__(
        self,
        me: Identity,
        store: Store,
        clock: Clock,
        first_run: int,
        notify: Callable[[int], None],
    ) -> None:
        """`notify` is given each run that ends without ever reaching a slice."""
        self._me, self._store, self._clock, self._notify = me, store, clock, notify
        self._runs = RunStore(store)
        self._unfinished: tuple[int, ...] = ()
        self._next_run = first_run
        """The first run number that had not been taken at the last listing."""
        self._list_due: float | None = 0.0
        """None while only a new request can bring work, which a single read finds."""
        self._passing_over_since = math.inf
        """Since when this slice has been free while runs waited for other slices."""
        self._hosts_ready = me.config.hosts == 1
        self._predecessor_due: float | None = 0.0
        """When to look at the slice that this one replaces. None once that has no attempt."""
        self._offered: tuple[Claim | None, float] = (None, 0.0)
        """The claim for which this slice has made its offer, and when to count the offers again."""

    def step(self, number: int, claim: Claim | None, record: ClusterRecord) -> None:
        """`claim` is this slice's claim of that number, if it is known to have made one."""
        is_new, request = claim is None, None
        if claim is None and self._all_hosts_started() and self._predecessor_ended(record):
            claim, request = self._choose(record)
        if claim is None or (self._offered[0] == claim and self._clock.time() < self._offered[1]):
            return
        if (request := request or self._runs.request(claim.run)) is None:
            return
        if is_new:
            if request.slices > 1:
                claim = replace(claim, round=self._runs.current_round(claim.run, claim.attempt))
            self._list_due, config = 0.0, self._me.config
            try:
                path = paths.claim(config.cluster_id, config.resource, number)
                write_record(self._store, path, claim, expect=0)
            except PreconditionFailed:
                # An earlier write, whose reply was lost, is the one that the other hosts follow.
                return
        self._open(claim, request, record)

    def note_attempt(self) -> None:
        """This slice is in an attempt. Having only offered itself for one, it is still free."""
        self._passing_over_since = math.inf

    def _all_hosts_started(self) -> bool:
        """A slice with a host that never boots must not hold a run that another could take."""
        config = self._me.config
        if not self._hosts_ready:
            self._hosts_ready = len(read_hosts(self._store, config.resource)) == config.hosts
        return self._hosts_ready

    def _predecessor_ended(self, record: ClusterRecord) -> bool:
        """Until then the lost run seems to be running, and a later one would overtake it."""
        now, own = self._clock.time(), self._me.config.slice_id
        if self._predecessor_due is not None and now >= self._predecessor_due:
            # It ends the attempt itself, since whoever created this slice may be gone.
            ended = all(
                not lost_attempts.live_attempts(self._store, record, tpu)
                or lost_attempts.end_once_silent(self._store, record, tpu, now)
                for tpu in record.tpus
                if tpu.slice_id == own and tpu.retired and tpu.ended_at
            )
            self._predecessor_due = None if ended else now + _PREDECESSOR_SECONDS
        return self._predecessor_due is None

    def _choose(self, record: ClusterRecord) -> tuple[Claim | None, RunRequest | None]:
        """With the run's request, if that had to be read."""
        if self._list_due is not None and self._clock.time() >= self._list_due:
            return self._oldest_waiting(record), None
        request = self._runs.request(self._next_run)
        return Claim(self._next_run, 1, self._unfinished) if request else None, request

    def _oldest_waiting(self, record: ClusterRecord) -> Claim | None:
        states = self._runs.tail(min((*self._unfinished, self._next_run)))
        unfinished = [state for state in states if not state.finished]
        self._skip([s.number for s in states if s.finished and not s.verdict])
        self._unfinished = tuple(state.number for state in unfinished)
        self._next_run = states[-1].number + 1 if states else self._next_run
        if claim := self._next_for_this_slice(unfinished, record):
            return claim
        # A run on another slice may lose it, and need this one.
        self._list_due = self._clock.time() + _LIST_SECONDS if unfinished else None
        return None

    def _next_for_this_slice(
        self, unfinished: Sequence[RunState], record: ClusterRecord
    ) -> Claim | None:
        """A run that needs this slice goes before those that any slice can take."""
        awaited = {s.number: own for s in unfinished if (own := s.awaited_slice(record))}
        first = {run for run, own in awaited.items() if own == self._me.config.slice_id}
        now, elsewhere = self._clock.time(), awaited.keys() - first
        self._passing_over_since = min(self._passing_over_since, now) if elsewhere else math.inf
        if not first and now >= self._passing_over_since + _OTHER_SLICE_SECONDS:
            first = elsewhere
        return next_claim(unfinished, {s.number for s in unfinished} - first if first else awaited)

    def _skip(self, cancelled: list[int]) -> None:
        """Close the runs that were cancelled while they waited, and so get no verdict."""
        new = [run for run in cancelled if run >= self._next_run or run in self._unfinished]
        for run in new[-_MAX_NOTICES:]:
            self._notify(run)
        if new and self._store.entries(paths.secrets(self._me.config.cluster_id)):
            for request in filter(None, map(self._runs.request, new)):
                bucket_secrets.discard(self._store, request.secrets)

    def _open(self, claim: Claim, request: RunRequest, record: ClusterRecord) -> None:
        config = self._me.config
        hosts = config.hosts if request.worker is None else 1
        own = AssignedSlice(config.slice_id, config.resource, hosts, request.worker or 0)
        slices = (own,) if request.slices == 1 else self._gather(claim, request.slices, record)
        if slices:
            assignment = Assignment(slices, self._clock.time(), claim.earlier)
            path = paths.command(claim.run, claim.attempt, "opening")
            write_record_once(self._store, path, assignment)

    def _gather(self, claim: Claim, count: int, record: ClusterRecord) -> tuple[AssignedSlice, ...]:
        """The slices of a Multislice attempt, once enough in this zone have offered themselves.

        A slice that has made an offer takes no other run until the round has a result, so no slice
        can be booked twice.
        """
        config, now = self._me.config, self._clock.time()
        if self._offered[0] != claim:
            path = paths.offer(claim.run, claim.attempt, claim.round, config.resource)
            write_record_once(self._store, path, Offer(self._me.addresses))
        self._offered = (claim, now + _LIST_SECONDS)
        if self._store.read(paths.cancel(claim.run)):
            self._runs.end_waiting(claim, Verdict("cancelled", now, reason="it was cancelled"))
            return ()
        result = self._runs.round_result(claim)
        if result is None and (chosen := self._choose_slices(claim, count, record)) is not None:
            path = paths.round_result(claim.run, claim.attempt, claim.round)
            write_record_once(self._store, path, Assignment(chosen, now, claim.earlier))
            result = self._runs.round_result(claim)
        return result.slices if result else ()

    def _choose_slices(
        self, claim: Claim, count: int, record: ClusterRecord
    ) -> tuple[AssignedSlice, ...] | None:
        """None while there are too few. Empty calls the round off."""
        # A run that has lost its slice goes first, and would wait forever for these.
        states = self._runs.unfinished(min((*claim.earlier, claim.run)))
        first = self._next_for_this_slice(states, record)
        # The run may have started since, on other slices, and then a later one is next.
        waits = any(state.number == claim.run and state.waiting for state in states)
        if waits and first and first.run != claim.run:
            return ()
        config, offered = self._me.config, self._runs.offers(claim)
        free = [
            AssignedSlice(tpu.slice_id, tpu.name, config.hosts)
            for tpu in sorted(record.tpus, key=lambda tpu: slice_index(tpu.slice_id))
            if tpu.name in offered and tpu.zone == config.zone and record.wants(tpu.name)
        ]
        return tuple(free[:count]) if len(free) >= count else None
