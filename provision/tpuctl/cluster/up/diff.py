"""Refuses an `up` whose options differ from the existing cluster's. Unset options never differ."""

from collections.abc import Iterator
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.cluster.doctor.network_names import resolve_network
from tpuctl.cluster.up import constraints, stored_options
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.resolved_options import UpOptions
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.session import Session

_Row = tuple[str, object, object]
"""What is compared, what the cluster has, and what was requested, if anything."""


def require_none(
    session: Session,
    options: UpOptions,
    record: ClusterRecord,
    location: Location,
    given: Location | None,
) -> None:
    rows: list[_Row] = [("--bucket", location.url(), given and given.url())]
    rows += _region(options, record)
    if controller := record.spec("vm"):
        rows.append(("--machine-type", controller.machine, options.machines.controller_type))
    if spec := record.spec("tpu") if "tpu" in options.roles else None:
        runtimes.require_fit(options.slice.framework, spec)
        rows += _hardware(options, spec)
    differences = [*_describe(rows), *_stored_options(session, options, record, spec)]
    if spec and not differences:
        differences += _describe(list(_zone(session, options, record, spec)))
    if differences:
        raise errors.BadInput(
            f"Cluster {record.name} already exists, with different options.",
            cause="\n".join(differences),
            remedy=f"`up` never replaces a cluster. Run `tpuctl down -n {record.name}` first, or "
            "choose another --name.",
        )


def _describe(rows: list[_Row]) -> list[str]:
    return [
        f"{what} is {has or 'not set'}, but you asked for {wanted}."
        for what, has, wanted in rows
        if wanted and has != wanted
    ]


def _stored_options(
    session: Session, options: UpOptions, record: ClusterRecord, spec: MachineSpec | None
) -> Iterator[str]:
    if spec:
        # A disk's mode was chosen for the number of slices that the cluster had then.
        count = 2 if all(disk.read_only for disk in spec.disks) else 1
        options = replace(options, slice=replace(options.slice, count=count))
        wanted = stored_options.requested(options, size_named(spec.machine), spec.api)
    else:
        wanted = {n: v for n, v in options.values.items() if UP_OPTIONS[n].role != "tpu"}
    network, subnetwork = wanted.pop("network", None), wanted.pop("subnetwork", None)
    if (network or subnetwork) and options.region in (None, record.region):
        paths = resolve_network(session, network, subnetwork, record.region)
        wanted["network"], wanted["subnetwork"] = paths
    if "@" not in wanted.get("service_account", "@"):
        wanted["service_account"] += f"@{record.project}.iam.gserviceaccount.com"
    for name, has in stored_options.recorded(record).items():
        option, value = UP_OPTIONS[name], wanted.get(name)
        if value and _unordered(value) != _unordered(has):
            row = (option.flag, has and option.text_of(has), option.text_of(value))
            # Some values are not for the screen, so both may be shown alike.
            yield from _describe([row]) or [f"{option.flag} has other values than you asked for."]


def _unordered(value: object) -> object:
    return set(value) if isinstance(value, tuple) else value


def _region(options: UpOptions, record: ClusterRecord) -> Iterator[_Row]:
    regions = [options.region] if options.region else sorted(set(map(region_of, options.zones)))
    spec = record.spec("tpu")
    if not {record.region, *map(region_of, spec.zones if spec else ())} & set(regions):
        yield "The region", record.region, " or ".join(regions)


def _hardware(options: UpOptions, spec: MachineSpec) -> Iterator[_Row]:
    wanted = options.slice
    yield "--size", spec.machine, wanted.size and wanted.size.name
    yield "The capacity type", spec.capacity, wanted.capacity or (wanted.size and "on-demand")
    yield "--api", spec.api, wanted.api
    yield "--queue", spec.queue and "true", wanted.queue and "true"


def _zone(
    session: Session, options: UpOptions, record: ClusterRecord, spec: MachineSpec
) -> Iterator[_Row]:
    zones = sorted({tpu.zone for tpu in record.tpus if record.status("tpu").established})
    if not options.zones or set(zones) & set(options.zones):
        return
    # The requested zone may not offer the size, and the first `up` may have used another.
    same = replace(options.slice, size=size_named(spec.machine), api=spec.api, paid=True)
    placed = constraints.placement(session, replace(options, slice=same)).zones
    near = {zone for zone in placed if region_of(zone) in map(region_of, spec.zones)}
    if zones and near.isdisjoint(zones):
        yield "The TPU's zone", " and ".join(zones), " or ".join(options.zones)
    elif not zones and near != set(spec.zones):
        yield "The zone being tried", " or ".join(spec.zones), " or ".join(placed)
