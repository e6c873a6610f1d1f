"""Narrows the zones for a TPU by the options, grants, data disks and existing buckets."""

from collections.abc import Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import FLEX_START_ZONES, region_of
from tpuctl.cloud.models import Disk
from tpuctl.cluster.up.pricing import grant_zones, rate, required_size
from tpuctl.cluster.up.zones import ComputeOffers, Offers, Placement, place_slice
from tpuctl.config import grants
from tpuctl.config.options.parsers import DiskOption
from tpuctl.config.resolved_options import UpOptions
from tpuctl.protocol.machine_spec import MAX_POOL_HOSTS, MachineSpec
from tpuctl.session import Session


def placement(session: Session, options: UpOptions, data_regions: Sequence[str] = ()) -> Placement:
    """`data_regions` are the regions where the cluster has data, best first."""
    size, requested = required_size(options), options.slice
    options, notes = _in_zone_of_disks(session, options)
    options = with_default_place(session, _within_grant(options, data_regions), data_regions)
    if requested.capacity == "reserved" and not (
        options.zones or (options.region and not requested.reservation)
    ):
        raise errors.BadInput(
            "A reserved TPU requires a zone.",
            cause="A reservation belongs to one zone, and none was given.",
            remedy="Add --zone with the reservation's zone.",
        )
    api: Offers = (
        session.cloud.tpu
        if requested.api_for(size) == "tpu"
        else ComputeOffers(session.cloud, size)
    )
    if requested.capacity == "flex-start":
        size = replace(size, zones=FLEX_START_ZONES[size.generation])
    placement = place_slice(
        api,
        size,
        zones=sorted(options.zones, key=lambda zone: region_of(zone) not in data_regions),
        region=options.region,
        exact=options.exact_zone,
        # Zones share a wait in the queue, so they must all be known beforehand.
        at_once=requested.queues(size),
        price=lambda zone: rate(options, zone).hourly,
    )
    _require_covered(options, placement.zones)
    runtime_warnings = runtimes.warnings_for(size, requested.framework, requested.runtime)
    return replace(placement, warnings=(*notes, *placement.warnings, *runtime_warnings))


def with_default_place(
    session: Session, options: UpOptions, data_regions: Sequence[str]
) -> UpOptions:
    zone = session.settings.gcloud("compute", "zone")
    if options.zones or options.region:
        return options
    if zone:
        return replace(options, zones=(zone,), region=region_of(zone))
    return options.placed_in(data_regions[0]) if data_regions else options


def require_valid_pool(spec: MachineSpec, slices: int) -> None:
    if slices > (most := max(1, MAX_POOL_HOSTS // spec.hosts)):
        raise errors.BadInput(
            f"A pool cannot have {slices} slices of size {spec.machine}.",
            cause=f"That is {slices * spec.hosts:,} hosts, and the limit is {MAX_POOL_HOSTS:,}.",
            remedy=f"Use --slices {most}, and a second cluster for the rest.",
        )
    for disk in spec.disks:
        if slices > 1 and not disk.read_only:
            raise errors.BadInput(
                f"The disk {disk.name} cannot be attached to {slices} slices.",
                cause="It is attached for writing, and several TPUs can share it only for reading.",
                remedy=f"Create the cluster with --data-disk source={disk.name},mode=read-only.",
            )


def check_uncontrolled(spec: MachineSpec) -> str:
    """Return the warning for a pool with no controller, or raise if it could not work."""
    if spec.queue:
        raise errors.BadInput(
            "Several slices from Google's queue require a controller VM.",
            cause="They can arrive hours apart, when this command has long exited.",
            remedy="Remove --tpu-only, or run `tpuctl create-vm` first.",
        )
    return (
        "With no controller VM, a slice that idles or is lost comes back only while `run` or "
        "`logs -f` is running."
    )


def _within_grant(options: UpOptions, data_regions: Sequence[str]) -> UpOptions:
    if not options.grants or options.slice.paid or options.zones:
        _require_covered(options, options.zones)
        return options
    free = [zone for zone in grant_zones(options) if options.region in (None, region_of(zone))]
    if not free:
        raise _not_covered(options, [options.region] if options.region else [])
    return replace(options, zones=tuple([z for z in free if region_of(z) in data_regions] or free))


def _require_covered(options: UpOptions, zones: Sequence[str]) -> None:
    paying = [zone for zone in zones if zone not in grant_zones(options)]
    if paying and options.grants and not options.slice.paid:
        raise _not_covered(options, paying)


def _not_covered(options: UpOptions, where: Sequence[str]) -> errors.BadInput:
    capacity = options.slice.capacity or "on-demand"
    size = required_size(options)
    return grants.outside(options.grants, size, capacity, options.slice.api_for(size), where)


def _in_zone_of_disks(session: Session, options: UpOptions) -> tuple[UpOptions, tuple[str, ...]]:
    """Restrict the TPU to the zone of its data disks."""
    if not options.slice.disks:
        return options, ()
    zonal = [disk for disk in session.cloud.compute.disks()[0] if not disk.regional]
    allowed = [
        d
        for d in zonal
        if d.zone in options.zones
        or (not options.zones and options.region in (None, region_of(d.zone)))
    ]
    places = [_zones_of(session, wanted, zonal, allowed) for wanted in options.slice.disks]
    shared = set.intersection(*places)
    if len(shared) != 1:
        raise errors.BadInput(
            "The data disks must be in exactly one zone.",
            cause=f"Disks with those names are in {', '.join(sorted(set.union(*places)))}.",
            remedy="Use disks in one zone, and pick it with --zone.",
        )
    zone = shared.pop()
    notes = (f"The data disk is in {zone}, so no other zone will be tried.",)
    pinned = replace(options, zones=(zone,), region=region_of(zone), exact_zone=True)
    return pinned, notes if len(options.zones) != 1 else ()


def _zones_of(
    session: Session, wanted: DiskOption, disks: Sequence[Disk], allowed: Sequence[Disk]
) -> set[str]:
    ours = wanted.project in (None, session.cloud.project)
    named = [d for d in disks if ours and d.name == wanted.name and wanted.zone in (None, d.zone)]
    if usable := {disk.zone for disk in named if disk in allowed}:
        return usable
    raise errors.BadInput(
        f"The disk {wanted.name} cannot be attached.",
        cause=f"It is in {named[0].zone}, and a TPU can attach only disks in its own zone."
        if named
        else f"Project {session.cloud.project} has no such zonal disk.",
        remedy=f"Use --zone {named[0].zone}." if named else "See `gcloud compute disks list`.",
    )
