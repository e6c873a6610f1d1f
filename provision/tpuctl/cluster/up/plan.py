"""Works out what `up` would do, and what it would cost. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from tpuctl import errors
from tpuctl.catalog.sizes import region_of
from tpuctl.cloud.models import BucketInfo
from tpuctl.cluster import cost, egress, lookup
from tpuctl.cluster.doctor.network_names import resolve_network
from tpuctl.cluster.doctor.preflight import preflight
from tpuctl.cluster.doctor.service_account import hosts_account
from tpuctl.cluster.down.bucket import list_contents
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import with_limits
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.up import constraints, diff, pricing
from tpuctl.cluster.up.shrink import Shrink
from tpuctl.cluster.up.spec import of_controller, of_slice
from tpuctl.cluster.up.zones import Placement
from tpuctl.config import grants
from tpuctl.config.limit_change import DEFAULT_IDLE, LimitChange
from tpuctl.config.resolved_options import UpOptions
from tpuctl.parallel import in_background, parallel_map
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, Limits
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.limits import read_activity
from tpuctl.protocol.machine_spec import Role, SliceId
from tpuctl.resources import bucket
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session, token


@dataclass(frozen=True)
class Plan:
    record: ClusterRecord
    """The live record with the new specs in it, or a new one."""
    location: Location
    roles: tuple[Role, ...]
    """The roles that this `up` is about."""
    new: bool
    creates_bucket: bool
    leftovers: tuple[ClusterRef, ...] = ()
    """Ended clusters of this name that still have machines, and parked ones."""
    warnings: tuple[str, ...] = ()
    needs_consent: tuple[str, ...] = ()
    lost: tuple[SliceId, ...] = ()
    """The machines of established roles that are not up."""
    slices_before: int = 0
    """How many slices the live cluster has specs for."""
    shrink: Shrink | None = None
    limits: LimitChange = field(default_factory=LimitChange)
    """Time limits count from when the plan is applied."""
    notify: str | None = None
    wait: float = 0.0
    """How long to keep trying for the TPU, from when the plan is applied."""
    detach: bool = False
    """Return once the controller is ready to keep trying."""
    pending_roles: tuple[Role, ...] = ()
    """Roles that the controller is already trying for, and that this `up` only waits for."""
    other_regions: tuple[UpOptions, ...] = ()
    """The same cluster in each other region that is allowed, should this one fail."""
    bucket: BucketInfo | None = None
    """That of a live cluster, as it was read."""
    any_controller: bool = True
    """No machine type was named for the controller."""
    region_error: errors.Placement | None = None
    """Why it is known to fail in this region, which only matters if there are others."""

    @property
    def was_up(self) -> bool:
        return any(resource.reported for resource in self.record.resources)

    @property
    def new_roles(self) -> tuple[Role, ...]:
        """The roles that have never been up. A failure rolls back only these."""
        return tuple(
            role
            for role in self.roles
            if self.record.spec(role)
            and not self.record.status(role).established
            and role not in self.pending_roles
        )


class HasAdopted(errors.BadInput):
    """The live cluster of that name has adopted a TPU, so `cluster.adopt` must plan for it."""

    def __init__(self, tpu: str, zone: str) -> None:
        super().__init__(f"The cluster has adopted TPU {tpu}.", cause="", remedy="")
        self.tpu, self.zone = tpu, zone


def make(session: Session, options: UpOptions) -> Plan:
    try:
        return _make(session, options)
    except (errors.NotFound, errors.NoCluster):
        # A `down` can finish between the listing that shows a cluster and the reading of it.
        return _make(session, options)


def _make(session: Session, options: UpOptions) -> Plan:
    discovered = lookup.discover(session, options.name)
    for kind, gap in discovered.gaps.items():
        # Someone who brings a bucket may not be allowed to list the project's.
        if not (kind == "bucket" and options.bucket and isinstance(gap, errors.PermissionDenied)):
            raise gap
    refs = list(discovered.refs)
    given = bucket.users_location(options.bucket, options.name) if options.bucket else None
    info = _users_bucket(session, given) if given else None
    if given and all(ref.location != given for ref in refs):
        refs.append(lookup.with_record(session, ClusterRef(options.name, session.owner, given)))
    for ref in refs:
        if ref.live and (record := ref.require_record()).tombstone is None:
            # Two people may well have the same login name, such as ubuntu.
            if ref.owner_warnings(session) and (record.parked or "name" not in options.values):
                raise lookup.name_taken(ref)
            if not record.parked:
                # Labels count only in a bucket that is the project's, or that was named.
                labeled = info if ref.location == given else ref.bucket
                return _existing_cluster(session, options, ref, given, labeled)
    if not (hint := discovered.namesake) or "tpu" not in options.roles:
        return _new_cluster(session, options, refs, given, info)
    if options.slice.size is None:
        raise errors.BadInput(f"There is no cluster named {options.name}.", **hint._asdict())
    plan = _new_cluster(session, options, refs, given, info)
    second = f"{hint.cause} This creates a second one. {hint.remedy}"
    if "name" in options.values:
        return replace(plan, needs_consent=(second,))
    return replace(plan, warnings=(*plan.warnings, second))


def _new_cluster(
    session: Session,
    options: UpOptions,
    refs: list[ClusterRef],
    given: Location | None,
    info: BucketInfo | None,
) -> Plan:
    kept = [ref for ref in refs if ref.bucket and ref.record and not ref.record.parked]
    hints = (*(info.regions if info else ()), *(s.require_record().region for s in kept))
    placement, region = _place(session, options, hints)
    regions = dict.fromkeys((region, *map(region_of, placement.zones), *placement.unexplored))
    for each in regions if info and not options.allow_egress else ():
        if info and (each == region or each not in placement.unexplored):
            egress.check(info, each)
    location = given or bucket.own_location(session.cloud.project, options.name, region)
    reused = next((ref for ref in refs if ref.location == location), None)
    if reused and reused.owner != session.owner:
        raise lookup.name_taken(reused)
    asked = options.machines
    networks = in_background(
        lambda: resolve_network(session, asked.network, asked.subnetwork, region)
    )
    account_warnings = list[str]()
    account = hosts_account(session, asked.service_account, account_warnings.append)
    network, subnetwork = networks.result()
    record = ClusterRecord(
        name=options.name,
        id=token(6),
        project=session.cloud.project,
        owner=session.owner,
        owner_account=session.account,
        region=region,
        created_at=session.clock.time(),
        service_account=account,
        limits=Limits(idle=DEFAULT_IDLE),
        settings=replace(asked.settings, network=network, subnetwork=subnetwork),
    )
    # The controller cannot move its bucket, so trying every region means paying for egress.
    all_regions = (
        options.detach and options.allow_egress and not (subnetwork or asked.settings.internal_ips)
    )
    zones = [zone for zone in placement.zones if all_regions or region_of(zone) == region]
    placed = replace(
        options, zones=() if placement.unexplored else placement.zones, exact_zone=True
    )
    moves = [r for r in regions if r != region and r not in map(region_of, zones)]
    if info and not options.allow_egress:
        moves = [other for other in moves if other in info.regions]
    notes = placement.warnings
    if moves and reused and list_contents(session.store(location)).only_copies:
        moves = []
        notes += (f"{location.url()} has files from earlier runs, so only {region} will be tried.",)
    unused_buckets = (
        f"{ref.location.url()} has runs of an earlier cluster of this name, and will not be used."
        for ref in kept
        if ref.location != location
    )
    record = _with_specs(session, options, record, zones)
    plan = Plan(
        record,
        location,
        options.roles,
        new=True,
        creates_bucket=not given and not (reused and reused.bucket),
        leftovers=tuple(s for s in refs if s.live or (s.record and s.record.has_secrets)),
        warnings=(*notes, *unused_buckets, *account_warnings),
        limits=_limits(options, record),
        other_regions=tuple(placed.placed_in(other) for other in moves),
        notify=options.notify,
    )
    return _with_preflight(session, options, plan)


def _place(session: Session, options: UpOptions, hints: Sequence[str]) -> tuple[Placement, str]:
    if "tpu" in options.roles:
        placement = constraints.placement(session, options, hints)
        return placement, placement.region
    options = constraints.with_default_place(session, options, hints)
    if region := options.region or next(map(region_of, options.zones), None):
        return Placement(options.placed_in(region).zones), region
    raise errors.BadInput(
        "The controller VM requires a zone.",
        cause="No zone or region was given, and gcloud has no default zone.",
        remedy="Add --zone with the zone that the TPU will be in.",
    )


def _existing_cluster(
    session: Session,
    options: UpOptions,
    ref: ClusterRef,
    given: Location | None,
    info: BucketInfo | None,
) -> Plan:
    record, now = ref.require_record(), session.clock.time()
    lookup.require_current(record)
    integrity = Integrity(session, ref.location, info)
    integrity.require(record, any_count=bool(options.slice.count))
    if record.external:
        raise HasAdopted(record.external.name, record.specs[0].zones[0])
    diff.require_none(session, options, record, ref.location, given)
    here, placement = options.placed_in(record.region), Placement(())
    slices_before = len(record.tpu_specs)
    adds_tpu = "tpu" in options.roles and not slices_before
    if adds_tpu and (former := record.status("tpu").former):
        if options.slice.size is None:
            count = record.status("tpu").former_slices
            record = record.with_slices(replace(former, detached=False), count)
            integrity.require(record, any_count=bool(options.slice.count))
            diff.require_none(session, options, record, ref.location, given)
        elif former.zones[0] in former.grant_zones and not (options.grants or options.slice.paid):
            raise errors.BadInput(
                f"The last TPU of cluster {record.name} was free under a grant.",
                cause="No tpuctl.toml here has that grant, so this one would cost the full price.",
                remedy="Omit --size to get the same TPU again, run this in the grant's folder, "
                "or add --paid.",
            )
    if adds_tpu and not record.spec("tpu"):
        default = session.settings.gcloud("compute", "zone") or ""
        chosen = options.zones or options.region or options.grants
        if not chosen and region_of(default) == record.region:
            here = replace(here, zones=(default,))
        placement = constraints.placement(session, here)
        if skipped := [zone for zone in options.zones if region_of(zone) != record.region]:
            note = f"The cluster is in {record.region}, so {', '.join(skipped)} will not be tried."
            placement = replace(placement, warnings=(note, *placement.warnings))
    detached = (s for s in record.specs if s.detached and not record.status(s.slice_id).established)
    pending_roles = tuple({spec.role for spec in detached})
    record = _with_specs(session, here, record, placement.zones or here.zones)
    limits = _limits(options, record).unless_same(record.limits)
    lost, slices = _lost(session, record), len(record.tpu_specs)
    if not options.restores_pool and _scales_itself(record, options.roles, lost):
        options = replace(options, roles=tuple(role for role in options.roles if role != "tpu"))
    store = session.store(ref.location)
    beats = {
        resource.name: [host.at for host in read_hosts(store, resource.name)]
        for resource in record.resources
        if resource.slice_id in lost and resource.reported
    }
    with_limits(cost.with_end_times(record, beats, now), limits, now)
    # A slice that a run is waiting for is being recovered. Any other is requested as new.
    for role in options.roles:
        ids = [spec.slice_id for spec in record.specs if spec.role == role]
        all_lost = ids and set(ids) <= set(lost)
        if all_lost and not (role == "tpu" and read_activity(store, record.first_run).busy):
            for slice_id in ids:
                record = record.with_status(slice_id, established=False)
    shrink = Shrink.plan(session, ref, slices) if slices < slices_before else None
    plan = Plan(
        record,
        ref.location,
        options.roles,
        new=False,
        creates_bucket=False,
        warnings=placement.warnings,
        lost=lost,
        slices_before=slices_before,
        shrink=shrink,
        needs_consent=shrink.needs_consent if shrink else (),
        limits=limits,
        notify=options.notify if options.notify != record.notify else None,
        pending_roles=pending_roles,
        bucket=info,
    )
    return _with_preflight(session, options, plan)


def _scales_itself(record: ClusterRecord, roles: Sequence[Role], lost: Sequence[SliceId]) -> bool:
    """Whether it is a pool that, once `roles` are up, gets the slices that a queued run needs."""
    alive = "vm" in roles or any(spec.slice_id not in lost for spec in record.specs)
    return len(record.tpu_specs) > 1 and record.status("tpu").established and alive


def _limits(options: UpOptions, record: ClusterRecord) -> LimitChange:
    """With the end of the slice's grant, which another `up` moves if that has been renewed."""
    spec = record.spec("tpu")
    end = grants.ends_at(options.valid_grants, spec) if spec else None
    return replace(options.limits, grant_ends_at=end)


