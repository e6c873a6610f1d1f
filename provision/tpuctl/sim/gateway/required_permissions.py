"""The permissions that a TPU or Compute call requires, given its method and body.

Those beyond the method's own are unconfirmed; where in doubt, we require more.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tpuctl.sim.core.call import Call, Json, last_segment
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.zones import region_of
from tpuctl.sim.project.networks import full_path

_VERBS = {
    "aggregatedList": "list",
    "getXpnHost": "get",
    "insert": "create",
    "listErrors": "list",
    "listManagedInstances": "list",
    "patch": "update",
    "wait": "get",
}
_EXTRA_PERMISSIONS = {
    "instanceGroupManagers.insert": "compute.instanceGroups.create",
    "instanceGroupManagers.delete": "compute.instanceGroups.delete",
    "instanceGroupManagers.listErrors": "compute.instanceGroupManagers.get",
    "instanceGroupManagers.listManagedInstances": "compute.instanceGroupManagers.get",
}


Templates = Callable[[], Mapping[str, Json]]
"""Returns the instance templates, by full name."""


class Requirement(NamedTuple):
    permission: str
    resource: str


def main_requirement(call: Call) -> Requirement:
    collection, _, verb = call.name.partition(".")
    verb = _VERBS.get(verb, verb)
    if call.api == "tpu":
        # Queued resources have no permissions of their own.
        collection = collection.replace("queuedResources", "nodes").lower()
        verb = verb.removesuffix("GuestAttributes")
    return Requirement(f"{call.api}.{collection}.{verb}", call.resource)


def required_permissions(call: Call, templates: Templates) -> Iterator[Requirement]:
    main = main_requirement(call)
    yield main
    if call.name in _EXTRA_PERMISSIONS:
        yield Requirement(_EXTRA_PERMISSIONS[call.name], call.resource)
    if main.permission == "compute.instances.create":
        yield from _machine(call.body, call.resource, call.zone)
    elif main.permission == "compute.instanceTemplates.create":
        yield from _machine(call.body.get("properties", {}), call.resource, "")
    elif main.permission == "compute.instanceGroupManagers.create":
        link = call.body.get("instanceTemplate", "")
        yield from _use("instanceTemplates.useReadOnly", link)
        for policy in call.body.get("resourcePolicies", {}).values():
            yield from _use("resourcePolicies.use", policy)
        if template := templates().get(full_path(link, "instanceTemplates") or ""):
            # Google's own agent makes the machines, but only those that the caller could make.
            base = call.body.get("baseInstanceName") or last_segment(call.resource)
            first = f"projects/{PROJECT}/zones/{call.zone}/instances/{base}-0000"
            yield Requirement("compute.instances.create", first)
            yield from _machine(template["properties"], first, call.zone)


def _machine(requested: Json, resource: str, zone: str) -> Iterator[Requirement]:
    for disk in requested.get("disks", ()):
        if "source" in disk:
            verb = "useReadOnly" if disk.get("mode") == "READ_ONLY" else "use"
            yield from _use(f"disks.{verb}", disk["source"])
            continue
        path = resource.replace("/instances/", "/disks/")
        yield Requirement("compute.disks.create", path)
        if disk.get("initializeParams", {}).get("labels"):
            yield Requirement("compute.disks.setLabels", path)
    for interface in requested.get("networkInterfaces", ()):
        path = _subnetwork(interface, zone)
        yield Requirement("compute.subnetworks.use", path)
        if interface.get("accessConfigs"):
            yield Requirement("compute.subnetworks.useExternalIp", path)
    settings = {
        "setMetadata": requested.get("metadata", {}).get("items"),
        "setTags": requested.get("tags", {}).get("items"),
        "setLabels": requested.get("labels"),
        "setServiceAccount": requested.get("serviceAccounts"),
        "setDeletionProtection": requested.get("deletionProtection"),
    }
    yield from (
        Requirement(f"compute.instances.{verb}", resource) for verb in settings if settings[verb]
    )
    for policy in requested.get("resourcePolicies", ()):
        yield from _use("resourcePolicies.use", policy)


def _use(permission: str, link: str | None) -> Iterator[Requirement]:
    if link:
        yield Requirement(
            f"compute.{permission}", full_path(link, permission.partition(".")[0]) or link
        )


def _subnetwork(interface: Json, zone: str) -> str:
    if path := full_path(interface.get("subnetwork", ""), "subnetworks"):
        return path
    network = full_path(interface.get("network", ""), "networks")
    network = network or f"projects/{PROJECT}/global/networks/default"
    if not zone:
        return network
    return network.replace("/global/networks/", f"/regions/{region_of(zone)}/subnetworks/")
