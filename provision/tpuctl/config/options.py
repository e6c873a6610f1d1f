"""The options of `up`, completed from the settings and checked before any call to Google."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from tpuctl.catalog.sizes import REGION, region_of, zone_named
from tpuctl.config import grants
from tpuctl.config.grants import Grant
from tpuctl.config.names import cluster_name, default_name
from tpuctl.config.parse import LimitChange, MachineOptions, SliceOptions
from tpuctl.config.settings import Settings
from tpuctl.config.sources import Given, flag_of
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import ROLES, Role

_OF_THE_SLICE = (
    *("size", "topology", "spot", "preemptible", "reserved", "reservation", "flex_start", "queue"),
    *(
        "api",
        "wait",
        "detach",
        "max_run_duration",
        "runtime_version",
        "data_disk",
        "framework",
        "on_demand",
    ),
)


class UpArguments(TypedDict, total=False):
    """As the flags of `tpuctl up`. None means "take it from the settings"."""

    name: str | None
    size: str | None
    zone: str | Sequence[str] | None
    region: str | None
    exact_zone: bool | None
    spot: bool | None
    preemptible: bool | None
    tpu_only: bool | None
    vm_only: bool | None
    bucket: str | None
    allow_egress: bool | None
    boot_timeout: str | float | None
    idle: str | float | None
    ttl: str | float | None
    budget: str | float | None
    notify: str | None
    on_demand: bool | None
    reserved: bool | None
    reservation: str | None
    flex_start: bool | None
    max_run_duration: str | float | None
    queue: bool | None
    wait: str | float | None
    detach: bool | None
    paid: bool | None
    api: str | None
    topology: str | None
    framework: str | None
    runtime_version: str | None
    data_disk: str | Sequence[str] | None
    machine_type: str | None
    network: str | None
    subnetwork: str | None
    internal_ips: bool | None
    pip_index_url: str | None
    service_account: str | None
    shielded_secure_boot: bool | None
    labels: Mapping[str, str] | str | Sequence[str] | None
    tags: str | Sequence[str] | None
    metadata: Mapping[str, str] | str | Sequence[str] | None


@dataclass(frozen=True)
class UpOptions:
    name: str
    roles: tuple[Role, ...]
    slice: SliceOptions
    machines: MachineOptions
    grants: tuple[Grant, ...]
    valid_grants: tuple[Grant, ...]
    """Those that hold for the project today."""
    """Those of them that are over, or another project's. They make nothing free."""
    zones: tuple[str, ...]
    region: str | None
    """The one that it must be in, if the options leave only one."""
    exact_zone: bool
    detach: bool
    bucket: str | None
    allow_egress: bool
    boot_timeout: float
    limits: LimitChange
    notify: str | None

    @classmethod
    def resolve(cls, settings: Settings, arguments: UpArguments) -> "UpOptions":
        given = Given(settings, {k: v for k, v in arguments.items() if v not in (None, [], ())})
        given.require_known(UpArguments.__annotations__)
        zones = tuple(dict.fromkeys(map(zone_named, given.words("zone"))))
        roles, machines = _roles(given), MachineOptions.parse(given)
        return cls(
            name=cluster_name(given.text("name")) or default_name(),
            roles=roles,
            slice=SliceOptions.parse(given) if "tpu" in roles else SliceOptions(),
            machines=machines,
            grants=grants.parse(settings.option("grant"), settings.project_file.get("project")),
            valid_grants=(),
            zones=zones,
            region=sole_region(given.text("region"), zones, machines.region),
            exact_zone=given.flag("exact_zone"),
            detach=given.flag("detach") and "tpu" in roles,
            bucket=given.text("bucket"),
            allow_egress=given.flag("allow_egress"),
            boot_timeout=given.seconds("boot_timeout") or 600.0,
            limits=LimitChange.parse(
                given.length("idle"), given.length("ttl"), given.get("budget")
            ),
            notify=_notify(given.text("notify")),
        )

    def in_project(self, project: str, now: float) -> "UpOptions":
        valid = tuple(grant for grant in self.grants if grant.holds(project, now))
        return replace(self, valid_grants=valid)

    def placed_in(self, region: str) -> "UpOptions":
        zones = tuple(zone for zone in self.zones if region_of(zone) == region)
        return replace(self, region=region, zones=zones)


def _roles(given: Given) -> tuple[Role, ...]:
    tpu_only, vm_only = given.flag("tpu_only"), given.flag("vm_only")
    # Only flags: one tpuctl.toml serves both `create-vm` and `create-tpu`.
    others = (*_OF_THE_SLICE, "tpu_only") if vm_only else ("machine_type",) if tpu_only else ()
    clashes = (o for o in others if given.arguments.get(o) or (o == "tpu_only" and tpu_only))
    if clash := next(clashes, None):
        raise BadInput(
            f"{flag_of(clash)} and {'--vm-only' if vm_only else '--tpu-only'} do not go together.",
            cause="One leaves out what the other asks for.",
            remedy="Leave out one of them.",
        )
    return ("tpu",) if tpu_only else ("vm",) if vm_only else ROLES


def _notify(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[!-~]+", url):
        raise BadInput(
            f"--notify cannot be {url!r}.",
            cause="It takes the http or https URL to post JSON to.",
            remedy="Give a webhook's whole address, such as https://hooks.slack.com/services/...",
        )
    return url


def sole_region(given: str | None, zones: Sequence[str], of_subnetwork: str | None) -> str | None:
    if given and not re.fullmatch(REGION, given.lower()):
        raise BadInput(
            f"{given!r} is not a region.",
            cause="A region looks like us-central1.",
            remedy="For one zone, use --zone.",
        )
    binding = {region.lower() for region in (given, of_subnetwork) if region}
    regions = sorted({*map(region_of, zones), *binding})
    if binding and len(regions) > 1:
        raise BadInput(
            f"A cluster cannot be in both {' and '.join(regions)}.",
            cause=f"{'--subnetwork' if of_subnetwork else '--region'} ties it to one region.",
            remedy="Name zones of that region, or give only --zone flags.",
        )
    return regions[0] if len(regions) == 1 else None
