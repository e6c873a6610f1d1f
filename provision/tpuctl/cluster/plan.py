"""Works out what `up` would do, and what it would cost. It only reads."""

from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.cloud.values import BucketInfo
from tpuctl.cluster import accounts, directory, egress, extend, prices
from tpuctl.cluster.catalogue import Size, region_of, size_named
from tpuctl.cluster.decide import stopped_at
from tpuctl.cluster.directory import Site
from tpuctl.cluster.limit_options import DEFAULT_IDLE, LimitChange
from tpuctl.cluster.options import UpOptions
from tpuctl.cluster.placement import Placement, controller_zones, place_slice
from tpuctl.cluster.session import Session, token
from tpuctl.protocol.cluster import ClusterRecord, Limits, Part, Wish
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.limits import read_activity
from tpuctl.protocol.store import Location
from tpuctl.resources import bucket
from tpuctl.resources.machines import Resource

CONTROLLER_MACHINE = "e2-small"
CONTROLLER_IMAGE = "projects/debian-cloud/global/images/family/debian-13"


@dataclass(frozen=True)
class Blueprint:
    record: ClusterRecord
    """The live record with the new wishes in it, or a new one."""
    location: Location
    parts: tuple[Part, ...]
    """The parts that this `up` is about."""
    new: bool
    creates_bucket: bool
    leftovers: tuple[Site, ...] = ()
    """Ended clusters of this name whose hardware has yet to go."""
    warnings: tuple[str, ...] = ()
    broken: tuple[Part, ...] = ()
    """Parts that were up, and are lost."""
    limits: LimitChange = field(default_factory=LimitChange)
    """What it changes of the limits. They count from when it is carried out."""
    notify: str | None = None

    @property
    def fresh(self) -> tuple[Part, ...]:
        """The parts that have never been up. A failure takes these back, and only these."""
        return tuple(
            w.part for w in self.record.wishes if w.part in self.parts and not w.established
        )


def draw(session: Session, options: UpOptions) -> Blueprint:
    surveyed = directory.survey(session, options.name)
    for api, gap in surveyed.gaps.items():
        # Someone who brings a bucket may not be allowed to list the project's.
        if not (api == "storage" and options.bucket and isinstance(gap, errors.PermissionDenied)):
            raise gap
    sites = list(surveyed.sites)
    given = bucket.users_location(options.bucket, options.name) if options.bucket else None
    info = _users_bucket(session, given) if given else None
    if given and all(site.location != given for site in sites):
        sites.append(directory.with_record(session, Site(options.name, session.owner, given)))
    for site in sites:
        if site.live and site.require_record().tombstone is None:
            return _extend(session, options, site, given)
    return _start(session, options, sites, given, info)


def check_size(size: Size | None) -> None:
    if size and size.api != "tpu":
        raise errors.BadInput(
            f"tpuctl cannot make a {size.name} yet.",
            cause="TPU7x comes only from Compute Engine, and tpuctl uses the Cloud TPU API.",
            remedy="Pick a size from v2 to v6e: see `tpuctl sizes`.",
        )


def _start(
    session: Session,
    options: UpOptions,
    sites: list[Site],
    given: Location | None,
    info: BucketInfo | None,
) -> Blueprint:
    kept = [site for site in sites if site.bucket and site.record]
    hints = (*(info.regions if info else ()), *(s.require_record().region for s in kept))
    options = _with_default_place(session, options, hints)
    placement = _place(session, options) if "tpu" in options.parts else Placement(options.zones)
    region = placement.region if placement.zones else options.region
    if region is None:
        raise errors.BadInput(
            "Where should the VM be?",
            cause="No zone or region was given, and gcloud has no default zone.",
            remedy="Add --zone, naming the zone that the TPU will be in.",
        )
    if info and not options.allow_egress:
        egress.check(info, region)
    location = given or bucket.own_location(session.cloud.project, options.name, region)
    reused = next((site for site in sites if site.location == location), None)
    if reused and reused.owner != session.owner:
        raise _taken(reused)
    record = ClusterRecord(
        name=options.name,
        id=token(6),
        project=session.cloud.project,
        owner=session.owner,
        region=region,
        created_at=session.clock.time(),
        service_account=_service_account(session),
        limits=Limits(idle=DEFAULT_IDLE),
    )
    stranded = (
        f"{site.location.url()} keeps this name's earlier runs, and will not be used."
        for site in kept
        if site.location != location
    )
    return Blueprint(
        _with_wishes(session, options, record, placement),
        location,
        options.parts,
        new=True,
        creates_bucket=not given and not (reused and reused.bucket),
        leftovers=tuple(site for site in sites if site.live),
        warnings=(*placement.warnings, *stranded),
        limits=options.limits,
        notify=options.notify,
    )


def _extend(session: Session, options: UpOptions, site: Site, given: Location | None) -> Blueprint:
    record = site.require_record()
    if given and given != site.location:
        raise _differs(record, f"its bucket is {site.location.url()}")
    if options.region not in (None, record.region):
        raise _differs(record, f"it is in {record.region}, not {options.region}")
    options, placement = options.placed_in(record.region), Placement(options.zones)
    if wish := record.wish("tpu") if "tpu" in options.parts else None:
        _compare(session, options, record, wish)
    elif "tpu" in options.parts:
        placement = _place(session, _with_default_zone(session, options))
    record = _with_wishes(session, options, record, placement)
    limits = options.limits.unless_same(record.limits)
    broken = tuple(
        w.part for w in record.wishes if w.established and _lost(session, record, w.part)
    )
    extend.changed(_as_billed(session, site, record, broken), limits, session.clock.time())
    # A slice that a run is waiting for is being recovered. Any other is asked for anew.
    recovering = (
        "tpu" in broken and read_activity(session.store(site.location), record.first_run).busy
    )
    for lost in record.wishes:
        if (
            lost.part in broken
            and lost.part in options.parts
            and not (recovering and lost.part == "tpu")
        ):
            record = record.with_wish(replace(lost, established=False))
    return Blueprint(
        record,
        site.location,
        options.parts,
        new=False,
        creates_bucket=False,
        warnings=placement.warnings,
        broken=broken,
        limits=limits,
        notify=options.notify if options.notify != record.notify else None,
    )


