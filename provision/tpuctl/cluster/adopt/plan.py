"""Works out what `up --adopt` would do. It only reads, and so does not log in to the hosts."""

from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.cloud.models import NodeDetails
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims, node
from tpuctl.cluster.adopt.claims import Claim
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import with_limits
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.up import pricing
from tpuctl.cluster.up.plan import Plan
from tpuctl.config import grants
from tpuctl.config.resolved_options import UpOptions
from tpuctl.config.slice_options import SliceOptions
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HEARTBEAT_TIMEOUT_SECONDS, read_hosts
from tpuctl.protocol.machine_spec import ExternalTpu, MachineSettings, MachineSpec
from tpuctl.resources import bucket
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session, token


def make(session: Session, options: UpOptions) -> Plan:
    discovered = lookup.discover(session)
    if "bucket" in discovered.gaps:
        raise discovered.gaps["bucket"]
    details = node.find(session, options.values["adopt"], options.zones, discovered)
    warnings = node.require_fit(session, details)
    tpu, region = details.machine, region_of(details.machine.zone)
    location = bucket.own_location(session.cloud.project, options.name, region)
    claim = Claim(options.name, location.bucket, tpu.name, tpu.zone, tpu.id)
    if other := claims.rival(discovered.refs, claim):
        raise already_adopted(claim, other)
    spec = _spec(options, details)
    runtimes.require_fit(options.slice.framework, spec)
    if (asked := options.slice.size) and asked.name != spec.machine:
        warnings.append(
            f"Your settings or job ask for a {asked.name}, but this is a {spec.machine}."
        )
    refs = [ref for ref in discovered.refs if ref.name == options.name]
    for ref in refs:
        if ref.live and (record := ref.require_record()).tombstone is None:
            if record.external and record.external.id == tpu.id:
                return _existing_cluster(session, options, ref, spec, warnings)
            if not _has_lost_its_tpu(session, record):
                raise errors.BadInput(
                    f"Cluster {ref.name} already exists, without TPU {tpu.name}.",
                    cause="A cluster that adopts a TPU has no other machine.",
                    remedy=f"Choose another --name, or run `tpuctl down -n {ref.name}` first.",
                )
    leftovers = [r for r in refs if r.live or claims.in_bucket(r) or _has_secrets(r)]
    reused = next((ref for ref in refs if ref.location == location), None)
    for ref in (*leftovers, *filter(None, [reused])):
        if ref.owner != session.owner:
            raise lookup.name_taken(ref)
    record = ClusterRecord(
        name=options.name,
        id=token(6),
        project=session.cloud.project,
        owner=session.owner,
        owner_account=session.account,
        region=region,
        created_at=session.clock.time(),
        service_account=_service_account(session, details),
        specs=(spec,),
        settings=_settings(options, details),
    )
    return Plan(
        record,
        location,
        ("tpu",),
        new=True,
        creates_bucket=not (reused and reused.bucket),
        leftovers=tuple(leftovers),
        warnings=tuple(warnings),
        limits=replace(options.limits, grant_ends_at=_grant_end(options, spec)),
        notify=options.notify,
    )


def already_adopted(claim: Claim, other: ClusterRef) -> errors.Conflict:
    return errors.Conflict(
        f"Cannot adopt TPU {claim.tpu}.",
        cause=f"Cluster {other.name}, of {other.owner_account}, has already adopted it.",
        remedy=f"Use that cluster, with -n {other.name}, or run `tpuctl down -n {other.name}`.",
    )


def _existing_cluster(
    session: Session, options: UpOptions, ref: ClusterRef, spec: MachineSpec, warnings: list[str]
) -> Plan:
    record, now = ref.require_record(), session.clock.time()
    Integrity.of(session, ref).require(record)
    index = options.machines.settings.pip_index_url
    if index and index != record.settings.pip_index_url:
        raise errors.BadInput(
            f"Cluster {record.name} already exists, with different options.",
            cause=f"--pip-index-url is {record.settings.pip_index_url or 'not set'}.",
            remedy=f"Run `tpuctl down -n {record.name}` first. That does not delete the TPU.",
        )
    limits = replace(options.limits, grant_ends_at=_grant_end(options, spec))
    limits = limits.unless_same(record.limits)
    with_limits(record, limits, now)
    store = session.store(ref.location)
    hosts = [host for resource in record.tpus for host in read_hosts(store, resource.name)]
    alive = sum(now <= host.at + HEARTBEAT_TIMEOUT_SECONDS for host in hosts)
    return Plan(
        record,
        ref.location,
        ("tpu",),
        new=False,
        creates_bucket=False,
        warnings=tuple(warnings),
        lost=("tpu",) * (alive < spec.hosts),
        limits=limits,
        notify=options.notify if options.notify != record.notify else None,
        bucket=ref.bucket,
        slices_before=1,
    )


def _spec(options: UpOptions, details: NodeDetails) -> MachineSpec:
    tpu = details.machine
    size = size_named(tpu.type)
    priced = replace(options, slice=SliceOptions(size, details.capacity))
    rate = pricing.rate(priced, tpu.zone)
    return MachineSpec(
        "tpu",
        size.name,
        details.runtime,
        len(tpu.addresses),
        (tpu.zone,),
        rate.hourly,
        capacity=details.capacity,
        price_note=rate.note,
        boot_timeout=options.boot_timeout,
        grant_zones=(tpu.zone,) * (tpu.zone in pricing.grant_zones(priced)),
        external=ExternalTpu(tpu.name, tpu.id, tpu.parent),
    )


def _settings(options: UpOptions, details: NodeDetails) -> MachineSettings:
    return MachineSettings(
        network=details.network,
        subnetwork=details.subnetwork,
        internal_ips=not any(address.external for address in details.machine.addresses),
        pip_index_url=options.machines.settings.pip_index_url,
    )


def _service_account(session: Session, details: NodeDetails) -> str:
    if "@" in details.service_account:
        return details.service_account
    if account := session.cloud.compute.default_service_account():
        return account
    raise errors.SetupError(
        f"Cannot adopt TPU {details.machine.name}.",
        cause="It has no service account, so its hosts could not use a bucket.",
        remedy="Create the TPU again with --service-account.",
    )


def _grant_end(options: UpOptions, spec: MachineSpec) -> float | None:
    return grants.ends_at(options.valid_grants, spec)


def _has_secrets(ref: ClusterRef) -> bool:
    return ref.record is not None and ref.record.has_secrets


def _has_lost_its_tpu(session: Session, record: ClusterRecord) -> bool:
    """For good: one that is only stopped may come back, and the cluster's run with it."""
    if record.external is None:
        return False
    seen = [ResourceClient(session.cloud, record, each).observe() for each in record.tpus]
    return all(not each or each.state in ("PREEMPTED", "TERMINATED", "DELETING") for each in seen)
