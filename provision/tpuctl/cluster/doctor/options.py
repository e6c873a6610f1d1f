"""The cluster that `doctor` checks the project for. It reads the same settings as `up`."""

from dataclasses import dataclass

from tpuctl.catalog.sizes import Size, region_of
from tpuctl.config.options.option import require_known
from tpuctl.config.options.up import DOCTOR_OPTIONS, DoctorArguments
from tpuctl.config.precedence import option_values
from tpuctl.config.resolved_options import MachineOptions, sole_region
from tpuctl.config.settings import Settings
from tpuctl.config.slice_options import SliceOptions
from tpuctl.protocol.machine_spec import MachineSettings, Provisioner


@dataclass(frozen=True)
class DoctorOptions:
    region: str | None
    size: Size | None
    slices: int
    provisioner: Provisioner
    controller: bool
    network: str | None
    subnetwork: str | None
    service_account: str | None
    settings: MachineSettings
    """Without the network, which has yet to be looked up."""

    @classmethod
    def resolve(cls, settings: Settings, arguments: DoctorArguments) -> "DoctorOptions":
        require_known(arguments, DOCTOR_OPTIONS)
        values = option_values(settings, arguments)
        tpu, machines = SliceOptions.of(values), MachineOptions.of(values)
        api = tpu.api_for(tpu.size) if tpu.size else tpu.api
        one_host = tpu.size is not None and tpu.size.hosts == 1
        region = sole_region(values)
        # Of several zones, `up` tries the first one first.
        if not region and (
            zone := [*values.get("zone", ()), settings.gcloud("compute", "zone")][0]
        ):
            region = region_of(zone)
        return cls(
            region,
            tpu.size,
            tpu.count or 1,
            "node" if api != "compute" else "instance" if one_host else "group",
            "tpu_only" not in values,
            machines.network,
            machines.subnetwork,
            machines.service_account,
            machines.settings,
        )
