"""Worker 0's extra part: open each attempt, and give the orders that keep the hosts together."""

from dataclasses import dataclass

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.run.runner import Runner
from tpuctl.agent.run.stall import StallWatch
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.gang import next_command
from tpuctl.protocol.retry import deliver
from tpuctl.protocol.run_store import RunStore
from tpuctl.protocol.runs import Assignment, Attempt, Start, Stop, Verdict
from tpuctl.protocol.store import Store, publish_once


@dataclass
class _Case:
    run: int
    attempt: Attempt
    stall_timeout: float | None
    watch: StallWatch | None


class Leader:
    def __init__(self, me: Identity, store: Store, runner: Runner, clock: Clock) -> None:
        self._me, self._store, self._runner, self._clock = me, store, runner, clock
        self._book = RunStore(store)
        self._case: _Case | None = None

    def open(self, run: int, attempt: int) -> None:
        """Open the attempt if its run has been requested."""
        if self._store.read(paths.request(run)):
            config = self._me.config
            opening = Assignment(config.resource, config.hosts, self._clock.time())
            publish_once(self._store, paths.order(run, attempt, "opening"), opening)

    def direct(self, run: int, number: int) -> None:
        case, now = self._recall(run, number), self._clock.time()
        attempt = case.attempt
        if attempt.verdict or attempt.opening.resource != self._me.config.resource:
            return
        stalled = case.watch is not None and not attempt.stop and case.watch.stalled(now)
        order = next_command(
            attempt,
            self._book.reports(run, number),
            cancelled=self._store.read(paths.cancel(run)) is not None,
            stalled_for=case.stall_timeout if stalled else None,
            now=now,
        )
        if order is None:
            return
        # Forgotten first, so that the bucket says what became of the write.
        self._case = None
        if isinstance(order, Verdict):
            deliver(self._store, run, number, order)
        elif isinstance(order, Stop):
            publish_once(self._store, paths.order(run, number, "stop"), order)
        else:
            start = Start(f"{self._me.address}:{self._runner.free_port()}", now)
            publish_once(self._store, paths.order(run, number, "start"), start)

    def _recall(self, run: int, number: int) -> _Case:
        if self._case is None or (self._case.run, self._case.attempt.number) != (run, number):
            attempt, request = self._book.state(run).attempts[number - 1], self._book.request(run)
            timeout, hosts = request.stall_timeout if request else None, attempt.opening.hosts
            watch = StallWatch(self._store, run, number, hosts, timeout) if timeout else None
            self._case = _Case(run, attempt, timeout, watch if attempt.start else None)
        return self._case
