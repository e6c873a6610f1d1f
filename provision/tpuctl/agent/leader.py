"""Worker 0's extra part: open each attempt, and give the orders that keep the hosts together."""

from dataclasses import replace

from tpuctl.agent.metadata import Identity
from tpuctl.agent.work import Workshop
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.gang import next_order
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.runs import Attempt, Opening, Start, Stop, Verdict
from tpuctl.protocol.store import Store, publish_once


class Leader:
    def __init__(self, me: Identity, store: Store, workshop: Workshop, clock: Clock) -> None:
        self._me, self._store, self._workshop, self._clock = me, store, workshop, clock
        self._book = RunBook(store)
        self._known: tuple[int, Attempt] | None = None

    def open(self, run: int, attempt: int) -> None:
        """Open the attempt if its run has been requested."""
        if self._store.read(paths.request(run)):
            config = self._me.config
            opening = Opening(config.resource, config.hosts, self._clock.time())
            publish_once(self._store, paths.order(run, attempt, "opening"), opening)

    def direct(self, run: int, number: int) -> None:
        attempt = self._recall(run, number)
        if attempt.verdict or attempt.opening.resource != self._me.config.resource:
            return
        now = self._clock.time()
        reports = self._book.reports(run, number)
        cancelled = self._store.read(paths.cancel(run)) is not None
        order = next_order(attempt, reports, cancelled=cancelled, now=now)
        if order is None:
            return
        # Forgotten first, so that after a write of unknown fate the bucket is asked again.
        self._known = None
        if isinstance(order, Verdict):
            publish_once(self._store, paths.order(run, number, "verdict"), order)
            attempt = replace(attempt, verdict=order)
        elif isinstance(order, Stop):
            publish_once(self._store, paths.order(run, number, "stop"), order)
            attempt = replace(attempt, stop=order)
        else:
            start = Start(f"{self._me.address}:{self._workshop.free_port()}", now)
            publish_once(self._store, paths.order(run, number, "start"), start)
            attempt = replace(attempt, start=start)
        self._known = (run, attempt)

    def _recall(self, run: int, number: int) -> Attempt:
        if self._known is None or (self._known[0], self._known[1].number) != (run, number):
            self._known = (run, self._book.state(run).attempts[number - 1])
        return self._known[1]
