"""A handle on one cluster."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from tpuctl import errors
from tpuctl.api.error_translation import readable
from tpuctl.api.ssh import Hosts
from tpuctl.cluster import lookup
from tpuctl.cluster.history import deleted
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.config.limit_change import LimitChange, LimitValue
from tpuctl.config.names import RUNS_FOLDER
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.machine_spec import ROLES
from tpuctl.protocol.runs.records import RunState
from tpuctl.protocol.runs.store import RunStore
from tpuctl.runs.info import RunInfo, describe
from tpuctl.session import Session

if TYPE_CHECKING:
    from tpuctl.api.data import DataSet, PushPlan
    from tpuctl.api.metrics import TensorBoard, Which
    from tpuctl.api.run import Run
    from tpuctl.api.run_plan import RunPlan
    from tpuctl.api.sweep import Sweep
    from tpuctl.api.sweep_plan import SweepPlan
    from tpuctl.cluster.down.plan import DownPlan
    from tpuctl.cluster.down.teardown import DownResult
    from tpuctl.cluster.status import ClusterStatus
    from tpuctl.cluster.top.read import ClusterUsage
    from tpuctl.config.options.run import RunOptions
    from tpuctl.config.options.sweep import SweepOptions
    from tpuctl.runs.metrics.selection import Metrics


class Cluster(Hosts):
    def __init__(
        self, session: Session, ref: ClusterRef, on_event: OnEvent, *, existed: bool = False
    ) -> None:
        """`existed` means that `up` did not create it."""
        self._session, self._ref, self._on_event = session, ref, on_event
        self._store, self._existed = session.store(ref.location), existed
        self.name = ref.name

    def __repr__(self) -> str:
        return f"<Cluster {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Take it down, ending your runs, unless it was already there or has another's run."""
        from tpuctl.cluster.runs import submitters

        if self._existed:
            note = f"Cluster {self.name} already existed, so it is left running, and still bills."
            self._on_event(Event("cluster", note, "warning"))
            return
        plan = self._plan_down(purge=False)
        if self._ref.record and plan.is_for_another_than(self._ref.record.id):
            return
        if theirs := submitters.of_others(self._session, self._ref, plan.unfinished_runs):
            fate = f"so cluster {self.name} is left running, and still bills"
            for note in submitters.would_end(self._session, self._ref, theirs, fate):
                self._on_event(Event("cluster", note, "warning"))
            return
        if adopted := plan.apply(yes=not self._ref.owner_warnings(self._session)).adopted:
            self._on_event(Event("cluster", adopted.notice, "warning"))

    @readable
    def status(self, *, refresh: bool = True) -> "ClusterStatus":
        """Its machines, cost and latest run. `refresh=False` skips rereading its record."""
        from tpuctl.cluster.status import status

        ref = lookup.with_record(self._session, self._ref) if refresh else self._ref
        if ref.problem and type(ref.problem) is not errors.UnreadableRecord:
            raise ref.problem
        return status(self._session, ref)

    @readable
    def top(self, *, refresh: bool = True) -> "ClusterUsage":
        """How busy each host and its TPU are. `refresh=False` skips rereading its record."""
        from tpuctl.cluster.top.read import read_usage

        ref = lookup.with_record(self._session, self._ref) if refresh else self._ref
        return read_usage(self._session, ref)

    def run(
        self,
        job: str | Path | None = None,
        args: Sequence[str] = (),
        *,
        yes: bool = False,
        **options: "Unpack[RunOptions]",
    ) -> "Run":
        """Queue an example job, a folder, a job file, a script or a notebook.

        With no job, `args` is the command. The options are the flags of `tpuctl run`.
        """
        return self._queue(self.plan_run(job, args, **options), yes=yes)

    @readable
    def plan_run(
        self,
        job: str | Path | None = None,
        args: Sequence[str] = (),
        **options: "Unpack[RunOptions]",
    ) -> "RunPlan":
        """Say what `run` would upload and start. Nothing changes until the plan is applied."""
        from tpuctl.api.run_plan import RunPlan
        from tpuctl.cluster.runs.plan import plan_run
        from tpuctl.cluster.runs.prepare import PreparedJob

        prepared = PreparedJob.of(self._session.settings, job, args, options)
        plan = plan_run(self._session, self._ref, prepared)
        return RunPlan.of(self._session, plan, self._on_event)

    def rerun(
        self,
        run: "Run | str | int | None" = None,
        args: Sequence[str] | None = None,
        *,
        yes: bool = False,
        **options: "Unpack[RunOptions]",
    ) -> "Run":
        """Queue a run again from its stored code. It can be a `Run` of another cluster.

        `args` replace its arguments. The options are the flags of `tpuctl rerun`.
        """
        return self._queue(self.plan_rerun(run, args, **options), yes=yes)

    @readable
    def plan_rerun(
        self,
        run: "Run | str | int | None" = None,
        args: Sequence[str] | None = None,
        **options: "Unpack[RunOptions]",
    ) -> "RunPlan":
        """Say what `rerun` would start. Nothing changes until the plan is applied."""
        from tpuctl.api.run_plan import RunPlan
        from tpuctl.cluster.rerun.plan import plan_rerun

        old = self.find_run(run) if isinstance(run, str | int | None) else run
        plan = plan_rerun(self._session, self._ref, old._ref, old._request, args, options)
        return RunPlan.of(self._session, plan, self._on_event)

    def sweep(
        self,
        job: str | Path | None = None,
        args: Sequence[str] = (),
        *,
        yes: bool = False,
        **options: "Unpack[SweepOptions]",
    ) -> "Sweep":
        """Queue a run of the job for each point that does not already have one.

        The options are the flags of `tpuctl sweep`. `grid` and `random` can be dictionaries, as in
        `grid={"lr": ["1e-3", "3e-4"]}`.
        """
        plan = self.plan_sweep(job, args, **options)
        for warning in plan.warnings:
            self._on_event(Event("sweep", warning, "warning"))
        return plan.apply(yes=yes)

    @readable
    def plan_sweep(
        self,
        job: str | Path | None = None,
        args: Sequence[str] = (),
        **options: "Unpack[SweepOptions]",
    ) -> "SweepPlan":
        """Say which points `sweep` would run. Nothing changes until the plan is applied."""
        from tpuctl.api.sweep_plan import SweepPlan
        from tpuctl.cluster.sweeps.plan import PreparedSweep, plan_sweep

        prepared = PreparedSweep.of(self._session.settings, job, args, options)
        checked = plan_sweep(self._session, self._ref, prepared)
        return SweepPlan.of(self._session, checked, self._on_event)

    @readable
    def sweeps(self) -> "list[Sweep]":
        """The sweeps in its bucket, oldest first."""
        from tpuctl.api.sweep import sweeps_of

        return sweeps_of(self._session, self._records, self._on_event)

    @readable
    def find_sweep(
        self,
        which: str | int | None = None,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
    ) -> "Sweep":
        """Find a sweep by its id or number; by default the latest. It can rank by a new metric."""
        from tpuctl.api.sweep import find_sweep

        return find_sweep(self._session, self._records, which, self._on_event, minimize, maximize)

    def push(
        self,
        folder: str | Path,
        to: str | None = None,
        *,
        allow_egress: bool = False,
        yes: bool = False,
    ) -> str:
        """Upload a folder as it is, under a name or to a gs:// URL, and return its URL.

        It skips what is there, and replaces a file only with `yes`. If the bucket has files that
        the folder does not, use `plan_push` and its `delete`.
        """
        plan = self.plan_push(folder, to, allow_egress=allow_egress)
        for warning in plan.warnings:
            self._on_event(Event("data", warning, "warning"))
        return plan.apply(yes=yes)

    @readable
    def plan_push(
        self,
        folder: str | Path,
        to: str | None = None,
        *,
        allow_egress: bool = False,
        delete: bool | None = None,
    ) -> "PushPlan":
        """Say what `push` would upload. Nothing changes until the plan is applied.

        If the bucket has files that the folder does not, `delete` must be True or False.
        """
        from tpuctl.api.data import plan_push

        session, ref = self._session, lookup.with_record(self._session, self._ref)
        return plan_push(
            session, ref, folder, to, self._on_event, allow_egress=allow_egress, delete=delete
        )

    def data_sets(self) -> "list[DataSet]":
        """The data in its bucket: what was pushed, and what runs have staged."""
        from tpuctl.api.data import data_sets

        return data_sets(self._store)

    @readable
    def runs(self, *, last: int | None = None) -> list[RunInfo]:
        """The runs in its bucket, oldest first, with those of earlier clusters of this name."""
        from tpuctl.cluster.runs.readiness import as_stranded, is_stranded
        from tpuctl.runs.record.final_metrics import with_final_metrics

        ref, now = self._records, self._session.clock.time()
        store = RunStore(bucket := self._session.store(ref.location))
        listed = dict(list(store.listed().items())[-last if last else 0 :])
        states = store.states(list(listed))
        summaries = parallel_map(store.full_summary, listed.values())
        record = lookup.with_record(self._session, ref).record
        runs = [describe(*pair, record, now) for pair in zip(summaries, states, strict=True)]
        if record and not all(run.finished for run in runs) and is_stranded(self._session, record):
            runs = [as_stranded(run, record) for run in runs]
        return with_final_metrics(bucket, self._session.settings.home, runs, self._on_event)

    @readable
    def extend(
        self,
        *,
        idle: LimitValue = None,
        ttl: LimitValue = None,
        budget: LimitValue = None,
        dry_run: bool = False,
        yes: bool = False,
    ) -> "ClusterStatus":
        """Change limits, or turn them "off". `ttl` counts from now; `budget` is the total.

        Returns once every machine has acknowledged.
        """
        from tpuctl.cluster import limits
        from tpuctl.cluster.status import status

        session, change = self._session, LimitChange.parse(idle, ttl, budget)
        if change == LimitChange():
            raise errors.BadInput(
                "No limit was given.",
                cause="`extend` changes a cluster's idle timeout, time limit or budget.",
                remedy="Add --idle, --ttl or --budget, as in --ttl 2h.",
            )
        ref = lookup.with_record(session, self._ref)
        if dry_run:
            preview = limits.with_limits(ref.require_record(), change, session.clock.time())
            return status(session, replace(ref, record=preview))
        errors.require_consent(ref.owner_warnings(session), yes=yes)
        limits.extend(session, self._store, ref.require_record(), change, self._on_event)
        return self.status()

    @readable
    def find_run(self, which: str | int | None = None) -> "Run":
        """Find a run by its id, number or name; by default your latest, or else the latest."""
        from tpuctl.api.run import Run
        from tpuctl.cluster.runs.resume import find_request

        ref = self._records
        store = RunStore(self._session.store(ref.location))
        number = self._latest_own() or max(store.numbers(), default=0) if which is None else which
        if request := find_request(self._session, ref, str(number)):
            return Run(self._session, ref, request, self._on_event)
        if str(which).startswith("sweep-"):
            raise errors.BadInput(
                f"{which} is the ID of a sweep, and not of a run.",
                cause="Each point of a sweep is a run with its own number.",
                remedy=f"`tpuctl sweeps {which} -n {self.name}` lists them, best first.",
            )
        latest = max(store.numbers(), default=0)
        raise errors.BadInput(
            f"Cluster {self.name} has no run{'s' if which is None else f' {which}'}.",
            cause=f"The latest is run {latest}." if latest else "Nothing has been run on it.",
            remedy="Use a run's number, ID or name." if latest else "Try `tpuctl run mnist`.",
        )

    @readable
    def find_own_run(self) -> "Run":
        """The latest run that you submitted. It raises if several of yours may be in progress."""

        if not (number := self._latest_own()):
            latest = self.find_run()
            raise errors.BadInput(
                f"You have no run on cluster {self.name}.",
                cause=" ".join(latest.needs_consent),
                remedy=f"To use that run, give its number: {latest.number}.",
            )
        record = lookup.with_record(self._session, self._ref).record
        if record and record.tpu_specs[1:] and len(own := self._own_unfinished(record)) > 1:
            raise errors.BadInput(
                f"You have {len(own):,} unfinished runs on cluster {self.name}.",
                cause=f"They are {numbered('run', own)}.",
                remedy=f"Give the number of the one that you mean, such as {own[-1]}. "
                f"`tpuctl runs -n {self.name}` lists them. To cancel a whole sweep, give its ID.",
            )
        return self.find_run(number)

    @readable
    def metrics(
        self,
        runs: "Which" = None,
        names: str | Sequence[str] = (),
        *,
        follow: bool = False,
        on_update: "Callable[[Metrics], None] | None" = None,
    ) -> "Metrics":
        """The curves of some runs or sweeps, by default your latest run. `names` can be patterns.

        With `follow`, it returns when they have ended, and calls `on_update` at each change.
        """
        from tpuctl.api.metrics import choose, read

        groups = choose(self, runs)
        return read(self._session, groups, names, on_update, follow=follow)

    @readable
    def tensorboard(self, runs: "Which" = None, *, port: int | None = None) -> "TensorBoard":
        """Start TensorBoard on some runs or sweeps, by default on port 6006 or the next free."""
        from tpuctl.api.metrics import TensorBoard, choose

        groups = choose(self, runs)
        return TensorBoard(self._session, groups, port, self._on_event)

    def fetch_work(self, folder: str | Path | None = None, *, slice: int | None = None) -> Path:
        """Download the saved `~/work` and homes, by default to tpuctl-runs/NAME-work.

        It needs no machine, so it reaches those of a released slice. Returns the folder.
        """
        from tpuctl.runs.saved_work import fetch_work

        settings = self._session.settings
        target = settings.folder / Path(folder or f"{RUNS_FOLDER}/{self.name}-work").expanduser()
        fetch_work(self._store, slice, target, settings.home, self._on_event)
        return target

    def down(self, *, purge: bool = False, yes: bool = False) -> "DownResult":
        """Delete the machines, and the bucket unless it has the only copy of something."""
        return self._plan_down(purge=purge).apply(yes=yes)

    @property
    def _records(self) -> ClusterRef:
        """Where its runs are read from: its bucket, or the copy that `down` has left."""
        return deleted.current(self._session, self._ref)

    def _queue(self, plan: "RunPlan", *, yes: bool) -> "Run":
        for warning in plan.warnings:
            self._on_event(Event("run", warning, "warning"))
        return plan.apply(yes=yes)

    def _latest_own(self) -> int | None:
        from tpuctl.cluster.runs.submitters import newest_first

        runs = newest_first(self._session, self._records)
        return next((number for number, who in runs if self._session.is_me(who)), None)

    def _unfinished(self, record: ClusterRecord | None) -> list[RunState]:
        live = record and not record.tombstone
        return RunStore(self._store).unfinished(record.first_run) if record and live else []

    def _own_unfinished(self, record: ClusterRecord | None) -> list[int]:
        from tpuctl.cluster.runs.submitters import of_others

        numbers = {state.number for state in self._unfinished(record)}
        return sorted(numbers.difference(of_others(self._session, self._ref, numbers)))

    @readable
    def _next_own_run(self, *, besides: int) -> RunInfo | None:
        others = [number for number in self._own_unfinished(self._ref.record) if number != besides]
        return self.find_run(others[0]).info() if others else None

    @readable
    def _in_progress(self) -> list[int]:
        """The runs that have a slice of a pool."""
        record = self._ref.record
        pool = record if record and record.tpu_specs[1:] else None
        return [state.number for state in self._unfinished(pool) if state.live_attempt]

    def _require_not_deleted(self) -> None:
        from tpuctl.cluster.up.races import require_not_deleted

        record = self._ref.require_record()
        roles = [spec.role for spec in record.specs]
        require_not_deleted(self._session, self._store, record, roles, self._on_event)

    def _plan_down(self, *, purge: bool) -> "DownPlan":
        from tpuctl.cluster.down.plan import make

        return make(self._session, self.name, ROLES, purge=purge, on_event=self._on_event)
