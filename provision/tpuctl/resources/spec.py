"""All that a create request says, from the cluster's record."""

from dataclasses import replace

from tpuctl.cloud.bodies import mark
from tpuctl.cloud.ssh_keys import with_keys
from tpuctl.cloud.values import CreateRequest
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec, ResourceRecord
from tpuctl.protocol.hosts import CONFIG_KEY, HostConfig
from tpuctl.protocol.limits import deadlines
from tpuctl.protocol.store import Location
from tpuctl.resources import bootstrap, labels

LEAST_WAIT_SECONDS = 90.0
"""Compute Engine takes no shorter wait."""


def spec_of(
    record: ClusterRecord, wish: MachineSpec, intent: ResourceRecord, location: Location
) -> CreateRequest:
    fittings = record.fittings
    config = HostConfig(
        cluster=record.name,
        cluster_id=record.id,
        project=record.project,
        zone=intent.zone,
        resource=intent.name,
        part=intent.part,
        machine=wish.machine,
        hosts=wish.hosts,
        location=location,
        deadline=_deadline(record, intent.sent_at),
        idle=record.limits.idle,
        boot_timeout=wish.boot_timeout,
        via=intent.way,
        pip_index_url=fittings.pip_index_url,
    )
    ours, metadata = (
        labels.of_machine(record.name, record.owner, record.id),
        bootstrap.metadata(config),
    )
    return CreateRequest(
        name=intent.name,
        zone=intent.zone,
        type=wish.host_type or wish.machine,
        image=wish.image,
        capacity=wish.capacity,
        service_account=record.service_account,
        labels=fittings.labels | ours,
        metadata=with_keys(fittings.metadata | metadata, record.ssh_keys),
        fittings=fittings,
        is_tpu=intent.part == "tpu",
        hosts=wish.hosts,
        topology=wish.topology,
        reservation=wish.reservation,
        disks=wish.disks,
        wait_seconds=max(LEAST_WAIT_SECONDS, intent.expires_at - intent.sent_at),
        run_seconds=wish.run_seconds,
        mark=mark(ours, {CONFIG_KEY: metadata[CONFIG_KEY]}),
    )


def _deadline(record: ClusterRecord, now: float) -> float | None:
    """As if every machine billed from now on, which errs on the safe side."""
    for intent in record.intents:
        record = record.with_intent(replace(intent, ready_at=intent.ready_at or now))
    return next((deadline.at for deadline in deadlines(record, None, now)), None)
