"""The `instanceTemplates` methods. A template's network is checked only when a group uses it."""

import copy

from tpuctl.sim.compute.groups.registry import Registry
from tpuctl.sim.compute.instances.capacity import check_account
from tpuctl.sim.compute.instances.properties import check_name, validate_properties
from tpuctl.sim.compute.machine_types import MACHINE_TYPES
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import invalid_field, not_simulated
from tpuctl.sim.machines.fleet import Fleet

_ROOT = "resource.properties"


class Templates:
    def __init__(self, fleet: Fleet, operations: Operations) -> None:
        self.registry = Registry(fleet.cloud, operations, "instance_template")
        self._fleet = fleet
        self._operations = operations

    def handlers(self) -> dict[str, Handler]:
        return {
            "instanceTemplates.insert": self._operations.idempotent(self._insert),
            **self.registry.read_handlers("instanceTemplate", scopes=[]),
            "instanceTemplates.delete": self._operations.idempotent(self.registry.delete),
        }

    def _insert(self, call: Call) -> Operation:
        check_name("resource.name", call.body.get("name", ""))
        if "sourceInstance" in call.body:
            raise not_simulated("templates that copy an instance")
        fields = call.body.get("properties", {})
        _check_bare_names(fields)
        name = fields.get("machineType", "")
        if name not in MACHINE_TYPES:
            raise invalid_field(f"{_ROOT}.machineType", name, "There is no such machine type.")
        properties = validate_properties(self._fleet, fields, MACHINE_TYPES[name], _ROOT)
        filled = fields | {"scheduling": properties.scheduling.body}
        body = call.body | {"kind": "compute#instanceTemplate", "properties": filled}
        operation = self.registry.insert(call, body)
        check_account(self._fleet, operation, properties)
        return operation


def instance_request(template: Json, zone: str, name: str) -> Json:
    """The body of the `instances.insert` that makes one VM from a template."""
    body: Json = copy.deepcopy(template["properties"])
    body |= {"name": name, "machineType": f"zones/{zone}/machineTypes/{body['machineType']}"}
    body.pop("resourceManagerTags", None)
    boot = body["disks"][0]["initializeParams"]
    if "diskType" in boot:
        boot["diskType"] = f"zones/{zone}/diskTypes/{boot['diskType']}"
    for disk in body["disks"][1:]:
        disk["source"] = f"zones/{zone}/disks/{disk['source']}"
    return body


def _check_bare_names(fields: Json) -> None:
    """A template has no zone, so it refers to zonal resources by bare name."""
    names = {"machineType": fields.get("machineType", "")}
    for index, disk in enumerate(fields.get("disks", ())):
        kind = disk.get("initializeParams", {}).get("diskType", "")
        names[f"disks[{index}].initializeParams.diskType"] = kind
        names[f"disks[{index}].source"] = disk.get("source", "")
    for field, name in names.items():
        if "/" in name:
            raise invalid_field(f"{_ROOT}.{field}", name, "Must be a name, not a URL.")
