"""Validates a request for an instance in its zone, and fills in the defaults."""

from dataclasses import dataclass

from tpuctl.sim.compute.catalog import IMAGE_GB
from tpuctl.sim.compute.instances.properties import Properties, check_name, validate_properties
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.machine_types import MACHINE_TYPES, MachineType
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Json, last_segment, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, invalid_field, not_found, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.project.networks import BadNetwork


@dataclass(frozen=True)
class InstanceSpec:
    name: str
    """The full resource name."""
    zone: str
    properties: Properties
    boot_disk: Json
    """The disk to create."""
    attachments: dict[str, Json]
    """Every disk by its full name, the boot disk first."""
    body: Json
    """The request's fields, with Google's defaults filled in."""

    @property
    def external_ip(self) -> bool:
        return "accessConfigs" in self.body["networkInterfaces"][0]


def validate_instance(fleet: Fleet, call: Call) -> InstanceSpec:
    cloud, body, zone = fleet.cloud, call.body, f"projects/{PROJECT}/zones/{call.zone}"
    validation.check_secure_boot(cloud, call, body)
    check_name("resource.name", body.get("name", ""))
    if "sourceInstanceTemplate" in call.query:
        raise not_simulated("single instances from templates")
    properties = validate_properties(fleet, body, _machine_type(call), "resource")
    reservation = properties.scheduling.reservation
    if reservation and not cloud.reservations.find(call.zone, reservation):
        why = f"Specified reservations [{reservation}] do not exist."
        raise invalid_field("resource.reservationAffinity", "", why)
    disk = _boot_disk(cloud, call, properties)
    disks = {f"{zone}/disks/{disk['name']}": disk} | _data_disks(fleet, call, properties.machine)
    attachments = {
        name: _attachment(index, body["disks"][index], disks[name])
        for index, name in enumerate(disks)
    }
    filled = {key: value for key, value in body.items() if key != "params"} | {
        "zone": link(cloud, zone),
        "machineType": link(cloud, f"{zone}/machineTypes/{properties.machine.name}"),
        "networkInterfaces": [_interface(cloud, call)],
        "disks": list(attachments.values()),
        "metadata": {"kind": "compute#metadata", **omit_empty(body.get("metadata", {}))},
        "scheduling": properties.scheduling.body,
        "shieldedInstanceConfig": properties.shielded_config,
        "deletionProtection": body.get("deletionProtection", False),
        "serviceAccounts": [properties.account] if properties.account else [],
    }
    filled = {key: value for key, value in filled.items() if value not in ([], {})}
    return InstanceSpec(call.resource, call.zone, properties, disk, attachments, filled)


def check_policy(cloud: Cloud, spec: InstanceSpec) -> None:
    if spec.external_ip and not cloud.networks.external_ips_allowed:
        raise ApiError(
            412,
            "Constraint constraints/compute.vmExternalIpAccess violated for project "
            f"{PROJECT_NUMBER}. Add instance {spec.name} to the constraint to use external IP "
            "with it.",
        )


def _machine_type(call: Call) -> MachineType:
    requested = call.body.get("machineType", "")
    name = last_segment(requested)
    if validation.relative(requested) != f"zones/{call.zone}/machineTypes/{name}":
        raise invalid_field("resource.machineType", requested, "The URL is malformed.")
    if name not in MACHINE_TYPES or not MACHINE_TYPES[name].is_offered(call.zone):
        why = f"Machine type with name '{name}' does not exist in zone '{call.zone}'."
        raise invalid_field("resource.machineType", requested, why)
    return MACHINE_TYPES[name]


def _interface(cloud: Cloud, call: Call) -> Json:
    requested = call.body["networkInterfaces"][0]
    try:
        subnetwork = cloud.networks.attach(
            call.caller, call.zone, requested.get("network", ""), requested.get("subnetwork", "")
        )
    except BadNetwork as bad:
        field = f"resource.networkInterfaces[0].{bad.field}"
        raise invalid_field(field, bad.value, bad.why) from bad
    interface: Json = {
        "kind": "compute#networkInterface",
        "name": "nic0",
        "network": link(cloud, subnetwork.network),
        "subnetwork": link(cloud, subnetwork.path),
    }
    if configs := requested.get("accessConfigs"):
        default = {"kind": "compute#accessConfig", "type": "ONE_TO_ONE_NAT", "name": "external-nat"}
        interface["accessConfigs"] = [default | configs[0]]
    return interface


def _boot_disk(cloud: Cloud, call: Call, properties: Properties) -> Json:
    zone, machine = f"projects/{PROJECT}/zones/{call.zone}", properties.machine
    requested, folder = call.body["disks"][0]["initializeParams"], f"zones/{call.zone}/diskTypes"
    kind = validation.relative(requested.get("diskType", f"{folder}/{machine.boot_disks[0]}"))
    known = {f"{folder}/{name}" for other in MACHINE_TYPES.values() for name in other.data_disks}
    if kind not in known:
        field = "resource.disks[0].initializeParams.diskType"
        raise invalid_field(field, kind, "The referenced disk type cannot be found.")
    _check_disk_type(kind, machine.boot_disks, machine)
    name = requested.get("diskName", call.body["name"])
    # A disk does not inherit its instance's labels.
    return omit_empty({"labels": requested.get("labels")}) | {
        "name": name,
        "sizeGb": requested.get("diskSizeGb", str(IMAGE_GB)),
        "zone": link(cloud, zone),
        "sourceImage": properties.image["selfLink"],
        "type": link(cloud, f"projects/{PROJECT}/{kind}"),
        "selfLink": link(cloud, f"{zone}/disks/{name}"),
    }


def _data_disks(fleet: Fleet, call: Call, machine: MachineType) -> dict[str, Json]:
    disks: dict[str, Json] = {}
    for index, requested in enumerate(call.body["disks"][1:], 1):
        field, path = f"resource.disks[{index}].source", validation.relative(requested["source"])
        name = f"projects/{PROJECT}/{path}"
        if path != f"zones/{call.zone}/disks/{last_segment(path)}" or name in disks:
            why = "Must be the URL of a disk in the instance's zone, given once."
            raise invalid_field(field, requested["source"], why)
        if name not in fleet.disks.by_name:
            raise not_found("compute", name)
        disks[name] = fleet.disks.by_name[name]
        _check_disk_type(disks[name]["type"], machine.data_disks, machine)
        if conflict := fleet.disks.conflict(name, requested.get("mode", "READ_WRITE")):
            raise ApiError(400, conflict, "resourceInUseByAnotherResource")
    return disks


def _check_disk_type(url: str, matching: tuple[str, ...], machine: MachineType) -> None:
    if (kind := last_segment(url)) not in matching:
        message = f"{kind} disk type cannot be used by {machine.name} machine type."
        raise ApiError(400, message, "badRequest")


def _attachment(index: int, requested: Json, disk: Json) -> Json:
    return {
        "kind": "compute#attachedDisk",
        "type": "PERSISTENT",
        "mode": requested.get("mode", "READ_WRITE"),
        "source": disk["selfLink"],
        "deviceName": requested.get("deviceName", f"persistent-disk-{index}"),
        "index": index,
        "boot": index == 0,
        "autoDelete": requested.get("autoDelete", False),
        "diskSizeGb": disk["sizeGb"],
    }
