"""Follows a run from the laptop: its state, its output, and the slice under it."""

from collections.abc import Callable, Collection

from tpuctl import errors
from tpuctl.cluster.directory import Site
from tpuctl.cluster.session import Session
from tpuctl.events import Event, OnEvent
from tpuctl.protocol import paths
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.runs import RunRequest, RunState
from tpuctl.protocol.store import load
from tpuctl.resources.machines import Resource
from tpuctl.runs.info import RunInfo, describe
from tpuctl.runs.logs import LogReader, Output, last_lines
from tpuctl.units import count

_POLL_SECONDS = 0.4
_SLICE_SECONDS = 5.0
_FAILURE_LINES = 60


class Watch:
    def __init__(
        self, session: Session, site: Site, request: RunRequest, on_event: OnEvent
    ) -> None:
        self._session, self._request, self._on_event = session, request, on_event
        self._store, self._name = session.store(site.location), site.name
        self._record: ClusterRecord | None = None
        self._record_due = 0.0
        self._relay: tuple[LogReader, Callable[[Output], None]] | None = None
        self._add_failure = False
        self._attempts_read = 0
        self._state = RunState(request.number)

    def relay(
        self, on_output: Callable[[Output], None], workers: Collection[int] | str | None
    ) -> None:
        """Have each look pass on the output that is new."""
        chosen = None if workers == "all" else self._checked(workers or [0])
        self._relay = (LogReader(self._store, self._request.number, chosen), on_output)
        self._add_failure = workers is None

    def look(self) -> RunInfo:
        if self._session.clock.time() >= self._record_due:
            self._record = load(self._store, ClusterRecord, paths.CLUSTER)
        # The state before the logs: once it shows a verdict, the logs are whole.
        self._state = RunBook(self._store).state(self._request.number)
        if self._relay:
            self._pass_on(*self._relay)
        return describe(self._request, self._state, self._record)

    def until_finished(self, timeout: float | None) -> RunInfo:
        clock, said = self._session.clock, None
        deadline = clock.time() + (float("inf") if timeout is None else timeout)
        while True:
            try:
                if (info := self.look()).finished:
                    self._on_event(Event("run", f"{info.id} {info.state}", "over"))
                    return info
                if clock.time() >= self._record_due:
                    self._record_due = clock.time() + _SLICE_SECONDS
                    self._check_slice()
                news = self._news(info)
            except errors.Unavailable as error:
                news = f"out of touch, and trying again; the run goes on. {error.cause}"
            if news != said:
                self._on_event(Event("run", said := news))
            if clock.time() >= deadline:
                raise TimeoutError(f"Run {self._request.id} has not finished.")
            clock.sleep(_POLL_SECONDS)

    def _pass_on(self, reader: LogReader, on_output: Callable[[Output], None]) -> None:
        for attempt in self._state.attempts[self._attempts_read :]:
            for output in reader.news(attempt.number):
                on_output(output)
            if verdict := attempt.verdict:
                if self._add_failure and verdict.outcome == "failed" and verdict.worker:
                    where = (self._request.number, attempt.number, verdict.worker)
                    on_output(last_lines(self._store, *where, _FAILURE_LINES))
                self._attempts_read += 1

    def _news(self, info: RunInfo) -> str:
        attempt = self._state.live_attempt
        if attempt is None:
            return f"{info.id} is queued"
        again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
        verb = {"preparing": "setting up"}.get(info.state, info.state)
        return f"{info.id} is {verb} on {count(attempt.opening.hosts, 'host')}{again}"

    def _check_slice(self) -> None:
        record = self._record
        if record is None or record.tombstone or not (intent := record.intent("tpu")):
            return
        seen = Resource(self._session.cloud, record, intent).observe()
        if intent.reported and not intent.retired and (seen is None or seen.phase == "lost"):
            raise errors.NoCluster(
                f"Run {self._request.id} has lost its TPU.",
                cause=f"{intent.name} is {seen.state if seen else 'gone'}.",
                remedy=f"`tpuctl up -n {self._name}` replaces it, and the run then resumes.",
            )

    def _checked(self, workers: Collection[int] | str) -> list[int]:
        if isinstance(workers, str):
            raise TypeError('workers is a list of numbers, or "all"')
        attempts = RunBook(self._store).state(self._request.number).attempts if any(workers) else ()
        if attempts and max(workers) >= (hosts := attempts[-1].opening.hosts):
            raise errors.BadInput(
                f"There is no worker {max(workers)}.",
                cause=f"Run {self._request.id} has {count(hosts, 'host')}, numbered from 0.",
                remedy="Give a lower number, or --worker all.",
            )
        return sorted(set(workers))
