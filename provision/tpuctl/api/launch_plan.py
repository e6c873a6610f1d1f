"""`launch`: `up`, one run, and `down`, with all that can be checked checked before it spends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.api.job_order import JobOrder
from tpuctl.api.run import Run
from tpuctl.api.run_plan import holding_off_idle, plan_run
from tpuctl.api.up_plan import UpPlan
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import size_named
from tpuctl.cluster import discovery, egress
from tpuctl.cluster.buckets import check as buckets
from tpuctl.cluster.buckets.check import BucketGrant, Located
from tpuctl.cluster.packages import PackagePlan
from tpuctl.cluster.runs import resume
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.config.options.run import LaunchOptions
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.settings import Settings
from tpuctl.config.up_options import UpOptions
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec import orbax
from tpuctl.runs.staging import stage as data_staging
from tpuctl.runs.staging.source import location_of
from tpuctl.session import Session

UNUSED = "15m"
"""The idle limit, which is what ends a cluster whose laptop went before it had queued the run."""


def up_options(
    settings: Settings, order: JobOrder, options: LaunchOptions, *, idle: str | None = UNUSED
) -> UpOptions:
    flags = {name: value for name, value in options.items() if name in UP_OPTIONS}
    of_job = {"idle": idle, **order.job.resources, "framework": order.framework}
    if order.framework == "torch" and runtimes.OWN_SHAPE in order.job.envs:
        # `up` does not see the job's variables, and would refuse a slice from Compute Engine.
        flags["framework"] = of_job["framework"] = None
    wanted = UpOptions.resolve(settings, flags, of_job)
    if "tpu" not in wanted.roles:
        raise errors.BadInput(
            "`launch` needs a TPU.", cause="vm_only is set.", remedy="Unset it, or use `up`."
        )
    # With no controller to hand over to, -d detaches only once the slice is there.
    if wanted.detach and "vm" not in wanted.roles:
        return replace(wanted, detach=False)
    return wanted


@dataclass(frozen=True)
class LaunchPlan:
    up: UpPlan
    job: str
    python: str
    grants: tuple[BucketGrant, ...]
    """The access to the job's buckets that the hosts would be given."""
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    _launch: Callable[[], Run] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> Run:
        """Return once the run is queued. The hosts delete the cluster when it has ended."""
        errors.require_consent(self.needs_consent, yes=yes)
        return self._launch()

    @classmethod
    def of(
        cls,
        session: Session,
        up: UpPlan,
        order: JobOrder,
        located: Sequence[Located],
        options: UpOptions,
        on_event: OnEvent,
    ) -> "LaunchPlan":
        secrets.check(order.knowing_secrets(session), order.job.secrets)
        # A bucket that an earlier cluster of this name left may hold the data already.
        url = next(step.description for step in up.steps if step.kind == "bucket")
        store = session.store(location_of(url))
        data = order.data.settled(store)
        warnings = list(order.job.warnings)
        if up.size:
            warnings += orbax.warnings(order.job, order.bundle, size_named(up.size).hosts)
        earlier = resume.find(session, None, up.name, order.resume)[0] if order.resume else None
        checked = buckets.check(
            session,
            located,
            up.service_account,
            up.region,
            allow_egress=options.allow_egress,
            check_access=order.check_access,
        )
        framework = order.framework or "jax"
        packages = PackagePlan.of(
            session, up._record, order.job, order.needs, framework, billing=up.was_up
        )
        warnings += [*checked.warnings, *packages.warnings]
        if earlier and not options.allow_egress:
            lenders = {earlier.location.bucket} - {up.bucket}
            warnings += egress.check_names(session, lenders, up.region)
        consent = [
            f"Cluster {up.name} is already up, and would go down after this run."
        ] * up.was_up
        consent += earlier.foreign_to(session) if earlier else ()
        consent += checked.needs_consent

        def launch() -> Run:
            billing = discovery.find(session, up.name) if up.was_up else None
            with holding_off_idle(session, billing, on_event, needed=False) as tell:
                sample = session.settings.on_loopback
                ready = data_staging.prepare(data, store, session.settings, tell, sample=sample)
                packages.fetch(tell)
            on_event(Event("data", "", "over"))
            # The hosts decide between a named set and its sample; either way, the cache is warm.
            prepared = order if data.kind == "named" else replace(order, data=ready)
            checked.apply(session, on_event)
            cluster = up.apply(yes=True)
            try:
                ref, egress_allowed = cluster._ref, options.allow_egress
                plan = plan_run(
                    session,
                    ref,
                    prepared,
                    on_event,
                    down=True,
                    allow_egress=egress_allowed,
                    checked=checked,
                    # Another region may have another way out.
                    packages=packages if ref.location.bucket == up.bucket else None,
                )
                said = (*warnings, *up.warnings)
                for warning in (warning for warning in plan.warnings if warning not in said):
                    on_event(Event("run", warning, "warning"))
                return plan.apply(yes=True)
            except BaseException:
                if not up.was_up:
                    on_event(
                        Event("cluster", "The run was not queued, so the cluster goes.", "note")
                    )
                    cluster.__exit__()
                raise

        reasons = (*up.needs_consent, *consent)
        return cls(
            up, order.job.name, packages.python, checked.grants, tuple(warnings), reasons, launch
        )
