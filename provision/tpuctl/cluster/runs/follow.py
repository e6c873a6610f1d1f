"""Follows a run and relays its output. With no controller, it also supervises the cluster."""

import contextlib
from collections.abc import Callable, Collection
from functools import partial

from tpuctl import errors
from tpuctl.cluster.controller.supervisor import STEADY_SECONDS, Supervisor
from tpuctl.cluster.lookup import ClusterRef, require_current
from tpuctl.cluster.runs.readiness import as_stranded, is_stranded
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import ahead
from tpuctl.protocol import polling
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record, write_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, read_hosts
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs.records import Attempt, Marker, RunRequest, RunState
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources.validation import validate
from tpuctl.runs.info import RunInfo, checkpoint_warning, describe
from tpuctl.runs.logs import LogReader, Output, last_lines
from tpuctl.runs.other_workers import OtherWorkers
from tpuctl.session import Session
from tpuctl.units import count

_FAILURE_LINES = 60
_HEAD_START_SECONDS = 1.0
"""For worker 0's first lines, which a look at the other workers' logs would hold up."""
_CONTROLLER_SECONDS = 2 * HEARTBEAT_SECONDS
"""Short, since taking over from a controller that is only slow does no harm."""


class Follower:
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
        self._watch_markers: set[str] = set()
        # Hosts assume that a new attempt is being watched, so a short run needs no marker.
        self._marker_due = request.submitted_at + polling.WATCH_RENEWAL_SECONDS
        self._behind, self._ahead_due = 0, request.submitted_at + 2
        self._failure_lines = 0
        self._attempts_read = 0
        self._polled = False
        self._state = RunState(request.number)
        self._warned: set[str] = set()

    def relay(
        self,
        on_output: Callable[[Output], None],
        workers: Collection[int] | str | None,
        tail: int | None = None,
    ) -> None:
        """Make each poll pass new output to `on_output`."""
        chosen = None if workers == "all" else self._valid_workers(workers or [0])
        reader = LogReader(self._store, self._request.number, chosen)
        self._others = None if workers else OtherWorkers(self._store, self._request.number, tail)
        for output in () if tail is None else reader.tail(tail):
            self._show(output, on_output)
        self._relay = (reader, on_output)
        self._watch_markers = {
            paths.watched(self._request.number, first=not w) for w in chosen or (0, 1)
        }
        self._failure_lines = 0 if workers else _FAILURE_LINES if tail is None else tail

    def _require_in_bucket(self) -> None:
        """A later cluster of that name has the same bucket, and counts its runs from 1 again."""
        request = self._request
        if self._record and self._record.id == request.cluster_id:
            return
        stored = RunStore(self._store).request(request.number)
        if stored is None or stored.cluster_id != request.cluster_id:
            raise errors.NoCluster(
                f"Run {request.id} was deleted with the bucket of cluster {self._ref.name}.",
                cause="Its records are kept only on the computer that deleted the bucket.",
                remedy=f"Run `tpuctl show {request.id}` on that computer.",
            )

    def poll_once(self) -> RunInfo:
        info, record = self._poll(once=True), self._record
        if record and info.attempts and not info.finished and is_stranded(self._session, record):
            return as_stranded(info, record)
        return info

    def _poll(self, *, once: bool = False) -> RunInfo:
        if self._session.clock.time() >= self._record_due:
            self._record = read_record(self._store, ClusterRecord, paths.CLUSTER)
            if self._record:
                validate(self._record, self._ref.location)
            # Only at first: a run that was being followed ends with its cluster.
            if not self._polled:
                self._require_in_bucket()
            self._polled = True
        state = ahead(partial(RunStore(self._store).state, self._request.number))
        if live := self._state.live_attempt:
            self._relay_attempt(live, once=once)
        self._state = state()
        for attempt in self._state.attempts[self._attempts_read :]:
            # Only logs that are read after the verdict are sure to be complete.
            if attempt.verdict or not live or attempt.number != live.number:
                self._relay_attempt(attempt, once=once)
        return describe(self._request, self._state, self._record, self._session.clock.time())

    def until_finished(
        self, timeout: float | None, on_poll: Callable[[], None] = lambda: None
    ) -> RunInfo:
        clock, shown = self._session.clock, None
        began = clock.time()
        deadline = began + (float("inf") if timeout is None else timeout)
        try:
            while True:
                try:
                    if (info := self._poll()).finished:
                        self._on_event(Event("run", f"{info.id} {info.state}", "over"))
                        return info
                    if self._record and clock.time() >= self._record_due:
                        self._record_due = clock.time() + self._supervise(self._record)
                    self._renew_markers()
                    on_poll()
                    status = self._status_line(info)
                except errors.Unavailable as error:
                    status = f"cannot reach Google, retrying; the run continues. {error.cause}"
                if status != shown:
                    self._on_event(Event("run", shown := status))
                if clock.time() >= deadline:
                    raise TimeoutError(f"Run {self._request.id} has not finished.")
                clock.sleep(polling.reader(clock.time() - began))
        finally:
            self._supervisor.close()

    def _renew_markers(self) -> None:
        now, record = self._session.clock.time(), self._record
        if now >= self._marker_due and self._state.live_attempt and record and not record.tombstone:
            self._marker_due = now + polling.WATCH_RENEWAL_SECONDS
            for path in sorted(self._watch_markers):
                # A user with read-only access gets the output in slower batches.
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
        now = self._session.clock.time()
        if (
            others
            and hosts > 1
            and attempt.start
            and (last or now >= attempt.start.at + _HEAD_START_SECONDS)
        ):
            for output in others.read_new(attempt.number, hosts, now, last=last):
                if output.worker != failed:
                    on_output(output)
            if others.showing:
                self._watch_markers.add(paths.watched(self._request.number, first=False))

    def _relay_attempt(self, attempt: Attempt, *, once: bool) -> None:
        verdict = attempt.verdict
        if self._relay and (verdict or self._session.clock.time() >= self._logs_due):
            reader, on_output = self._relay
            for output in reader.read_new(attempt.number, attempt.assignment.hosts):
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
            outcome = "failed" if verdict.outcome == "failed" else "was interrupted"
            worker = self._request.worker_of(verdict.worker)
            on_worker = "" if worker is None else f" on worker {worker}"
            message = f"Attempt {attempt.number} {outcome}{on_worker}: {verdict.reason}."
            self._on_event(Event("run", message, "warning"))

    def _status_line(self, info: RunInfo) -> str:
        attempt, record = self._state.live_attempt, self._record
        if record and not record.tombstone and (missing := self._missing_slices(record)):
            return f"{info.id} is waiting for {missing}"
        if record and (own := self._state.awaited_slice(record)):
            return f"{info.id} is waiting for slice {slice_index(own)}, which has its ~/work"
        if attempt is None and info.attempts:
            return f"{info.id} is waiting to start again"
        if attempt is None:
            return f"{info.id} is queued{self._behind_which()}"
        again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
        verb = {"preparing": "setting up"}.get(info.state, info.state)
        where = count(attempt.assignment.hosts, "host")
        if record and record.tpu_specs[1:]:
            numbers = [str(slice_index(each.slice_id)) for each in attempt.assignment.slices]
            where += f" of slice{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
        return f"{info.id} is {verb} on {where}{again}"

    def _missing_slices(self, record: ClusterRecord) -> str:
        """What the run needs that does not exist yet, and why, or ""."""
        attempt, needed = self._state.live_attempt, self._request.slices
        ready = [tpu for tpu in record.tpus if tpu.phase == "ready"]
        # The record lags behind the hosts, so a run may be on a slice that is not marked as ready.
        if attempt and all(record.wants(each.resource) for each in attempt.assignment.slices):
            return ""
        if not attempt and len(ready) >= needed:
            return ""
        failures = [failure for failure in record.failures if failure.role == "tpu"]
        why = f" ({failures[-1].zone}: {failures[-1].cause})" if failures else ""
        if needed > 1:
            return f"{needed} slices, and has {min(len(ready), needed - 1)}{why}"
        had_one = any(record.status(spec.slice_id).established for spec in record.tpu_specs)
        return f"{'a new' if had_one or not record.tpu_specs else 'its'} TPU{why}"

    def _behind_which(self) -> str:
        """Name the run that is using the TPU. Checked rarely, and not in a run's first seconds."""
        now = self._session.clock.time()
        if self._record and now >= self._ahead_due:
            self._ahead_due = now + STEADY_SECONDS
            self._behind = RunStore(self._store).ahead_of(self._request, self._record) or 0
        return f" behind run {self._behind}" if self._behind else ""

    def _supervise(self, record: ClusterRecord) -> float:
        """Do the controller's work if it is missing. Return the seconds until the next check."""
        now = self._session.clock.time()
        if not (record.tombstone or record.tpu_specs or record.tpus):
            size = "" if record.status("tpu").former else " --size SIZE"
            raise errors.NoCluster(
                f"Run {self._request.id} has no TPU to run on.",
                cause=record.lost or "The TPU was deleted.",
                remedy=f"The run starts after `tpuctl up -n {record.name}{size}`.",
            )
        self._warn_once(
            Event("run", checkpoint_warning(self._store, self._state, record, now), "warning")
        )
        controller = record.resource("vm")
        for host in read_hosts(self._store, controller.name) if controller else ():
            if host.state == "ready" and (record.tombstone or now < host.at + _CONTROLLER_SECONDS):
                self._supervisor.close()
                return STEADY_SECONDS if self._state.phase == "running" else 1.0
        if not record.tpus:
            require_current(record)
        if not self._ref.owner_warnings(self._session):
            pause = self._supervisor.step()
            if self._supervisor.integrity_error and not record.tpus:
                raise self._supervisor.integrity_error
            return pause
        # Following another person's run must not spend their money.
        if is_stranded(self._session, record):
            raise errors.NoCluster(
                f"Run {self._request.id} has no TPU to run on.",
                cause="The TPU was lost, and no controller is running to replace it.",
                remedy=f"The run resumes when {self._ref.owner_account} runs "
                f"`tpuctl up -n {record.name}`.",
            )
        return STEADY_SECONDS

    def _warn_once(self, event: Event) -> None:
        if event.message and event.message not in self._warned:
            self._warned.add(event.message)
            self._on_event(event)

    def _valid_workers(self, workers: Collection[int] | str) -> list[int]:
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
