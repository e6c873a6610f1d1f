"""How an `up` differs from the live cluster. An option that is not given is no difference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tpuctl import errors, units
from tpuctl.catalog import runtimes, topology
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.cluster import doctor
from tpuctl.cluster.up import constraints
from tpuctl.cluster.up.spec import disks as disks_asked_for
from tpuctl.config.options import UpOptions
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec
from tpuctl.session import Session

_Row = tuple[str, object, object]
"""What it is, what the cluster has, and what was asked for."""


def require_none(
    session: Session,
    options: UpOptions,
    record: ClusterRecord,
    location: Location,
    given: Location | None,
) -> None:
    rows: list[_Row] = [("its bucket is", location.url(), given and given.url())]
    rows += (*_of_place(options, record), *_of_machines(session, options, record))
    if spec := record.spec("tpu") if "tpu" in options.roles else None:
        runtimes.require_fit(options.slice.framework, spec)
        rows += _of_slice(options, spec)
        if not any(_differs(row) for row in rows):
            rows += _of_zone(session, options, record, spec)
    found = [f"{row[0]} {_said(row[1])}, not {_said(row[2])}" for row in rows if _differs(row)]
    if found:
        lines = [f"Also, {difference}." for difference in found[1:]]
        raise errors.BadInput(
            f"Cluster {record.name} exists already, and {found[0]}.",
            cause="\n".join([*lines, "`up` never replaces what is there."]),
            remedy=f"Run `tpuctl down -n {record.name}` first, or pick another --name.",
        )


def _differs(row: _Row) -> bool:
    return bool(row[2]) and row[1] != row[2]


def _of_place(options: UpOptions, record: ClusterRecord) -> Iterator[_Row]:
    regions = [options.region] if options.region else sorted(set(map(region_of, options.zones)))
    spec = record.spec("tpu")
    if not {record.region, *map(region_of, spec.zones if spec else ())} & set(regions):
        yield "it is in", record.region, " or ".join(regions)


def _of_machines(session: Session, options: UpOptions, record: ClusterRecord) -> Iterator[_Row]:
    asked, has, controller = options.machines, record.settings, record.spec("vm")
    if (asked.network or asked.subnetwork) and options.region in (None, record.region):
        network, subnetwork = doctor.resolve_network(
            session, asked.network, asked.subnetwork, record.region
        )
        usual = f"projects/{record.project}/global/networks/default"
        yield "its network is", has.network or usual, network
        usual = f"projects/{record.project}/regions/{record.region}/subnetworks/"
        automatic = usual + (has.network.rpartition("/")[2] or "default")
        yield "its subnetwork is", has.subnetwork or automatic, subnetwork
    if account := asked.service_account:
        whole = account if "@" in account else f"{account}@{record.project}.iam.gserviceaccount.com"
        yield "its machines run as", record.service_account, whole
    if controller:
        yield "its controller is", controller.machine, asked.controller_type
    wanted = asked.settings
    yield (
        "its addresses are",
        _either(has.internal_ips, "internal", "external"),
        wanted.internal_ips and "internal",
    )
    yield "its Secure Boot is", _either(has.secure_boot, "on", "off"), wanted.secure_boot and "on"
    yield "its package index is", has.pip_index_url or "PyPI", wanted.pip_index_url
    yield "its labels are", has.labels, wanted.labels
    yield "its tags are", has.tags, wanted.tags
    # By key, since a value may be long, or not for the screen.
    if wanted.metadata and wanted.metadata != has.metadata:
        keys = {key for key, _ in wanted.metadata.items() ^ has.metadata.items()}
        yield f"its metadata ({', '.join(sorted(keys))}) is", "as it was made", "as given now"


def _of_slice(options: UpOptions, spec: MachineSpec) -> Iterator[_Row]:
    asked, size = options.slice, size_named(spec.machine)
    yield "its TPU is", f"a {spec.machine}", asked.size and f"a {asked.size.name}"
    yield "its TPU is", spec.capacity, asked.capacity or (asked.size and "on-demand")
    yield "its TPU comes from --api", spec.api, asked.api
    yield (
        "its TPU is",
        _either(spec.queue, "queued", "asked for directly"),
        asked.queue and "queued",
    )
    yield "its reservation is", spec.reservation, asked.reservation
    yield "its topology is", spec.topology or topology.usual_topology(size), asked.topology
    duration = asked.run_seconds and units.duration(asked.run_seconds)
    yield "its run duration is", units.duration(spec.run_seconds), duration
    runtime = asked.runtime
    if runtime and spec.api == "compute":
        runtime = topology.image(size, runtime)
    yield "its runtime is", spec.image, runtime
    disks = [
        [f"{disk.name} ({_either(disk.read_only, 'read-only', 'read-write')})" for disk in some]
        for some in (spec.disks, disks_asked_for(options, spec.hosts))
    ]
    yield "its data disks are", sorted(disks[0]), sorted(disks[1])


def _of_zone(
    session: Session, options: UpOptions, record: ClusterRecord, spec: MachineSpec
) -> Iterator[_Row]:
    resource = record.resource("tpu") if record.status("tpu").established else None
    if not options.zones or (resource and resource.zone in options.zones):
        return
    # The zone that was asked for may lack the size, and have led to another.
    same = replace(options.slice, size=size_named(spec.machine), api=spec.api, paid=True)
    placed = constraints.placement(session, replace(options, slice=same)).zones
    near = {zone for zone in placed if region_of(zone) in map(region_of, spec.zones)}
    if resource and resource.zone not in near:
        yield "its TPU is in", resource.zone, " or ".join(options.zones)
    elif not resource and near != set(spec.zones):
        yield "its TPU is being tried for in", " or ".join(spec.zones), " or ".join(placed)


def _either(condition: bool, yes: str, no: str) -> str:
    return yes if condition else no


def _said(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in sorted(value.items())]
    if isinstance(value, Sequence) and not isinstance(value, str):
        value = " ".join(value)
    return str(value or "none")
