"""Worker 0's part in a run: open each attempt, and tell all hosts when to start and stop."""

from dataclasses import dataclass

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.run.runner import Runner
from tpuctl.agent.run.stall import StallWatch
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, write_record_once
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.runs.leader_rules import next_command
from tpuctl.protocol.runs.records import AssignedSlice, Assignment, Attempt, Start, Stop, Verdict
from tpuctl.protocol.runs.retry import record_verdict
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.secrets import bucket_secrets


@dataclass
class _Current:
    run: int
    attempt: Attempt
    stalls: StallWatch
    secrets: dict[str, str]


class Leader:
    def __init__(self, me: Identity, store: Store, runner: Runner, clock: Clock) -> None:
        self._me, self._store, self._runner, self._clock = me, store, runner, clock
        self._runs = RunStore(store)
        self._current: _Current | None = None

    def open(self, run: int, attempt: int) -> None:
        """Open the attempt if its run has been requested."""
        if request := self._runs.request(run):
            config = self._me.config
            hosts = config.hosts if request.worker is None else 1
            own = AssignedSlice(config.slice_id, config.resource, hosts, request.worker or 0)
            assignment = Assignment((own,), self._clock.time())
            write_record_once(self._store, paths.command(run, attempt, "opening"), assignment)

    def step(self, run: int, number: int, idle: float | None) -> None:
        """`idle` is the cluster's idle limit, on which the default for a stall depends."""
        current, now = self._load(run, number), self._clock.time()
        attempt = current.attempt
        if attempt.verdict or not attempt.assignment.includes(self._me.config.resource):
            return
        reports = self._runs.reports(run, number)
        command = next_command(
            attempt,
            reports,
            cancelled=self._store.read(paths.cancel(run)) is not None,
            now=now,
        )
        if not (command or attempt.stop) and (why := current.stalls.stall(reports, idle, now)):
            command = Stop("stall", now, why)
        if command is None:
            return
        # Cleared first, so that the next step reads from the bucket whether the write succeeded.
        self._current = None
        if isinstance(command, Verdict):
            record_verdict(self._store, run, number, command, reports.done)
            if bucket_secrets.in_bucket(current.secrets) and self._runs.state(run).finished:
                bucket_secrets.discard(self._store, current.secrets)
        elif isinstance(command, Stop):
            write_record_once(self._store, paths.command(run, number, "stop"), command)
        else:
            address = self._me.addresses[attempt.assignment.slices[0].first]
            start = Start(f"{address}:{self._runner.free_port()}", now)
            write_record_once(self._store, paths.command(run, number, "start"), start)

    def _load(self, run: int, number: int) -> _Current:
        if self._current is None or (self._current.run, self._current.attempt.number) != (
            run,
            number,
        ):
            attempt, request = self._runs.state(run).attempts[number - 1], self._runs.request(run)
            timeout = request.stall_timeout if request else None
            stalls = StallWatch(self._store, run, attempt, timeout, self._clock.time())
            self._current = _Current(run, attempt, stalls, request.secrets if request else {})
        return self._current
