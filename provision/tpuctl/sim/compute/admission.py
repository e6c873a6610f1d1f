"""What a request for an instance must satisfy, whatever else exists."""

from dataclasses import dataclass

from tpuctl.sim import rules
from tpuctl.sim.call import Call, Json, last_segment, sparse
from tpuctl.sim.compute.catalogue import IMAGE_GB, find_image, machine_types
from tpuctl.sim.compute.listing import link
from tpuctl.sim.errors import ApiError, invalid_field, missing, not_simulated
from tpuctl.sim.geography import region_of
from tpuctl.sim.iam import DEFAULT_SERVICE_ACCOUNT, Iam
from tpuctl.sim.world import PROJECT, World

_DISK_TYPES = ("pd-standard", "pd-balanced", "pd-ssd")
_NAME_RULE = f"Must be a match of regex '(?:{rules.NAME.pattern})'"


@dataclass(frozen=True)
class InstanceSpec:
    cpus: int
    external_ip: bool
    attributes: dict[str, str]
    account: Json | None
    disk: Json
    """The boot disk to create."""
    body: Json
    """The request's fields, with Google's defaults filled in."""


def admit(world: World, iam: Iam, call: Call) -> InstanceSpec:
    body, zone = call.body, f"projects/{PROJECT}/zones/{call.zone}"
    _check_name("resource.name", body.get("name", ""))
    for tag in body.get("tags", {}).get("items", ()):
        _check_name("resource.tags.items", tag)
    _check_labels("resource.labels", body.get("labels", {}))
    if body.get("guestAccelerators") or "sourceInstanceTemplate" in call.query:
        raise not_simulated("instances with accelerators or from templates")
    machine_type = _machine_type(call)
    interface = _interface(world, call)
    disk = _boot_disk(world, call)
    account = _account(iam, body.get("serviceAccounts", []))
    attached = {
        "kind": "compute#attachedDisk",
        "type": "PERSISTENT",
        "mode": "READ_WRITE",
        "source": disk["selfLink"],
        "deviceName": body["disks"][0].get("deviceName", "persistent-disk-0"),
        "index": 0,
        "boot": True,
        "autoDelete": body["disks"][0].get("autoDelete", False),
        "diskSizeGb": disk["sizeGb"],
    }
    filled = {key: value for key, value in body.items() if key != "params"} | {
        "zone": link(world, zone),
        "machineType": link(world, f"{zone}/machineTypes/{machine_type}"),
        "networkInterfaces": [interface],
        "disks": [attached],
        "metadata": {"kind": "compute#metadata", **sparse(body.get("metadata", {}))},
        "scheduling": _scheduling(body.get("scheduling", {})),
        "deletionProtection": body.get("deletionProtection", False),
        "serviceAccounts": [account] if account else [],
    }
    return InstanceSpec(
        cpus=machine_types(call.zone)[machine_type][0],
        external_ip="accessConfigs" in interface,
        attributes=_attributes(body.get("metadata", {}).get("items", [])),
        account=account,
        disk=disk,
        body={key: value for key, value in filled.items() if value not in ([], {})},
    )


def _check_name(field: str, name: str) -> None:
    if not rules.NAME.fullmatch(name):
        raise invalid_field(field, name, _NAME_RULE)


def _check_labels(field: str, labels: Json) -> None:
    if problem := rules.label_problem(labels):
        raise invalid_field(field, "", problem)


def _machine_type(call: Call) -> str:
    asked = call.body.get("machineType", "")
    name = last_segment(asked)
    if rules.relative(asked) != f"zones/{call.zone}/machineTypes/{name}":
        raise invalid_field("resource.machineType", asked, "The URL is malformed.")
    if name not in machine_types(call.zone):
        why = f"Machine type with name '{name}' does not exist in zone '{call.zone}'."
        raise invalid_field("resource.machineType", asked, why)
    return name


