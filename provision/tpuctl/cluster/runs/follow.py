"""Follows a run from the laptop, across recoveries. Without a controller, it stands in for one."""

import contextlib
from collections.abc import Callable, Collection

from tpuctl import errors
from tpuctl.cluster.controller.supervisor import STEADY_SECONDS, Supervisor
from tpuctl.cluster.discovery import ClusterRef, require_current
from tpuctl.cluster.runs.stranded import is_stranded, stranded
from tpuctl.events import Event, OnEvent
from tpuctl.protocol import polling
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record, write_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, read_hosts
from tpuctl.protocol.runs.records import Attempt, Marker, RunRequest, RunState
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources.validation import validate
from tpuctl.runs.info import RunInfo, checkpoint_warning, describe
from tpuctl.runs.logs import LogReader, Output, last_lines
from tpuctl.runs.other_workers import OtherWorkers
from tpuctl.session import Session
from tpuctl.units import count

_FAILURE_LINES = 60
_CONTROLLER_SECONDS = 2 * HEARTBEAT_SECONDS
"""Short, since standing in for a controller that is only slow does no harm."""


class Watch:
    def __init__(
        self, session: Session, ref: ClusterRef, request: RunRequest, on_event: OnEvent
    ) -> None:
        self._session, self._ref, self._request, self._on_event = session, ref, request, on_event
        self._store = session.store(ref.location)
        self._supervisor = Supervisor(session, ref.location, request.cluster_id, self._warn_once)
        self._record: ClusterRecord | None = None
        self._record_due = self._logs_due = 0.0
        self._relay: tuple[LogReader, Callable[[Output], None]] | None = None
        self._others: OtherWorkers | None = None
        self._marks: set[str] = set()
        # Hosts take a new attempt for watched, so a short run needs no mark.
        self._mark_due = request.submitted_at + polling.WATCH_RENEWAL_SECONDS
        self._behind, self._ahead_due = 0, request.submitted_at + 2
        self._failure_lines = 0
        self._attempts_read = 0
        self._state = RunState(request.number)
        self._warned: set[str] = set()

    def relay(
        self,
        on_output: Callable[[Output], None],
        workers: Collection[int] | str | None,
        tail: int | None = None,
    ) -> None:
        """Have each look pass on the output that is new."""
        chosen = None if workers == "all" else self._checked(workers or [0])
        reader = LogReader(self._store, self._request.number, chosen)
        self._others = None if workers else OtherWorkers(self._store, self._request.number, tail)
        for output in () if tail is None else reader.tail(tail):
            self._show(output, on_output)
        self._relay = (reader, on_output)
        self._marks = {paths.watched(self._request.number, first=not w) for w in chosen or (0, 1)}
        self._failure_lines = 0 if workers else _FAILURE_LINES if tail is None else tail

    def look(self) -> RunInfo:
        info, record = self._look(once=True), self._record
        if record and info.attempts and not info.finished and is_stranded(self._session, record):
            return stranded(info, record)
        return info

    def _look(self, *, once: bool = False) -> RunInfo:
        if self._session.clock.time() >= self._record_due:
            self._record = read_record(self._store, ClusterRecord, paths.CLUSTER)
            if self._record:
                validate(self._record, self._ref.location)
        # The state before the logs: once it shows a verdict, the logs are whole.
        self._state = RunStore(self._store).state(self._request.number)
        for attempt in self._state.attempts[self._attempts_read :]:
            self._pass_on(attempt, once=once)
        return describe(self._request, self._state, self._record, self._session.clock.time())

    def until_finished(self, timeout: float | None) -> RunInfo:
        clock, said = self._session.clock, None
        began = clock.time()
        deadline = began + (float("inf") if timeout is None else timeout)
        try:
            while True:
                try:
                    if (info := self._look()).finished:
                        self._on_event(Event("run", f"{info.id} {info.state}", "over"))
                        return info
                    if self._record and clock.time() >= self._record_due:
                        self._record_due = clock.time() + self._mind_cluster(self._record)
                    self._renew_marks()
                    news = self._news(info)
                except errors.Unavailable as error:
                    news = f"out of touch, and trying again; the run goes on. {error.cause}"
                if news != said:
                    self._on_event(Event("run", said := news))
                if clock.time() >= deadline:
                    raise TimeoutError(f"Run {self._request.id} has not finished.")
                clock.sleep(polling.reader(clock.time() - began))
        finally:
            self._supervisor.close()

    def _renew_marks(self) -> None:
        now, record = self._session.clock.time(), self._record
        if now >= self._mark_due and self._state.live_attempt and record and not record.tombstone:
            self._mark_due = now + polling.WATCH_RENEWAL_SECONDS
            for path in sorted(self._marks):
                # Someone who may only read gets the output in batches.
                with contextlib.suppress(errors.TpuctlError):
                    write_record(self._store, path, Marker(now))

    def _show(self, output: Output, on_output: Callable[[Output], None]) -> None:
        on_output(output)
        if self._others:
            self._others.compare_with(output)

    def _show_others(
        self, attempt: Attempt, on_output: Callable[[Output], None], *, last: bool
    ) -> None:
        others, hosts, verdict = self._others, attempt.assignment.hosts, attempt.verdict
        # The end of a worker that failed is shown anyway.
        failed = verdict.worker if verdict and verdict.outcome == "failed" else None
        # Until the start, the hosts are at different points of the same setup.
        if others and hosts > 1 and attempt.start:
            now = self._session.clock.time()
            for output in others.news(attempt.number, hosts, now, last=last):
                if output.worker != failed:
                    on_output(output)
            if others.showing:
                self._marks.add(paths.watched(self._request.number, first=False))

    def _pass_on(self, attempt: Attempt, *, once: bool) -> None:
        verdict = attempt.verdict
        if self._relay and (verdict or self._session.clock.time() >= self._logs_due):
            reader, on_output = self._relay
            for output in reader.news(attempt.number, attempt.assignment.hosts):
                self._show(output, on_output)
            self._show_others(attempt, on_output, last=once or verdict is not None)
            pause = 0.0 if verdict else polling.log_listing(reader.listings)
            self._logs_due = self._session.clock.time() + pause if pause else 0.0
            if self._failure_lines and verdict and verdict.outcome == "failed" and verdict.worker:
                where = (self._request.number, attempt.number, verdict.worker)
                on_output(last_lines(self._store, *where, self._failure_lines))
        if verdict:
            self._attempts_read += 1
        if self._relay and verdict and not verdict.final:
            fate = "failed" if verdict.outcome == "failed" else "was interrupted"
            worker = self._request.worker_of(verdict.worker)
            where_ = "" if worker is None else f" on worker {worker}"
            self._on_event(
                Event(
                    "run", f"Attempt {attempt.number} {fate}{where_}: {verdict.reason}.", "warning"
                )
            )

    def _news(self, info: RunInfo) -> str:
        attempt, record = self._state.live_attempt, self._record
        resource = record.resource("tpu") if record else None
        if record and not record.tombstone and (not resource or resource.phase != "ready"):
            refused = record.status("tpu").failures
            why = f" ({refused[-1].zone}: {refused[-1].cause})" if refused else ""
            spec = record.spec("tpu")
            which = "its" if spec and not record.status("tpu").established else "a new"
            return f"{info.id} is waiting for {which} slice{why}"
        if attempt is None and info.attempts:
            return f"{info.id} is waiting to start again"
        if attempt is None:
            return f"{info.id} is queued{self._ahead()}"
        again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
        verb = {"preparing": "setting up"}.get(info.state, info.state)
        return f"{info.id} is {verb} on {count(attempt.assignment.hosts, 'host')}{again}"

    def _ahead(self) -> str:
        """Which run has the slice. Asked seldom, and not of a run that is just being taken up."""
        now = self._session.clock.time()
        if self._record and now >= self._ahead_due:
            self._ahead_due = now + STEADY_SECONDS
            book = RunStore(self._store)
            self._behind = book.ahead_of(self._request.number, self._record.first_run) or 0
        return f" behind run {self._behind}" if self._behind else ""

    def _mind_cluster(self, record: ClusterRecord) -> float:
        """Return the seconds until it is due again."""
        now = self._session.clock.time()
        if not (record.tombstone or record.spec("tpu") or record.resource("tpu")):
            size = "" if record.status("tpu").former else " --size SIZE"
            raise errors.NoCluster(
                f"Run {self._request.id} has no TPU to run on.",
                cause=record.lost or "It was deleted.",
                remedy=f"It starts after `tpuctl up -n {record.name}{size}`.",
            )
        self._warn_once(
            Event("run", checkpoint_warning(self._store, self._state, record, now), "warning")
        )
        controller = record.resource("vm")
        for host in read_hosts(self._store, controller.name) if controller else ():
            if host.state == "ready" and (record.tombstone or now < host.at + _CONTROLLER_SECONDS):
                self._supervisor.close()
                return STEADY_SECONDS if self._state.phase == "running" else 1.0
        if not record.resource("tpu"):
            require_current(record)
        if not self._ref.foreign_to(self._session):
            pause = self._supervisor.step()
            if self._supervisor.distrust and not record.resource("tpu"):
                raise self._supervisor.distrust
            return pause
        # Following another person's run must not spend their money.
        if is_stranded(self._session, record):
            raise errors.NoCluster(
                f"Run {self._request.id} has no TPU to run on.",
                cause="Its slice is lost, and no controller is there to replace it.",
                remedy=f"It resumes when {record.owner} runs `tpuctl up -n {record.name}`.",
            )
        return STEADY_SECONDS

    def _warn_once(self, event: Event) -> None:
        if event.message and event.message not in self._warned:
            self._warned.add(event.message)
            self._on_event(event)

    def _checked(self, workers: Collection[int] | str) -> list[int]:
        if isinstance(workers, str):
            raise TypeError('workers is a list of numbers, or "all"')
        if list(workers) == [self._request.worker]:
            return [0]
        attempts = (
            RunStore(self._store).state(self._request.number).attempts if any(workers) else ()
        )
        if attempts and max(workers) >= (hosts := attempts[-1].assignment.hosts):
            raise errors.BadInput(
                f"There is no worker {max(workers)}.",
                cause=f"Run {self._request.id} has {count(hosts, 'host')}, numbered from 0.",
                remedy="Give a lower number, or --worker all.",
            )
        return sorted(set(workers))