def _with_preflight(session: Session, options: UpOptions, plan: Plan) -> Plan:
    record, spec = plan.record, plan.record.spec("tpu")
    if options.detach and not record.spec("vm"):
        raise errors.BadInput(
            "-d requires a controller VM.",
            cause="The controller keeps requesting the TPU after this command exits.",
            remedy="Remove --tpu-only, or run `tpuctl create-vm` first.",
        )
    if spec and record.tpu_specs[1:] and not record.spec("vm") and "tpu" in plan.roles:
        plan = replace(plan, warnings=(*plan.warnings, constraints.check_uncontrolled(spec)))
    wait = options.slice.wait or (spec.wait if spec and "tpu" in plan.new_roles else 0.0)
    any_controller = not options.machines.controller_type
    plan = replace(plan, wait=wait, detach=options.detach, any_controller=any_controller)
    # What is being created has been checked, and now counts against the quotas itself.
    to_check = [role for role in plan.new_roles if all(r.role != role for r in record.resources)]
    if not to_check:
        return plan
    limited = replace(record, limits=plan.limits.applied(record.limits, 0.0))
    try:
        warnings = preflight(session, limited, to_check, detached=options.detach)
    except errors.Placement as error:
        if not plan.other_regions:
            raise
        return replace(plan, region_error=error)
    if wait > (limited.limits.ttl or wait):
        warnings += ("--ttl counts from now, so it will end the wait for a TPU early.",)
    return replace(plan, warnings=(*plan.warnings, *warnings))


