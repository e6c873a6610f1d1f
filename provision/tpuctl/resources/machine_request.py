"""Builds a machine's create request from the cluster's record."""

from dataclasses import replace

from tpuctl.cloud.create_requests import labels_as_description
from tpuctl.cloud.models import CreateRequest
from tpuctl.cloud.ssh.metadata_keys import with_keys
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import CONFIG_KEY, HostConfig
from tpuctl.protocol.limits import deadlines
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources import bootstrap, labels

MIN_WAIT_SECONDS = 90.0
"""Compute Engine accepts no shorter wait."""


def create_request(
    record: ClusterRecord, spec: MachineSpec, resource: ResourceRecord, location: Location
) -> CreateRequest:
    settings = record.settings
    config = host_config(record, spec, resource, location)
    ours, metadata = (
        labels.of_machine(record.name, record.owner, record.id),
        bootstrap.metadata(config),
    )
    return CreateRequest(
        name=resource.name,
        zone=resource.zone,
        spec=spec,
        service_account=record.service_account,
        labels=settings.labels | ours,
        metadata=with_keys(settings.metadata | metadata, record.ssh_keys),
        settings=settings,
        wait_seconds=max(MIN_WAIT_SECONDS, resource.expires_at - resource.sent_at),
        description=labels_as_description(ours, {CONFIG_KEY: metadata[CONFIG_KEY]}),
    )


def host_config(
    record: ClusterRecord, spec: MachineSpec, resource: ResourceRecord, location: Location
) -> HostConfig:
    return HostConfig(
        cluster=record.name,
        cluster_id=record.id,
        project=record.project,
        zone=resource.zone,
        resource=resource.name,
        slice_id=resource.slice_id,
        machine=spec.machine,
        hosts=spec.hosts,
        location=location,
        deadline=_deadline(record, resource.sent_at),
        idle=record.limits.idle,
        boot_timeout=spec.boot_timeout,
        provisioner=resource.provisioner,
        pip_index_url=record.settings.pip_index_url,
    )


def _deadline(record: ClusterRecord, now: float) -> float | None:
    """As if every machine billed from now on, which errs on the safe side."""
    for resource in record.resources:
        record = record.with_resource(replace(resource, ready_at=resource.ready_at or now))
    return next((deadline.at for deadline in deadlines(record, None, now)), None)
