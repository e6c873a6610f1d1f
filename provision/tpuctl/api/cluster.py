"""A handle on one cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpuctl import errors
from tpuctl.api.down_plan import DownPlan
from tpuctl.api.records import readable
from tpuctl.api.run import Run
from tpuctl.cluster import directory, egress
from tpuctl.cluster.directory import Site
from tpuctl.cluster.session import Session, token
from tpuctl.cluster.status import ClusterStatus, status
from tpuctl.cluster.teardown import DownResult
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import PARTS, ClusterRecord
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.runs import RunRequest
from tpuctl.resources.machines import Resource


@dataclass(frozen=True)
class RunPlan:
    """What `run` would ship and start."""

    job: str
    cluster: str
    hosts: int
    setup: str
    command: str
    arguments: tuple[str, ...]
    files: int
    bytes: int
    data: str
    needs_consent: tuple[str, ...]
    _submit: Callable[[], Run] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> Run:
        """Queue the run. It goes on whether or not anyone waits for it."""
        errors.require_consent(self.needs_consent, yes=yes)
        return self._submit()


class Cluster:
    def __init__(self, session: Session, site: Site, on_event: OnEvent) -> None:
        self._session, self._site, self._on_event = session, site, on_event
        self._store = session.store(site.location)
        self.name = site.name

    @readable
    def status(self) -> ClusterStatus:
        return status(self._session, directory.with_record(self._session, self._site))

    def run(
        self, job: str | Path | None = None, args: Sequence[str] = (), *, allow_egress: bool = False
    ) -> Run:
        """Queue a bundled job, a folder or a job file; or, with no job, the command in `args`."""
        return self.plan_run(job, args, allow_egress=allow_egress).apply()

    @readable
    def plan_run(
        self, job: str | Path | None = None, args: Sequence[str] = (), *, allow_egress: bool = False
    ) -> RunPlan:
        from tpuctl.runs import submit
        from tpuctl.runs.bundle import Bundle
        from tpuctl.runs.job import resolve

        session, store, on_event = self._session, self._store, self._on_event
        if isinstance(args, str):
            raise TypeError("args is a list of words, not one string")
        found = resolve(job, args, session.settings.folder)
        submit.check_data(found.data)
        record, hosts, rehearsal = self._slice()
        if not allow_egress:
            foreign = found.buckets - {store.location.bucket}
            for warning in egress.check_names(session, foreign, record.region):
                on_event(Event("run", warning, "warning"))
        if not found.folders:
            on_event(
                Event("code", "This is your home folder or above, so no file is shipped.", "note")
            )
        bundle = Bundle.of(found.folders)

        @readable
        def send() -> Run:
            cache = session.settings.home / "data"
            data = submit.stage_data(
                store, found.data, sample=rehearsal, cache=cache, on_event=on_event
            )
            draft = RunRequest(
                number=0,
                id=token(4),
                name=found.name,
                cluster_id=record.id,
                submitted_at=session.clock.time(),
                command=found.command,
                arguments=found.arguments,
                bundle=submit.stage_code(store, bundle, on_event),
                setup=found.setup,
                setup_key=bundle.setup_key(found.setup),
                envs=dict(found.envs),
                data_url=data,
                keep_checkpoints=found.keep_checkpoints,
            )
            return Run(
                session, self._site, submit.enqueue(store, draft, record.first_run), on_event
            )

        return RunPlan(
            job=found.name,
            cluster=self.name,
            hosts=hosts,
            setup=found.setup,
            command=found.command,
            arguments=found.arguments,
            files=len(bundle.members),
            bytes=bundle.size,
            data=found.data,
            needs_consent=self._site.foreign_to(session),
            _submit=send,
        )

    @readable
    def find_run(self, which: str | int | None = None) -> Run:
        """By id or number; the latest by default."""
        book = RunBook(self._store)
        number = str(which if which is not None else max(book.numbers(), default=0))
        head = number.partition("-")[0]
        request = book.request(int(head)) if head.isdecimal() else None
        if request and number in (head, request.id):
            return Run(self._session, self._site, request, self._on_event)
        latest = max(book.numbers(), default=0)
        raise errors.BadInput(
            f"Cluster {self.name} has no run{'s' if which is None else f' {which}'}.",
            cause=f"Its latest is number {latest}." if latest else "Nothing has been run on it.",
            remedy="Give a run's number or its id." if latest else "Try `tpuctl run mnist`.",
        )

    def down(self, *, purge: bool = False, yes: bool = False) -> DownResult:
        plan = DownPlan.of(self._session, self.name, PARTS, purge=purge, on_event=self._on_event)
        return plan.apply(yes=yes)

    def _slice(self) -> tuple[ClusterRecord, int, bool]:
        """The record, the number of hosts, and whether they are simulated."""
        record = directory.with_record(self._session, self._site).require_record()
        wish, intent = record.wish("tpu"), record.intent("tpu")
        size = "" if wish and not record.tombstone else " --size SIZE"
        remedy = f"Run `tpuctl up -n {self.name}{size}`."
        if record.tombstone:
            cause = f"It ended: {record.tombstone.reason}."
        elif wish is None:
            cause = "It has only its controller VM."
        elif intent is None or not intent.reported or intent.retired:
            cause = "Its TPU is not up."
        elif not (seen := Resource(self._session.cloud, record, intent).observe()):
            cause = "Its TPU is gone."
        elif seen.phase in ("lost", "deleting"):
            cause = f"Its TPU is {seen.state}."
        else:
            return (
                record,
                wish.hosts,
                any(h.rehearsal for h in read_hosts(self._store, intent.name)),
            )
        raise errors.NoCluster(f"Cluster {self.name} cannot run a job.", cause=cause, remedy=remedy)
