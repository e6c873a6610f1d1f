"""What `up` would do, to be read before it is applied."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from tpuctl.api.cluster import Cluster
from tpuctl.catalog import prices
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.up import pricing, stored_options
from tpuctl.cluster.up.apply import Meanwhile
from tpuctl.cluster.up.failover import bring_up
from tpuctl.cluster.up.plan import Plan
from tpuctl.config.resolved_options import UpOptions
from tpuctl.errors import require_consent
from tpuctl.events import OnEvent
from tpuctl.protocol.adoption import AdoptedTpu, adopted_by
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec, slice_index
from tpuctl.session import Session
from tpuctl.units import count

Action = Literal["create", "adopt", "finish", "replace", "keep", "delete"]


@dataclass(frozen=True)
class Step:
    kind: str
    action: Action
    description: str
    location: str
    hourly_price: float | None
    """None for the bucket, which is priced by size, and for what is deleted."""
    price_note: str = ""
    _zones: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Fallback:
    location: str
    """A zone, or a region that has not been checked for the size yet."""
    hourly_price: float


@dataclass(frozen=True)
class UpPlan:
    name: str
    project: str
    account: str
    region: str
    zone: str
    size: str | None
    slices: int
    """How many TPUs it may have at once. The prices are for all of them."""
    bucket: str
    service_account: str
    steps: tuple[Step, ...]
    hourly_price: float
    prices_as_of: str
    idle: float | None
    ttl: float | None
    budget: float | None
    changes: bool
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    simulated: bool
    was_up: bool
    """Some of its machines were up before."""
    api: str | None
    wait: float | None
    detach: bool
    settings: dict[str, str]
    """The options that differ from their defaults, wherever they were set."""
    fallbacks: tuple[Fallback, ...]
    """Where else the slice may end up, at another price or in another region."""
    adopted: AdoptedTpu | None
    """With --adopt. The limits then end the cluster, but not this TPU's bill."""
    _ref: ClusterRef = field(repr=False, compare=False)
    _launch: Callable[[Meanwhile | None], Cluster] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> Cluster:
        """Return once every agent has become ready. A failure removes what this call began."""
        require_consent(self.needs_consent, yes=yes)
        return self._launch(None)

    @classmethod
    def of(
        cls, session: Session, options: UpOptions, cluster_plan: Plan, on_event: OnEvent
    ) -> "UpPlan":
        record, location = cluster_plan.record, cluster_plan.location
        ref = ClusterRef(record.name, record.owner, location, record)

        def launch(meanwhile: Meanwhile | None) -> Cluster:
            if tpu := record.external:
                from tpuctl.cluster.adopt.apply import Adopter

                arrived, where = Adopter(session, cluster_plan, tpu, on_event).run(), location
            else:
                arrived, where = bring_up(session, options, cluster_plan, on_event, meanwhile)
            there = replace(ref, record=arrived, location=where)
            return Cluster(session, there, on_event, existed=cluster_plan.was_up)

        steps = tuple(_step(cluster_plan, record, spec) for spec in record.specs)
        shrink = cluster_plan.shrink
        steps += tuple(
            Step("tpu", "delete", f"slice {slice_index(tpu.slice_id)}: {tpu.name}", tpu.zone, None)
            for tpu in (shrink.removes if shrink else ())
        )
        action: Literal["create", "keep"] = "create" if cluster_plan.creates_bucket else "keep"
        note = f"${prices.STORAGE_GB_MONTH:.2f}/GB-month"
        tpu, limits = record.spec("tpu"), cluster_plan.limits.applied(record.limits, 0.0)
        return cls(
            name=record.name,
            project=record.project,
            account=session.cloud.account,
            region=record.region,
            zone=_zones(record, record.specs[0])[0],
            size=tpu.machine if tpu else None,
            slices=len(record.tpu_specs),
            bucket=location.bucket,
            service_account=record.service_account,
            steps=(*steps, Step("bucket", action, location.url(), record.region, None, note)),
            hourly_price=round(sum(step.hourly_price or 0.0 for step in steps), 4),
            prices_as_of=prices.AS_OF,
            idle=limits.idle,
            ttl=limits.ttl,
            budget=limits.budget,
            changes=limits != record.limits
            or cluster_plan.notify is not None
            or shrink is not None
            or bool(cluster_plan.pending_roles and cluster_plan.wait)
            or any(step.action != "keep" for step in steps),
            warnings=(*cluster_plan.warnings, *_where_it_waits(cluster_plan)),
            needs_consent=(*ref.owner_warnings(session), *cluster_plan.needs_consent),
            simulated=session.settings.simulated,
            api=tpu.api if tpu else None,
            wait=cluster_plan.wait or None,
            detach=cluster_plan.detach,
            settings=stored_options.not_default(record),
            fallbacks=_fallbacks(cluster_plan),
            was_up=cluster_plan.was_up,
            adopted=adopted_by(record),
            _ref=ref,
            _launch=launch,
        )


def _step(cluster_plan: Plan, record: ClusterRecord, spec: MachineSpec) -> Step:
    resource = record.resource(spec.slice_id)
    action: Action = "keep"
    if spec.role in cluster_plan.roles:
        if resource is None:
            action = "create"
        elif resource.retired or (resource.reported and spec.slice_id in cluster_plan.lost):
            action = "replace"
        elif not resource.reported:
            action = "finish"
    if spec.external:
        action = "adopt" if action == "create" else "keep" if action == "keep" else "finish"
    what = f"{spec.machine}, the controller"
    if spec.role == "tpu":
        what = f"{spec.machine}, {count(spec.hosts, 'host')}, {spec.capacity}"
        what += ", queued" * (spec.provisioner == "queued") + ", Compute Engine" * (
            spec.api == "compute"
        )
        if spec.external:
            what = f"{spec.external.name}: {what}"
        if record.tpu_specs[1:]:
            what = f"slice {slice_index(spec.slice_id)}: {what}"
            what += ", if a run needs it" * (action == "keep" and resource is None)
    zones = _zones(record, spec)[: None if spec.role == "tpu" else 1]
    rate = spec.rate(zones[0])
    return Step(spec.role, action, what, " or ".join(zones), rate.hourly, rate.note, zones)


def _fallbacks(cluster_plan: Plan) -> tuple[Fallback, ...]:
    spec = cluster_plan.record.spec("tpu")
    found = (
        [Fallback(r.zone, r.hourly) for r in spec.rates] if spec and cluster_plan.new_roles else []
    )
    for stop in cluster_plan.other_regions:
        found += (Fallback(zone, pricing.rate(stop, zone).hourly) for zone in stop.zones)
        if stop.region and not stop.zones:
            found.append(Fallback(stop.region, pricing.rate(stop, stop.region).hourly))
    slices = len(cluster_plan.record.tpu_specs)
    return tuple(replace(each, hourly_price=each.hourly_price * slices) for each in found)


def _where_it_waits(cluster_plan: Plan) -> tuple[str, ...]:
    if not (
        cluster_plan.detach
        and cluster_plan.wait
        and any(s.zones for s in cluster_plan.other_regions)
    ):
        return ()
    return (
        "Each region is tried once before this returns. The controller then waits in one only, "
        "beside its bucket; with --allow-egress it tries them all, at the cost of egress.",
    )


def _zones(record: ClusterRecord, spec: MachineSpec) -> tuple[str, ...]:
    resource = record.resource(spec.slice_id)
    return (resource.zone,) if resource else spec.zones
