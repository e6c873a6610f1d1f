"""Validates a request for a group that forms a TPU slice.

That `DO_NOTHING` and `automaticRestart` are required is a guess from Google's samples.
"""

import copy
import re
from dataclasses import dataclass, replace

from tpuctl.sim.compute.groups.prerequisites import Prerequisite, Prerequisites, usable
from tpuctl.sim.compute.instances.properties import check_name
from tpuctl.sim.compute.instances.scheduling import Scheduling
from tpuctl.sim.compute.instances.spec import InstanceSpec, validate_instance
from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Json, last_segment
from tpuctl.sim.core.errors import ApiError, invalid_field, not_simulated, reject_unsimulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.resources import Table
from tpuctl.sim.core.topology import chips_in
from tpuctl.sim.core.zones import region_of
from tpuctl.sim.machines.fleet import Fleet

_BASE_NAME = re.compile(r"[a-z][-a-z0-9]{0,57}")
_UNSIMULATED = (
    *("allInstancesConfig", "autoHealingPolicies", "distributionPolicy", "targetPools"),
    *("instanceFlexibilityPolicy", "standbyPolicy", "statefulPolicy", "versions"),
    *("targetStoppedSize", "targetSuspendedSize"),
)


@dataclass(frozen=True)
class GroupSpec:
    template: Prerequisite
    policy: Prerequisite
    topology: str
    base_name: str
    size: int
    sample: InstanceSpec
    """The spec of each of its VMs."""


def validate_group(fleet: Fleet, call: Call, prerequisites: Prerequisites) -> GroupSpec:
    body = call.body
    check_name("resource.name", body.get("name", ""))
    reject_unsimulated("groups", body, _UNSIMULATED)
    base_name = body.get("baseInstanceName") or body["name"]
    if not _BASE_NAME.fullmatch(base_name):
        why = f"Must be a match of regex '{_BASE_NAME.pattern}'"
        raise invalid_field("resource.baseInstanceName", base_name, why)
    template = _template(body, prerequisites.templates)
    policy = _policy(body, call.zone, prerequisites.policies)
    sample = validate_instance(fleet, member_call(call, template, f"{base_name}-0000"))
    topology = policy.fields["workloadPolicy"]["acceleratorTopology"]
    _check_policies(body)
    _check_shape(body, sample.properties.machine, topology)
    _check_scheduling(sample.properties.scheduling)
    _check_disks(fleet, template, sample)
    return GroupSpec(template, policy, topology, base_name, body["targetSize"], sample)


def member_call(call: Call, template: Prerequisite, name: str) -> Call:
    """Turn a group's insert into the insert of one of its VMs."""
    zone = f"zones/{call.zone}"
    body: Json = copy.deepcopy(template.fields["properties"])
    body |= {"name": name, "machineType": f"{zone}/machineTypes/{body['machineType']}"}
    body.pop("resourceManagerTags", None)
    boot = body["disks"][0]["initializeParams"]
    if "diskType" in boot:
        boot["diskType"] = f"{zone}/diskTypes/{boot['diskType']}"
    for disk in body["disks"][1:]:
        disk["source"] = f"{zone}/disks/{disk['source']}"
    origins = {"instance-template": template.name, "created-by": call.resource}
    # Google writes these two with the project's number, not its name.
    items = [
        {"key": key, "value": path.replace(PROJECT, PROJECT_NUMBER, 1)}
        for key, path in origins.items()
    ]
    body["metadata"] = {"items": [*body.get("metadata", {}).get("items", ()), *items]}
    resource = f"projects/{PROJECT}/{zone}/instances/{name}"
    return replace(call, resource=resource, body=body, query={})


def _template(body: Json, templates: Table[Prerequisite]) -> Prerequisite:
    requested = body.get("instanceTemplate", "")
    if validation.relative(requested).startswith("regions/"):
        raise not_simulated("regional instance templates")
    if validation.relative(requested) != f"global/instanceTemplates/{last_segment(requested)}":
        raise invalid_field("resource.instanceTemplate", requested, "The URL is malformed.")
    return usable(templates, requested)


def _policy(body: Json, zone: str, policies: Table[Prerequisite]) -> Prerequisite:
    requested = body.get("resourcePolicies", {}).get("workloadPolicy")
    if requested is None:
        raise not_simulated("groups without a workload policy")
    expected = f"regions/{region_of(zone)}/resourcePolicies/{last_segment(requested)}"
    if validation.relative(requested) != expected:
        why = "Must be the URL of a resource policy in the group's region."
        raise invalid_field("resource.resourcePolicies.workloadPolicy", requested, why)
    return usable(policies, requested)


def _check_policies(body: Json) -> None:
    if body.get("targetSizePolicy", {}).get("mode") != "BULK":
        message = "MIGs with TPU accelerator topology require BULK mode in target size policy"
        raise ApiError(400, message)
    action = body.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure", "REPAIR")
    if action != "DO_NOTHING":
        field = "resource.instanceLifecyclePolicy.defaultActionOnFailure"
        raise invalid_field(field, action, "A group in BULK mode needs DO_NOTHING.")


def _check_shape(body: Json, machine: MachineType, topology: str) -> None:
    if machine.tpu is None or machine.chips != 4 or not machine.tpu.supports_topology(topology):
        why = f"Machine type {machine.name} does not support the accelerator topology {topology}."
        raise invalid_field("resource.resourcePolicies.workloadPolicy", "", why)
    hosts = chips_in(topology) // machine.chips
    if body.get("targetSize") not in (0, hosts):
        why = f"The accelerator topology {topology} needs a target size of 0 or {hosts}."
        raise invalid_field("resource.targetSize", body.get("targetSize", ""), why)


def _check_scheduling(scheduling: Scheduling) -> None:
    if scheduling.spot and scheduling.deletes:
        raise ApiError(
            400,
            "Spot virtual machines with termination action set to DELETE cannot be used with "
            "Managed Instance Groups.",
        )
    bound = scheduling.body["provisioningModel"] == "RESERVATION_BOUND"
    if scheduling.limited and (bound or not scheduling.deletes):
        why = "In a group, a time limit needs STANDARD or FLEX_START, and the action DELETE."
        raise invalid_field("resource.instanceTemplate", "", why)
    if not scheduling.spot and not scheduling.body["automaticRestart"]:
        why = "The VMs of a TPU slice need automaticRestart, unless they are Spot VMs."
        raise invalid_field("resource.instanceTemplate", "", why)


def _check_disks(fleet: Fleet, template: Prerequisite, sample: InstanceSpec) -> None:
    if "diskName" in template.fields["properties"]["disks"][0]["initializeParams"]:
        why = "Several VMs cannot be made from a template that names its boot disk."
        raise invalid_field("resource.instanceTemplate", "", why)
    for disk, attachment in list(sample.attachments.items())[1:]:
        if conflict := fleet.disks.conflict(disk, attachment["mode"], machines=2):
            raise invalid_field("resource.instanceTemplate", "", conflict)
