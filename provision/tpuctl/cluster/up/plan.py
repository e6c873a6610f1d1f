"""Works out what `up` would do, and what it would cost. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.catalog.sizes import region_of
from tpuctl.cloud.values import BucketInfo
from tpuctl.cluster import cost, discovery, doctor, egress
from tpuctl.cluster import limits as extend
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.cluster.down.bucket import appraise
from tpuctl.cluster.up import constraints, diff, spec
from tpuctl.cluster.up.zones import Placement
from tpuctl.config.options import UpOptions
from tpuctl.config.parse import DEFAULT_IDLE, LimitChange
from tpuctl.protocol.cluster import ClusterRecord, Limits, Role
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.limits import read_activity
from tpuctl.protocol.store import Location
from tpuctl.resources import bucket
from tpuctl.resources.machines import Resource
from tpuctl.session import Session, token


@dataclass(frozen=True)
class Plan:
    record: ClusterRecord
    """The live record with the new wishes in it, or a new one."""
    location: Location
    parts: tuple[Role, ...]
    """The parts that this `up` is about."""
    new: bool
    creates_bucket: bool
    leftovers: tuple[ClusterRef, ...] = ()
    """Ended clusters of this name whose hardware has yet to go, and parked ones."""
    warnings: tuple[str, ...] = ()
    broken: tuple[Role, ...] = ()
    """Parts that were up, and are lost."""
    limits: LimitChange = field(default_factory=LimitChange)
    """What it changes of the limits. They count from when it is carried out."""
    notify: str | None = None
    wait: float = 0.0
    """How long the slice is tried for, from when it is carried out."""
    detach: bool = False
    """It returns once the controller is there to go on trying."""
    joined: tuple[Role, ...] = ()
    """Parts that the controller is already trying for, and that this `up` only waits for."""
    elsewhere: tuple[UpOptions, ...] = ()
    """The same cluster in each other region that is allowed, should this one fail."""
    blocked: errors.Placement | None = None
    """Why it is known to fail in this region, which only matters if there are others."""

    @property
    def was_up(self) -> bool:
        return any(intent.reported for intent in self.record.intents)

    @property
    def fresh(self) -> tuple[Role, ...]:
        """The parts that have never been up. A failure takes these back, and only these."""
        return tuple(
            wish.part
            for wish in self.record.wishes
            if wish.part in self.parts and not wish.established and wish.part not in self.joined
        )


def draw(session: Session, options: UpOptions) -> Plan:
    surveyed = discovery.survey(session, options.name)
    for api, gap in surveyed.gaps.items():
        # Someone who brings a bucket may not be allowed to list the project's.
        if not (api == "storage" and options.bucket and isinstance(gap, errors.PermissionDenied)):
            raise gap
    sites = list(surveyed.sites)
    given = bucket.users_location(options.bucket, options.name) if options.bucket else None
    info = _users_bucket(session, given) if given else None
    if given and all(site.location != given for site in sites):
        sites.append(discovery.with_record(session, ClusterRef(options.name, session.owner, given)))
    for site in sites:
        if site.live and (record := site.require_record()).tombstone is None:
            if not record.parked:
                return _extend(session, options, site, given)
            if site.foreign_to(session):
                raise _taken(site)
    return _start(session, options, sites, given, info)


def _start(
    session: Session,
    options: UpOptions,
    sites: list[ClusterRef],
    given: Location | None,
    info: BucketInfo | None,
) -> Plan:
    kept = [site for site in sites if site.bucket and site.record and not site.record.parked]
    hints = (*(info.regions if info else ()), *(s.require_record().region for s in kept))
    placement, region = _place(session, options, hints)
    regions = dict.fromkeys((region, *map(region_of, placement.zones), *placement.unexplored))
    for each in regions if info and not options.allow_egress else ():
        if info and (each == region or each not in placement.unexplored):
            egress.check(info, each)
    location = given or bucket.own_location(session.cloud.project, options.name, region)
    reused = next((site for site in sites if site.location == location), None)
    if reused and reused.owner != session.owner:
        raise _taken(reused)
    asked = options.machines
    network, subnetwork = doctor.resolve_network(session, asked.network, asked.subnetwork, region)
    record = ClusterRecord(
        name=options.name,
        id=token(6),
        project=session.cloud.project,
        owner=session.owner,
        region=region,
        created_at=session.clock.time(),
        service_account=doctor.hosts_account(session, asked.service_account),
        limits=Limits(idle=DEFAULT_IDLE),
        fittings=replace(asked.fittings, network=network, subnetwork=subnetwork),
    )
    # The controller cannot move its bucket, so to try every region it has to leave that behind.
    spans = (
        options.detach and options.allow_egress and not (subnetwork or asked.fittings.internal_ips)
    )
    zones = [zone for zone in placement.zones if spans or region_of(zone) == region]
    placed = replace(
        options, zones=placement.zones if not placement.unexplored else (), exact_zone=True
    )
    moves = [r for r in regions if r != region and r not in map(region_of, zones)]
    if info and not options.allow_egress:
        moves = [other for other in moves if other in info.regions]
    notes = placement.warnings
    if moves and reused and appraise(session.store(location)).only_copies:
        moves = []
        notes += (f"{location.url()} holds this name's work, so only {region} will be tried.",)
    stranded = (
        f"{site.location.url()} keeps this name's earlier runs, and will not be used."
        for site in kept
        if site.location != location
    )
    cluster_plan = Plan(
        _with_wishes(session, options, record, zones),
        location,
        options.parts,
        new=True,
        creates_bucket=not given and not (reused and reused.bucket),
        leftovers=tuple(s for s in sites if s.live or (s.record and s.record.has_secrets)),
        warnings=(*notes, *stranded),
        limits=options.limits,
        elsewhere=tuple(placed.placed_in(other) for other in moves),
        notify=options.notify,
    )
    return _checked(session, options, cluster_plan)


def _place(session: Session, options: UpOptions, hints: Sequence[str]) -> tuple[Placement, str]:
    if "tpu" in options.parts:
        placement = constraints.site_slice(session, options, hints)
        return placement, placement.region
    options = constraints.with_default_place(session, options, hints)
    if region := options.region or next(map(region_of, options.zones), None):
        return Placement(options.placed_in(region).zones), region
    raise errors.BadInput(
        "Where should the VM be?",
        cause="No zone or region was given, and gcloud has no default zone.",
        remedy="Add --zone, naming the zone that the TPU will be in.",
    )


def _extend(session: Session, options: UpOptions, site: ClusterRef, given: Location | None) -> Plan:
    record, now = site.require_record(), session.clock.time()
    diff.require_none(session, options, record, site.location, given)
    here, placement = options.placed_in(record.region), Placement(())
    if "tpu" in options.parts and not record.wish("tpu") and (former := record.former):
        if options.slice.size is None:
            again = replace(former, established=False, strikes=0, wait_until=0.0, detached=False)
            record = record.with_wish(again)
            diff.require_none(session, options, record, site.location, given)
        elif not (former.rate(former.zones[0]).hourly or options.grants or options.slice.paid):
            raise errors.BadInput(
                f"The last TPU of cluster {record.name} was free under a grant.",
                cause="No tpuctl.toml here has that grant, so this one would cost the full price.",
                remedy="Leave out --size to get the same again, run this in the grant's folder, "
                "or add --paid.",
            )
    if "tpu" in options.parts and not record.wish("tpu"):
        default = session.settings.gcloud("compute", "zone") or ""
        if (
            not (options.zones or options.region or options.grants)
            and region_of(default) == record.region
        ):
            here = replace(here, zones=(default,))
        placement = constraints.site_slice(session, here)
        if skipped := [zone for zone in options.zones if region_of(zone) != record.region]:
            note = f"The cluster is in {record.region}, so {', '.join(skipped)} will not be tried."
            placement = replace(placement, warnings=(note, *placement.warnings))
    joined = tuple(wish.part for wish in record.wishes if wish.detached and not wish.established)
    record = _with_wishes(session, here, record, placement.zones or here.zones)
    limits = options.limits.unless_same(record.limits)
    broken = tuple(
        w.part for w in record.wishes if w.established and _lost(session, record, w.part)
    )
    store = session.store(site.location)
    beats = {
        intent.name: [host.at for host in read_hosts(store, intent.name)]
        for intent in record.intents
        if intent.part in broken and intent.reported
    }
    extend.changed(cost.closed(record, beats, now), limits, now)
    # A slice that a run is waiting for is being recovered. Any other is asked for anew.
    recovering = "tpu" in broken and read_activity(store, record.first_run).busy
    for lost in record.wishes:
        if (
            lost.part in broken
            and lost.part in options.parts
            and not (recovering and lost.part == "tpu")
        ):
            record = record.with_wish(replace(lost, established=False))
    cluster_plan = Plan(
        record,
        site.location,
        options.parts,
        new=False,
        creates_bucket=False,
        warnings=placement.warnings,
        broken=broken,
        limits=limits,
        notify=options.notify if options.notify != record.notify else None,
        joined=joined,
    )
    return _checked(session, options, cluster_plan)


def _checked(session: Session, options: UpOptions, cluster_plan: Plan) -> Plan:
    record, wish = cluster_plan.record, cluster_plan.record.wish("tpu")
    if options.detach and not record.wish("vm"):
        raise errors.BadInput(
            "-d needs a controller VM.",
            cause="It is the controller that goes on trying when this command has returned.",
            remedy="Leave out --tpu-only, or run `tpuctl create-vm` first.",
        )
    wait = options.slice.wait or (wish.wait if wish and "tpu" in cluster_plan.fresh else 0.0)
    cluster_plan = replace(cluster_plan, wait=wait, detach=options.detach)
    # What was begun has been checked, and now counts against the quotas itself.
    unbegun = [part for part in cluster_plan.fresh if not record.intent(part)]
    if not unbegun:
        return cluster_plan
    limited = replace(record, limits=cluster_plan.limits.applied(record.limits, 0.0))
    try:
        warnings = doctor.preflight(session, limited, unbegun, detached=options.detach)
    except errors.Placement as error:
        if not cluster_plan.elsewhere:
            raise
        return replace(cluster_plan, blocked=error)
    if wait > (limited.limits.ttl or wait):
        warnings += ("--ttl counts from now, so it will end the wait for a slice early.",)
    return replace(cluster_plan, warnings=(*cluster_plan.warnings, *warnings))


def _with_wishes(
    session: Session, options: UpOptions, record: ClusterRecord, zones: Sequence[str]
) -> ClusterRecord:
    if "tpu" in options.parts and not record.wish("tpu"):
        record = record.with_wish(spec.of_slice(session, options, zones))
    if "vm" in options.parts and not record.wish("vm"):
        near = replace(options, zones=tuple(zones))
        record = record.with_wish(
            spec.of_controller(session, near, record.region, record.wish("tpu"))
        )
    return record


def _lost(session: Session, record: ClusterRecord, part: Role) -> bool:
    intent = record.intent(part)
    if intent is None or intent.retired or not intent.reported:
        return True
    seen = Resource(session.cloud, record, intent).observe()
    return seen is None or seen.phase in ("lost", "deleting")


def _users_bucket(session: Session, location: Location) -> BucketInfo:
    info = session.cloud.storage.get(location.bucket)
    if info is None:
        raise errors.BadInput(
            f"There is no bucket {location.bucket}.",
            cause="--bucket takes one that exists.",
            remedy="Check the name, or leave out --bucket and tpuctl will make one.",
        )
    return info


def _taken(site: ClusterRef) -> errors.BadInput:
    return errors.BadInput(
        f"The name {site.name} is taken.",
        cause=f"{site.location.url()} holds the work of {site.owner} under it.",
        remedy="Pick another --name.",
    )