def _as_billed(
    session: Session, site: Site, record: ClusterRecord, broken: tuple[Part, ...]
) -> ClusterRecord:
    store, now = session.store(site.location), session.clock.time()
    stopped = {
        intent.name: stopped_at([h.at for h in read_hosts(store, intent.name)], now, retired=False)
        for intent in record.intents
        if intent.part in broken and intent.reported
    }
    return accounts.closed(record, stopped)


def _lost(session: Session, record: ClusterRecord, part: Part) -> bool:
    intent = record.intent(part)
    if intent is None or intent.retired or not intent.reported:
        return True
    seen = Resource(session.cloud, record, intent).observe()
    return seen is None or seen.phase in ("lost", "deleting")


def _compare(session: Session, options: UpOptions, record: ClusterRecord, wish: Wish) -> None:
    if options.size and options.size.name != wish.machine:
        raise _differs(record, f"its TPU is a {wish.machine}, not a {options.size.name}")
    if (options.size or options.capacity != "on-demand") and options.capacity != wish.capacity:
        raise _differs(record, f"its TPU is {wish.capacity}, not {options.capacity}")
    if options.zones:
        asked = _place(session, replace(options, size=size_named(wish.machine))).zones
        intent = record.intent("tpu")
        if (zone := intent.zone if intent else wish.zones[0]) not in asked:
            raise _differs(record, f"its TPU is in {zone}")


def _with_default_place(session: Session, options: UpOptions, hints: tuple[str, ...]) -> UpOptions:
    options = options if options.region else _with_default_zone(session, options)
    return options.placed_in(hints[0]) if hints and not options.region else options


def _with_default_zone(session: Session, options: UpOptions) -> UpOptions:
    zone = session.settings.gcloud("compute", "zone")
    if options.zones or not zone or options.region not in (None, region_of(zone)):
        return options
    return replace(options, zones=(zone,), region=region_of(zone))


def _place(session: Session, options: UpOptions) -> Placement:
    if options.size is None:
        raise errors.BadInput(
            "Which size of TPU?",
            cause="There is no default, since the sizes differ a thousandfold in price.",
            remedy="Add --size, as in --size v2-8. `tpuctl sizes` lists them.",
        )
    return place_slice(
        session.cloud.tpu,
        options.size,
        zones=options.zones,
        region=options.region,
        exact=options.exact_zone,
        spot=options.capacity != "on-demand",
    )


def _with_wishes(
    session: Session, options: UpOptions, record: ClusterRecord, placement: Placement
) -> ClusterRecord:
    timeout = options.boot_timeout
    if "tpu" in options.parts and not record.wish("tpu") and (size := options.size):
        price = prices.tpu_price(size, record.region, spot=options.capacity != "on-demand")
        wish = Wish("tpu", size.name, size.runtime, size.hosts, placement.zones, price.hourly)
        record = record.with_wish(
            replace(wish, capacity=options.capacity, price_note=price.note, boot_timeout=timeout)
        )
    if "vm" in options.parts and not record.wish("vm"):
        everywhere, tpu = session.cloud.compute.zones(), record.wish("tpu")
        for zone in set() if tpu else set(options.zones) - set(everywhere):
            raise errors.ZoneHidden(
                f"There is no zone {zone}.",
                cause="Compute Engine does not list it for this project.",
                remedy="Check the spelling: `gcloud compute zones list`.",
            )
        zones = controller_zones(everywhere, record.region, tpu.zones if tpu else options.zones)
        price = prices.CONTROLLER
        wish = Wish("vm", CONTROLLER_MACHINE, CONTROLLER_IMAGE, 1, zones, price.hourly)
        record = record.with_wish(replace(wish, price_note=price.note, boot_timeout=timeout))
    return record


def _users_bucket(session: Session, location: Location) -> BucketInfo:
    info = session.cloud.storage.get(location.bucket)
    if info is None:
        raise errors.BadInput(
            f"There is no bucket {location.bucket}.",
            cause="--bucket takes one that exists.",
            remedy="Check the name, or leave out --bucket and tpuctl will make one.",
        )
    return info


def _service_account(session: Session) -> str:
    account = session.cloud.compute.default_service_account()
    if not account:
        raise errors.SetupError(
            f"Project {session.cloud.project} has no default Compute service account.",
            cause="The hosts run as that account.",
            remedy="Restore it with `gcloud beta iam service-accounts undelete`.",
        )
    return account


def _differs(record: ClusterRecord, how: str) -> errors.BadInput:
    return errors.BadInput(
        f"Cluster {record.name} exists already, and {how}.",
        cause="`up` never replaces what is there.",
        remedy=f"Run `tpuctl down -n {record.name}` first, or pick another --name.",
    )


def _taken(site: Site) -> errors.BadInput:
    return errors.BadInput(
        f"The name {site.name} is taken.",
        cause=f"{site.location.url()} holds the work of {site.owner} under it.",
        remedy="Pick another --name.",
    )
