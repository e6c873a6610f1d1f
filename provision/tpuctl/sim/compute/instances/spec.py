"""What a request for an instance must satisfy in its zone."""

from dataclasses import dataclass

from tpuctl.sim.compute.catalog import IMAGE_GB
from tpuctl.sim.compute.instances.properties import Properties, admit_properties, check_name
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.machine_types import MACHINE_TYPES, MachineType
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Json, last_segment, sparse
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import ApiError, invalid_field, missing, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.project.networks import BadNetwork


@dataclass(frozen=True)
class InstanceSpec:
    name: str
    """In full."""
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


def admit(fleet: Fleet, call: Call) -> InstanceSpec:
    world, body, zone = fleet.world, call.body, f"projects/{PROJECT}/zones/{call.zone}"
    validation.check_secure_boot(world, call, body)
    check_name("resource.name", body.get("name", ""))
    if "sourceInstanceTemplate" in call.query:
        raise not_simulated("single instances from templates")
    properties = admit_properties(fleet, body, _machine_type(call), "resource")
    reservation = properties.scheduling.reservation
    if reservation and not fleet.reservations.find(call.zone, reservation):
        why = f"Specified reservations [{reservation}] do not exist."
        raise invalid_field("resource.reservationAffinity", "", why)
    disk = _boot_disk(world, call, properties)
    disks = {f"{zone}/disks/{disk['name']}": disk} | _data_disks(fleet, call, properties.machine)
    attachments = {
        name: _attachment(index, body["disks"][index], disks[name])
        for index, name in enumerate(disks)
    }
    filled = {key: value for key, value in body.items() if key != "params"} | {
        "zone": link(world, zone),
        "machineType": link(world, f"{zone}/machineTypes/{properties.machine.name}"),
        "networkInterfaces": [_interface(world, call)],
        "disks": list(attachments.values()),
        "metadata": {"kind": "compute#metadata", **sparse(body.get("metadata", {}))},
        "scheduling": properties.scheduling.body,
        "shieldedInstanceConfig": properties.shields,
        "deletionProtection": body.get("deletionProtection", False),
        "serviceAccounts": [properties.account] if properties.account else [],
    }
    filled = {key: value for key, value in filled.items() if value not in ([], {})}
    return InstanceSpec(call.resource, call.zone, properties, disk, attachments, filled)


def check_policy(world: World, spec: InstanceSpec) -> None:
    if spec.external_ip and not world.networks.external_ips_allowed:
        raise ApiError(
            412,
            "Constraint constraints/compute.vmExternalIpAccess violated for project "
            f"{PROJECT_NUMBER}. Add instance {spec.name} to the constraint to use external IP "
            "with it.",
        )


def _machine_type(call: Call) -> MachineType:
    asked = call.body.get("machineType", "")
    name = last_segment(asked)
    if validation.relative(asked) != f"zones/{call.zone}/machineTypes/{name}":
        raise invalid_field("resource.machineType", asked, "The URL is malformed.")
    if name not in MACHINE_TYPES or not MACHINE_TYPES[name].is_offered(call.zone):
        why = f"Machine type with name '{name}' does not exist in zone '{call.zone}'."
        raise invalid_field("resource.machineType", asked, why)
    return MACHINE_TYPES[name]


def _interface(world: World, call: Call) -> Json:
    asked = call.body["networkInterfaces"][0]
    try:
        subnetwork = world.networks.attach(
            call.caller, call.zone, asked.get("network", ""), asked.get("subnetwork", "")
        )
    except BadNetwork as bad:
        if bad.kind == "denied":
            raise ApiError(403, bad.why) from bad
        field = f"resource.networkInterfaces[0].{bad.field}"
        raise invalid_field(field, bad.value, bad.why) from bad
    interface: Json = {
        "kind": "compute#networkInterface",
        "name": "nic0",
        "network": link(world, subnetwork.network),
        "subnetwork": link(world, subnetwork.path),
    }
    if configs := asked.get("accessConfigs"):
        usual = {"kind": "compute#accessConfig", "type": "ONE_TO_ONE_NAT", "name": "external-nat"}
        interface["accessConfigs"] = [usual | configs[0]]
    return interface


def _boot_disk(world: World, call: Call, properties: Properties) -> Json:
    zone, machine = f"projects/{PROJECT}/zones/{call.zone}", properties.machine
    asked, folder = call.body["disks"][0]["initializeParams"], f"zones/{call.zone}/diskTypes"
    kind = validation.relative(asked.get("diskType", f"{folder}/{machine.boot_disks[0]}"))
    known = {f"{folder}/{name}" for other in MACHINE_TYPES.values() for name in other.data_disks}
    if kind not in known:
        field = "resource.disks[0].initializeParams.diskType"
        raise invalid_field(field, kind, "The referenced disk type cannot be found.")
    _check_disk_type(kind, machine.boot_disks, machine)
    name = asked.get("diskName", call.body["name"])
    # A disk does not inherit its instance's labels.
    return sparse({"labels": asked.get("labels")}) | {
        "name": name,
        "sizeGb": asked.get("diskSizeGb", str(IMAGE_GB)),
        "zone": link(world, zone),
        "sourceImage": properties.image["selfLink"],
        "type": link(world, f"projects/{PROJECT}/{kind}"),
        "selfLink": link(world, f"{zone}/disks/{name}"),
    }


def _data_disks(fleet: Fleet, call: Call, machine: MachineType) -> dict[str, Json]:
    disks: dict[str, Json] = {}
    for index, asked in enumerate(call.body["disks"][1:], 1):
        field, path = f"resource.disks[{index}].source", validation.relative(asked["source"])
        name = f"projects/{PROJECT}/{path}"
        if path != f"zones/{call.zone}/disks/{last_segment(path)}" or name in disks:
            why = "Must be the URL of a disk in the instance's zone, given once."
            raise invalid_field(field, asked["source"], why)
        if name not in fleet.disks.by_name:
            raise missing("compute", name)
        disks[name] = fleet.disks.by_name[name]
        _check_disk_type(disks[name]["type"], machine.data_disks, machine)
        if conflict := fleet.disks.conflict(name, asked.get("mode", "READ_WRITE")):
            raise ApiError(400, conflict, "resourceInUseByAnotherResource")
    return disks


def _check_disk_type(url: str, fitting: tuple[str, ...], machine: MachineType) -> None:
    if (kind := last_segment(url)) not in fitting:
        message = f"{kind} disk type cannot be used by {machine.name} machine type."
        raise ApiError(400, message, "badRequest")


def _attachment(index: int, asked: Json, disk: Json) -> Json:
    return {
        "kind": "compute#attachedDisk",
        "type": "PERSISTENT",
        "mode": asked.get("mode", "READ_WRITE"),
        "source": disk["selfLink"],
        "deviceName": asked.get("deviceName", f"persistent-disk-{index}"),
        "index": index,
        "boot": index == 0,
        "autoDelete": asked.get("autoDelete", False),
        "diskSizeGb": disk["sizeGb"],
    }
