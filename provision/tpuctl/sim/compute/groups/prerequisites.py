"""What a group needs first: an instance template, and a workload policy that gives its topology.

A template's network is checked only when a group uses it.
"""

import re
from functools import partial

from tpuctl.sim.compute.instances.capacity import check_account
from tpuctl.sim.compute.instances.properties import check_name, validate_properties
from tpuctl.sim.compute.listing import link, read_handlers, standard_fields
from tpuctl.sim.compute.machine_types import MACHINE_TYPES
from tpuctl.sim.compute.operations import Operation
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import (
    already_exists,
    in_use,
    invalid_field,
    not_found,
    not_ready,
    not_simulated,
)
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import idempotent
from tpuctl.sim.core.resources import Resource, Table
from tpuctl.sim.machines.fleet import Fleet

_ROOT = "resource.properties"
_TOPOLOGY = re.compile(r"[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}")


class Prerequisite(Resource):
    def __init__(self, table: Table["Prerequisite"], creation: Operation, fields: Json) -> None:
        super().__init__(table, creation, table.cloud.latencies[creation.call.name])
        self.fields = fields
        self.users: list[str] = []

    @property
    def status(self) -> str:
        return "CREATING" if self.creating else "DELETING" if self._deletions else "READY"

    def body(self) -> Json:
        """Only a policy shows its status."""
        return self.fields | ({"status": self.status} if "workloadPolicy" in self.fields else {})


class Prerequisites:
    def __init__(self, fleet: Fleet) -> None:
        self.templates = Table[Prerequisite](fleet.cloud)
        self.policies = Table[Prerequisite](fleet.cloud)
        self._fleet = fleet

    def handlers(self) -> dict[str, Handler]:
        templates, policies = self.templates, self.policies
        return {
            "instanceTemplates.insert": idempotent(self._insert_template),
            **read_handlers(templates, "instanceTemplate", scopes=[]),
            "instanceTemplates.delete": idempotent(
                partial(_delete, templates, "instance_template")
            ),
            "resourcePolicies.insert": idempotent(self._insert_policy),
            **read_handlers(policies, "resourcePolicy", ["regions"]),
            "resourcePolicies.delete": idempotent(partial(_delete, policies, "resource_policy")),
        }

    def _insert_template(self, call: Call) -> Operation:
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
        operation = _insert(self.templates, call, "instanceTemplate", {"properties": filled})
        check_account(self._fleet.iam, operation, properties)
        return operation

    def _insert_policy(self, call: Call) -> Operation:
        check_name("resource.name", call.body.get("name", ""))
        if [key for key in call.body if key.endswith("Policy")] != ["workloadPolicy"]:
            raise not_simulated("resource policies other than workload policies")
        _check_workload(call.body["workloadPolicy"])
        region = link(self._fleet.cloud, f"projects/{PROJECT}/regions/{call.path['region']}")
        return _insert(self.policies, call, "resourcePolicy", {"region": region})


def usable(table: Table[Prerequisite], reference: str) -> Prerequisite:
    """Find one by its URL or path. Raises while it is being created or deleted."""
    name = f"projects/{PROJECT}/{validation.relative(reference)}"
    if name not in table:
        raise not_found("compute", name)
    if table.by_name[name].status != "READY":
        raise not_ready(name)
    return table.by_name[name]


def _insert(table: Table[Prerequisite], call: Call, kind: str, filled: Json) -> Operation:
    if call.resource in table:
        raise already_exists("compute", call.resource)
    operation = Operation(table.cloud, call)
    standard = standard_fields(table.cloud, kind, call.resource, operation.target_id)
    Prerequisite(table, operation, call.body | filled | standard)
    return operation


def _delete(table: Table[Prerequisite], noun: str, call: Call) -> Operation:
    """`noun` is the name of this kind in Google's errors."""
    target = usable(table, call.resource)
    if target.users:
        raise in_use(noun, target.name, target.users[0])
    operation = Operation(table.cloud, call, target.fields["id"])
    target.delete(operation)
    return operation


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


def _check_workload(policy: Json) -> None:
    topology, field = policy.get("acceleratorTopology"), "resource.workloadPolicy"
    if topology is None or policy.get("acceleratorTopologyMode") == "PROVISION_ONLY":
        raise not_simulated("workload policies that connect no accelerator topology")
    if not _TOPOLOGY.fullmatch(topology):
        raise invalid_field(f"{field}.acceleratorTopology", topology, "Must be like 4x4 or 2x2x2.")
    if policy.get("type") != "HIGH_THROUGHPUT":
        why = "An accelerator topology needs the type HIGH_THROUGHPUT."
        raise invalid_field(f"{field}.type", policy.get("type", ""), why)
    if distance := policy.get("maxTopologyDistance"):
        why = "It cannot be combined with an accelerator topology."
        raise invalid_field(f"{field}.maxTopologyDistance", distance, why)
