"""`Client`, the entry point of the API. Each plan is imported by the call that makes it."""

import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from tpuctl.api.cluster import Cluster
from tpuctl.cluster import lookup
from tpuctl.config.names import cluster_name
from tpuctl.config.options.option import require_known
from tpuctl.config.options.run import LAUNCH_OPTIONS, RUN_OPTIONS
from tpuctl.config.settings import Settings
from tpuctl.events import Event, OnEvent, ignore
from tpuctl.parallel import parallel_map
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.machine_spec import ROLES, Role
from tpuctl.session import Session
from tpuctl.simulation import select

if TYPE_CHECKING:
    from tpuctl.api.doctor_plan import DoctorPlan
    from tpuctl.api.gc_plan import GcPlan
    from tpuctl.api.launch_plan import LaunchPlan
    from tpuctl.api.up_plan import UpPlan
    from tpuctl.cluster.down.plan import DownPlan
    from tpuctl.cluster.history.cost_report import CostReport
    from tpuctl.cluster.status import ClusterStatus
    from tpuctl.config.options.run import LaunchOptions
    from tpuctl.config.options.up import DoctorArguments, UpArguments
    from tpuctl.config.resolved_options import UpOptions


class Client:
    """One account in one project. It makes no call to Google until it is asked for something."""

    def __init__(
        self,
        *,
        project: str | None = None,
        impersonate_service_account: str | None = None,
        sim: bool | None = None,
        settings: Settings | None = None,
        on_event: OnEvent = ignore,
        clock: Clock = time,
    ) -> None:
        """With `sim`, or TPUCTL_SIM=1, the simulator is started if need be and used instead."""
        settings = settings or Settings()
        self._sim = settings.wants_simulator if sim is None else sim
        self._settings = select.resolve(settings, sim=self._sim, project=project)
        self._project, self._on_event, self._clock = project, on_event, clock
        self._impersonate = impersonate_service_account

    @property
    def simulated(self) -> bool:
        """Whether it talks to the simulator and not to Google."""
        return self._settings.simulated

    def plan_up(self, **arguments: "Unpack[UpArguments]") -> "UpPlan":
        """Say what `up` would do and cost. Nothing changes until the plan is applied."""
        from tpuctl.config.resolved_options import UpOptions

        return self._plan_up(UpOptions.resolve(self._settings, arguments))

    def plan_launch(
        self,
        job: str | Path | None = None,
        args: Sequence[str] = (),
        **options: "Unpack[LaunchOptions]",
    ) -> "LaunchPlan":
        """Say what `launch` would create and cost. The job is checked first, at no cost."""
        from tpuctl.api.launch_plan import LaunchPlan
        from tpuctl.cluster.runs.prepare import PreparedJob
        from tpuctl.config.options.run import RunOptions

        require_known(options, LAUNCH_OPTIONS)
        of_run = {key: value for key, value in options.items() if key in RUN_OPTIONS}
        prepared = PreparedJob.of(self._settings, job, args, cast(RunOptions, of_run))
        return LaunchPlan.of(
            lambda: self._session, self._settings, self._plan_up, prepared, options, self._on_event
        )

    def plan_down(
        self, name: str | None = None, *, only: Role | None = None, purge: bool = False
    ) -> "DownPlan":
        """Say what `down` would delete. With `only`, just that machine, unless it is the last."""
        from tpuctl.cluster.down.plan import make

        name, roles = self._name(name), (only,) if only else ROLES
        return make(self._session, name, roles, purge=purge, on_event=self._on_event)

    def plan_gc(self) -> "GcPlan":
        """List what costs money or uses quota. Applying the plan deletes your orphans."""
        from tpuctl.api.gc_plan import GcPlan

        return GcPlan.of(self._session, self._on_event)

    def plan_doctor(self, **arguments: "Unpack[DoctorArguments]") -> "DoctorPlan":
        """Check the project. Applying the plan enables the APIs and creates the hosts' account."""
        from tpuctl.api.doctor_plan import DoctorPlan

        return DoctorPlan.of(lambda: self._session, self._settings, self._on_event, **arguments)

    def cluster(self, name: str | None = None, *, history: bool = False) -> Cluster:
        """The named cluster, or else your only one.

        With `history`, its runs include those of the clusters that this computer has deleted. If
        no such cluster is left, it is the last deleted one, which can only be read.
        """
        name = self._name(name)
        if history:
            from tpuctl.api.history import cluster_with_history

            return cluster_with_history(self._session, name, self._on_event)
        ref = lookup.find(self._session, name)
        return Cluster(self._session, ref, self._on_event)

    def ls(self) -> "list[ClusterStatus]":
        """Every cluster in the project, whoever owns it, and ended ones whose bucket was kept."""
        from tpuctl.cluster.status import status

        discovered = lookup.discover(self._session)
        gaps = list(discovered.gaps.values())
        if gaps and not discovered.refs:
            raise gaps[0]
        doubts = [gap.summary for gap in gaps]
        doubts += [f"Google could not list {zone}." for zone in discovered.unreachable]
        for doubt in doubts:
            self._on_event(Event("ls", f"{doubt} There may be more.", "warning"))
        return parallel_map(lambda ref: status(self._session, ref), discovered.refs)

    def cost(self, *, since: str | float | None = None, name: str | None = None) -> "CostReport":
        """Estimate what the project's clusters have cost, with those that this computer deleted.

        `since` is how far back to count, as "7d" or in seconds.
        """
        from tpuctl.cluster.history.cost_report import report
        from tpuctl.units import parse_duration

        period, name = (
            None if since is None else parse_duration(since, "--since"),
            cluster_name(name),
        )
        return report(self._session, name, period, self._on_event)

    def now(self) -> float:
        """The current time by Google's clock, which all times in results use."""
        return self._session.clock.time()

    @cached_property
    def _session(self) -> Session:
        if not self._sim:
            return Session.open(
                self._settings, self._clock, self._project, impersonate=self._impersonate
            )
        from tpuctl.simulation.connect import connected

        return Session.open(connected(self._settings), self._clock, impersonate=self._impersonate)

    def _plan_up(self, options: "UpOptions") -> "UpPlan":
        from tpuctl.api.up_plan import UpPlan
        from tpuctl.cluster.up.dispatch import make_plan

        project = self._session.cloud.project
        presumed = options.in_project(project, self.now())
        cluster_plan = make_plan(self._session, presumed)
        # Only now is the true date known, and a grant that has lapsed would be billed in full.
        if (options := options.in_project(project, self.now())) != presumed:
            cluster_plan = make_plan(self._session, options)
        return UpPlan.of(self._session, options, cluster_plan, self._on_event)

    def _name_to_extend(self, name: str | None) -> str:
        return self._name(name) or lookup.name_to_extend(self._session)

    def _name(self, name: str | None) -> str | None:
        configured = self._settings.option("name")
        return cluster_name(str(configured) if name is None and configured else name)
