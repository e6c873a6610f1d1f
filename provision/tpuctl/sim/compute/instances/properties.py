"""Validates the properties that instances and templates share: those that need no zone."""

from dataclasses import dataclass

from tpuctl.sim.compute.catalog import IMAGE_GB, find_image
from tpuctl.sim.compute.instances.scheduling import Scheduling, validate_scheduling
from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import (
    ApiError,
    invalid_field,
    not_found,
    not_simulated,
    reject_unsimulated,
)
from tpuctl.sim.iam.auth import DEFAULT_SERVICE_ACCOUNT, Iam
from tpuctl.sim.machines.fleet import Fleet

_NAME_RULE = f"Must be a match of regex '(?:{validation.NAME.pattern})'"
_SHIELDED_DEFAULTS = {
    "enableSecureBoot": False,
    "enableVtpm": True,
    "enableIntegrityMonitoring": True,
}


@dataclass(frozen=True)
class Properties:
    machine: MachineType
    scheduling: Scheduling
    image: Json
    attributes: dict[str, str]
    account: Json | None
    shielded_config: Json


def validate_properties(fleet: Fleet, fields: Json, machine: MachineType, root: str) -> Properties:
    """`fields` are an instance's, or a template's properties; `root` is their path in errors."""
    for tag in fields.get("tags", {}).get("items", ()):
        check_name(f"{root}.tags.items", tag)
    _check_labels(f"{root}.labels", fields.get("labels", {}))
    reject_unsimulated("instances", fields, ["guestAccelerators"])
    _check_interfaces(fields.get("networkInterfaces", []), root)
    # Google's samples set this, so we assume that it is required.
    threads = fields.get("advancedMachineFeatures", {}).get("threadsPerCore")
    if machine.name == "ct6e-standard-8t" and threads != 1:
        field = f"{root}.advancedMachineFeatures.threadsPerCore"
        raise invalid_field(field, threads or "", f"{machine.name} needs one thread per core.")
    return Properties(
        machine=machine,
        scheduling=validate_scheduling(fields, machine, root, fleet.cloud.now),
        image=_boot_image(fleet.cloud, fields.get("disks", []), machine, root),
        attributes=validate_metadata(fields.get("metadata", {}).get("items", []), root),
        account=_account(fleet.iam, fields.get("serviceAccounts", []), root),
        shielded_config=_shielded_config(fields.get("shieldedInstanceConfig", {}), root),
    )


def check_name(field: str, name: str) -> None:
    if not validation.NAME.fullmatch(name):
        raise invalid_field(field, name, _NAME_RULE)


def _check_labels(field: str, labels: Json) -> None:
    if problem := validation.label_problem(labels):
        raise invalid_field(field, "", problem)


def _check_interfaces(interfaces: list[Json], root: str) -> None:
    if not interfaces:
        why = "At least one network interface is required."
        raise invalid_field(f"{root}.networkInterfaces", "", why)
    if len(interfaces) > 1:
        raise not_simulated("instances on several networks")


def _boot_image(cloud: Cloud, disks: list[Json], machine: MachineType, root: str) -> Json:
    if not disks or not disks[0].get("boot") or any(disk.get("boot") for disk in disks[1:]):
        raise invalid_field(f"{root}.disks", "", "The first disk, and no other, is the boot disk.")
    if "source" in disks[0] or any("source" not in disk for disk in disks[1:]):
        raise not_simulated("instances with an existing boot disk or new data disks")
    field, requested = f"{root}.disks[0].initializeParams", disks[0].get("initializeParams", {})
    source = requested.get("sourceImage", "")
    if "/" not in source:
        raise invalid_field(f"{field}.sourceImage", source, "The URL is malformed.")
    image = find_image(cloud, source)
    if image is None:
        raise not_found("compute", source)
    if image["architecture"] != machine.architecture:
        why = f"Its architecture is not that of the machine type ({machine.architecture})."
        raise invalid_field(f"{field}.sourceImage", source, why)
    if machine.tpu and image["family"] != machine.tpu.image_family:
        # Such a VM would start, but without the drivers for its chips.
        raise not_simulated(f"{machine.name} on other images than {machine.tpu.image_family}")
    if int(size := requested.get("diskSizeGb", IMAGE_GB)) < IMAGE_GB:
        why = f"Requested disk size cannot be smaller than the image size ({IMAGE_GB} GB)"
        raise invalid_field(f"{field}.diskSizeGb", size, why)
    if "diskName" in requested:
        check_name(f"{field}.diskName", requested["diskName"])
    _check_labels(f"{field}.labels", requested.get("labels", {}))
    return image


def validate_metadata(items: list[Json], root: str) -> dict[str, str]:
    attributes = {item.get("key", ""): item.get("value", "") for item in items}
    problem = validation.metadata_problem(attributes)
    if len(attributes) < len(items):
        problem = "Metadata has duplicate keys."
    if problem:
        raise invalid_field(f"{root}.metadata", "", problem)
    return attributes


def _account(iam: Iam, accounts: list[Json], root: str) -> Json | None:
    if not accounts:
        return None
    if len(accounts) > 1:
        raise invalid_field(f"{root}.serviceAccounts", "", "Only one service account is allowed.")
    email = accounts[0].get("email", "")
    email = DEFAULT_SERVICE_ACCOUNT if email == "default" else email
    if not iam.has_service_account(email):
        raise ApiError(400, f"The resource '{email}' of type 'serviceAccount' was not found.")
    return {"email": email, "scopes": accounts[0].get("scopes", [])}


def _shielded_config(requested: Json, root: str) -> Json:
    shielded_config = _SHIELDED_DEFAULTS | requested
    if shielded_config["enableIntegrityMonitoring"] and not shielded_config["enableVtpm"]:
        why = "Integrity monitoring needs the vTPM."
        raise invalid_field(f"{root}.shieldedInstanceConfig", "", why)
    return shielded_config