def _interface(world: World, call: Call) -> Json:
    interfaces = call.body.get("networkInterfaces", [])
    if not interfaces:
        why = "At least one network interface is required."
        raise invalid_field("resource.networkInterfaces", "", why)
    if len(interfaces) > 1:
        raise not_simulated("instances on several networks")
    interface: Json = {"kind": "compute#networkInterface", "name": "nic0"}
    existing = {
        "network": "global/networks/default",
        "subnetwork": f"regions/{region_of(call.zone)}/subnetworks/default",
    }
    for field, path in existing.items():
        asked = interfaces[0].get(field) or path
        if rules.relative(asked) != path:
            why = f"The referenced {field} resource cannot be found."
            why = why if "/" in asked else "The URL is malformed."
            raise invalid_field(f"resource.networkInterfaces[0].{field}", asked, why)
        interface[field] = link(world, f"projects/{PROJECT}/{path}")
    if configs := interfaces[0].get("accessConfigs"):
        usual = {"kind": "compute#accessConfig", "type": "ONE_TO_ONE_NAT", "name": "external-nat"}
        interface["accessConfigs"] = [usual | configs[0] | {"natIP": "127.0.0.1"}]
    return interface


def _boot_disk(world: World, call: Call) -> Json:
    disks, zone = call.body.get("disks", []), f"projects/{PROJECT}/zones/{call.zone}"
    if not disks or not disks[0].get("boot"):
        raise invalid_field("resource.disks", "", "The first disk must be a boot disk.")
    if len(disks) > 1 or "source" in disks[0]:
        raise not_simulated("instances with existing or further disks")
    field, asked = "resource.disks[0].initializeParams", disks[0].get("initializeParams", {})
    source = asked.get("sourceImage", "")
    if "/" not in source:
        raise invalid_field(f"{field}.sourceImage", source, "The URL is malformed.")
    image = find_image(world, source)
    if image is None:
        raise missing("compute", source)
    size = asked.get("diskSizeGb", str(IMAGE_GB))
    if int(size) < IMAGE_GB:
        why = f"Requested disk size cannot be smaller than the image size ({IMAGE_GB} GB)"
        raise invalid_field(f"{field}.diskSizeGb", size, why)
    types = [f"zones/{call.zone}/diskTypes/{name}" for name in _DISK_TYPES]
    kind = rules.relative(asked.get("diskType", types[0]))
    if kind not in types:
        raise invalid_field(f"{field}.diskType", kind, "The referenced disk type cannot be found.")
    name = asked.get("diskName", call.body["name"])
    _check_name(f"{field}.diskName", name)
    _check_labels(f"{field}.labels", asked.get("labels", {}))
    # A disk does not inherit its instance's labels.
    return sparse({"labels": asked.get("labels")}) | {
        "name": name,
        "sizeGb": size,
        "zone": link(world, zone),
        "sourceImage": image["selfLink"],
        "type": link(world, f"projects/{PROJECT}/{kind}"),
        "selfLink": link(world, f"{zone}/disks/{name}"),
    }


def _attributes(items: list[Json]) -> dict[str, str]:
    attributes = {item.get("key", ""): item.get("value", "") for item in items}
    problem = rules.metadata_problem(attributes)
    if len(attributes) < len(items):
        problem = "Metadata has duplicate keys."
    if problem:
        raise invalid_field("resource.metadata", "", problem)
    return attributes


def _account(iam: Iam, accounts: list[Json]) -> Json | None:
    if not accounts:
        return None
    if len(accounts) > 1:
        raise invalid_field("resource.serviceAccounts", "", "Only one service account is allowed.")
    email = accounts[0].get("email", "")
    email = DEFAULT_SERVICE_ACCOUNT if email == "default" else email
    if not iam.has_service_account(email):
        raise ApiError(400, f"The resource '{email}' of type 'serviceAccount' was not found.")
    return {"email": email, "scopes": accounts[0].get("scopes", [])}


def _scheduling(asked: Json) -> Json:
    if asked.keys() & {"maxRunDuration", "terminationTime"}:
        raise not_simulated("time limits on instances")
    spot = asked.get("preemptible", False) or asked.get("provisioningModel") == "SPOT"
    if spot and asked.get("automaticRestart"):
        why = "Preemptible instances cannot be restarted automatically."
        raise invalid_field("resource.scheduling.automaticRestart", "true", why)
    usual = {
        "provisioningModel": "STANDARD",
        "onHostMaintenance": "TERMINATE" if spot else "MIGRATE",
        "automaticRestart": not spot,
        "preemptible": spot,
    }
    return usual | asked