def _with_specs(
    session: Session, options: UpOptions, record: ClusterRecord, zones: Sequence[str]
) -> ClusterRecord:
    if "tpu" in options.roles and not record.spec("tpu"):
        spec = of_slice(session, options, zones)
        free = tuple(zone for zone in zones if zone in pricing.grant_zones(options))
        record = record.with_spec(replace(spec, grant_zones=free))
    if options.slice.count and (first := record.spec("tpu")):
        constraints.require_valid_pool(first, options.slice.count)
        record = record.with_slices(first, options.slice.count)
    if "vm" in options.roles and not record.spec("vm"):
        near = replace(options, zones=tuple(zones))
        record = record.with_spec(of_controller(session, near, record.region, record.spec("tpu")))
    return record


def _lost(session: Session, record: ClusterRecord) -> tuple[SliceId, ...]:
    def is_lost(slice_id: SliceId) -> bool:
        resource = record.resource(slice_id)
        if resource is None or resource.phase != "ready":
            return True
        seen = ResourceClient(session.cloud, record, resource).observe()
        return seen is None or seen.phase in ("lost", "deleting")

    ids = [spec.slice_id for spec in record.specs if record.status(spec.slice_id).established]
    return tuple(compress(ids, parallel_map(is_lost, ids)))


def _users_bucket(session: Session, location: Location) -> BucketInfo:
    info = session.cloud.storage.get(location.bucket)
    if info is None:
        raise errors.BadInput(
            f"There is no bucket {location.bucket}.",
            cause="--bucket must name an existing bucket.",
            remedy="Check the name, or omit --bucket and tpuctl will create one.",
        )
    return info
