"""The options of `up` as the cluster record stores them, for the plan and for comparing."""

from typing import Any

from tpuctl.catalog import topology
from tpuctl.catalog.sizes import Size, size_named
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.resolved_options import UpOptions
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import DataDisk


def requested(options: UpOptions, size: Size, api: str) -> dict[str, Any]:
    """The options that are set, with those that depend on the TPU's size and API completed."""
    values = dict(options.values)
    if options.slice.runtime and api == "compute":
        values["runtime_version"] = topology.image(size, options.slice.runtime)
    if options.slice.disks:
        # Writable if one host has the disk to itself, unless the option gives a mode.
        shared = size.hosts * (options.slice.count or 1) > 1
        values["data_disk"] = tuple(
            DataDisk(disk.name, shared if disk.read_only is None else disk.read_only)
            for disk in options.slice.disks
        )
    return values


def recorded(record: ClusterRecord) -> dict[str, Any]:
    """The value that the cluster has for each option that the record stores."""
    parts = {"cluster": record, "settings": record.settings, "spec": record.spec("tpu")}
    places = {name: option.stored_as.partition(".") for name, option in UP_OPTIONS.items()}
    implied = _defaults(record)
    return {
        name: getattr(parts[part], field) or implied.get(name)
        for name, (part, _, field) in places.items()
        if parts.get(part)
    }


def not_default(record: ClusterRecord) -> dict[str, str]:
    defaults = _defaults(record)
    return {
        name: UP_OPTIONS[name].text_of(value)
        for name, value in recorded(record).items()
        if value and value != defaults.get(name)
    }


def _defaults(record: ClusterRecord) -> dict[str, str]:
    project, network = f"projects/{record.project}", record.settings.network.rpartition("/")[2]
    defaults = {
        "network": f"{project}/global/networks/default",
        "subnetwork": f"{project}/regions/{record.region}/subnetworks/{network or 'default'}",
    }
    if record.service_account.endswith("-compute@developer.gserviceaccount.com"):
        defaults["service_account"] = record.service_account
    if spec := record.spec("tpu"):
        size = size_named(spec.machine)
        image = size.runtime if spec.api == "tpu" else topology.image(size, None)
        defaults |= {"runtime_version": image, "topology": topology.default_topology(size)}
    return defaults
