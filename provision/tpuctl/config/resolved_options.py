"""The checked options of one `up`, in the form that planning uses. options/up.py declares them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tpuctl.catalog.sizes import region_of
from tpuctl.config import adoption, grants
from tpuctl.config.grants import Grant
from tpuctl.config.limit_change import LimitChange
from tpuctl.config.names import as_name, default_name
from tpuctl.config.options.option import require_known
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.precedence import option_values, stored_fields
from tpuctl.config.settings import Settings
from tpuctl.config.slice_options import SliceOptions
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import ROLES, MachineSettings, Role

DEFAULT_BOOT_TIMEOUT = 600.0


@dataclass(frozen=True)
class MachineOptions:
    network: str | None
    subnetwork: str | None
    service_account: str | None
    controller_type: str | None
    settings: MachineSettings
    """Without the network and subnetwork, whose full paths have yet to be looked up."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "MachineOptions":
        fields = stored_fields(values, "settings")
        return cls(
            fields.pop("network", None),
            fields.pop("subnetwork", None),
            values.get("service_account"),
            values.get("machine_type"),
            MachineSettings(**fields),
        )


@dataclass(frozen=True)
class UpOptions:
    values: Mapping[str, Any]
    """Every option that is set, by its name in the table."""
    flags: frozenset[str]
    """Those that were given to this very command."""
    name: str
    roles: tuple[Role, ...]
    slice: SliceOptions
    machines: MachineOptions
    grants: tuple[Grant, ...]
    valid_grants: tuple[Grant, ...]
    """The grants that are for this project and have not expired."""
    zones: tuple[str, ...]
    region: str | None
    """Set if the options allow only one region."""
    exact_zone: bool
    detach: bool
    bucket: str | None
    allow_egress: bool
    boot_timeout: float
    limits: LimitChange
    notify: str | None
    restores_pool: bool = True
    """Whether to bring back a live pool's missing slices, or leave that to its queue."""

    @classmethod
    def resolve(
        cls,
        settings: Settings,
        arguments: Mapping[str, Any],
        job_file: Mapping[str, Any] | None = None,
    ) -> "UpOptions":
        require_known(arguments, UP_OPTIONS)
        values = option_values(settings, arguments, job_file)
        if "adopt" in values:
            adoption.refuse_conflicts(
                {name: values.get(name) for name in arguments if arguments[name]}
            )
        roles = _roles(values, arguments)
        return cls(
            values=values,
            flags=frozenset(name for name in values if arguments.get(name)),
            name=values.get("name") or as_name(values.get("adopt") or default_name()),
            roles=roles,
            slice=SliceOptions.of(values) if "tpu" in roles else SliceOptions(),
            machines=MachineOptions.of(values),
            grants=grants.parse(settings.option("grant"), settings.project_file.get("project")),
            valid_grants=(),
            zones=values.get("zone", ()),
            region=sole_region(values),
            exact_zone="exact_zone" in values,
            detach="detach" in values and "tpu" in roles,
            bucket=values.get("bucket"),
            allow_egress="allow_egress" in values,
            boot_timeout=values.get("boot_timeout", DEFAULT_BOOT_TIMEOUT),
            limits=LimitChange(values.get("idle"), values.get("ttl"), values.get("budget")),
            notify=values.get("notify"),
        )

    def in_project(self, project: str, now: float) -> "UpOptions":
        valid = tuple(grant for grant in self.grants if grant.applies(project, now))
        return replace(self, valid_grants=valid)

    def adopting(self, tpu: str, zone: str) -> "UpOptions":
        """For a cluster that turns out to have adopted that TPU."""
        adoption.refuse_conflicts({name: self.values[name] for name in self.flags}, self.name)
        zones = self.zones if "zone" in self.flags else (zone,)
        return replace(self, values={**self.values, "adopt": tpu}, zones=zones)

    def placed_in(self, region: str) -> "UpOptions":
        zones = tuple(zone for zone in self.zones if region_of(zone) == region)
        return replace(self, region=region, zones=zones)


def _roles(values: Mapping[str, Any], arguments: Mapping[str, Any]) -> tuple[Role, ...]:
    only = [role for role in ROLES if f"{role}_only" in values]
    if not only:
        return ROLES
    # Only flags conflict: one tpuctl.toml serves both `create-vm` and `create-tpu`.
    given = (UP_OPTIONS[name] for name, value in arguments.items() if value)
    conflicts = [option.flag for option in given if option.role not in (None, only[0])]
    if conflicts or len(only) > 1:
        raise BadInput(
            f"{[*conflicts, '--vm-only'][0]} and --{only[0]}-only cannot be used together.",
            cause=f"--{only[0]}-only leaves out the machine that the other option is for.",
            remedy="Remove one of them.",
        )
    return (only[0],)


def sole_region(values: Mapping[str, Any]) -> str | None:
    """The region that the cluster must be in, if the options allow only one."""
    subnetwork = re.search(r"regions/([^/]+)/subnetworks/", values.get("subnetwork", ""))
    required = {values.get("region"), subnetwork and subnetwork[1].lower()} - {None}
    regions = sorted({*map(region_of, values.get("zone", ())), *map(str, required)})
    if required and len(regions) > 1:
        raise BadInput(
            f"A cluster cannot be in both {' and '.join(regions)}.",
            cause=f"{'--subnetwork' if subnetwork else '--region'} ties it to one region.",
            remedy="Name only zones of that region.",
        )
    return regions[0] if len(regions) == 1 else None
