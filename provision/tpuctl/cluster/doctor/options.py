"""The options of `doctor`: those of `up` that bear on the project, read from the same settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from tpuctl.catalog.sizes import Size, region_of, zone_named
from tpuctl.config.options import sole_region
from tpuctl.config.parse import MachineOptions, SliceOptions
from tpuctl.config.settings import Settings
from tpuctl.config.sources import Given
from tpuctl.protocol.cluster import MachineSettings, Provisioner


class DoctorArguments(TypedDict, total=False):
    """As the flags of `tpuctl doctor`. None means "take it from the settings"."""

    zone: str | Sequence[str] | None
    region: str | None
    size: str | None
    api: str | None
    network: str | None
    subnetwork: str | None
    internal_ips: bool | None
    pip_index_url: str | None
    service_account: str | None
    shielded_secure_boot: bool | None


@dataclass(frozen=True)
class DoctorOptions:
    region: str | None
    size: Size | None
    provisioner: Provisioner
    controller: bool
    network: str | None
    subnetwork: str | None
    service_account: str | None
    settings: MachineSettings
    """Without the network, which has yet to be looked up."""

    @classmethod
    def resolve(cls, settings: Settings, arguments: DoctorArguments) -> "DoctorOptions":
        given = Given(settings, {k: v for k, v in arguments.items() if v not in (None, [], ())})
        given.require_known(DoctorArguments.__annotations__)
        asked, machines = SliceOptions.parse(given), MachineOptions.parse(given)
        api, hosts = (
            asked.api_for(asked.size) if asked.size else asked.api,
            asked.size and asked.size.hosts,
        )
        return cls(
            _region(given, machines),
            asked.size,
            "node" if api != "compute" else "instance" if hosts == 1 else "group",
            not given.flag("tpu_only"),
            machines.network,
            machines.subnetwork,
            machines.service_account,
            machines.settings,
        )


def _region(given: Given, machines: MachineOptions) -> str | None:
    """That of the first place named, which is the one that `up` tries first."""
    zones = [zone_named(zone) for zone in given.words("zone")]
    if only := sole_region(given.text("region"), zones, machines.region):
        return only
    zone = next(iter(zones), None) or given.settings.gcloud("compute", "zone")
    return region_of(zone) if zone else None
