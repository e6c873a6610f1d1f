"""The permissions that a TPU or Compute call needs, by its method and by what its body asks for."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tpuctl.sim.core.call import Call, Json, last_segment
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.zones import region_of
from tpuctl.sim.project.networks import full_path

_VERBS = MappingProxyType(
    {
        "aggregatedList": "list",
        "getXpnHost": "get",
        "insert": "create",
        "listManagedInstances": "list",
        "patch": "update",
        "wait": "get",
    }
)
_FURTHER = MappingProxyType(
    {
        "instanceGroupManagers.insert": "compute.instanceGroups.create",
        "instanceGroupManagers.delete": "compute.instanceGroups.delete",
        "instanceGroupManagers.listManagedInstances": "compute.instanceGroupManagers.get",
    }
)


Templates = Callable[[], Mapping[str, Json]]
"""Returns the instance templates, by full name."""


class Need(NamedTuple):
    permission: str
    resource: str


def main_need(call: Call) -> Need:
    collection, _, verb = call.name.partition(".")
    verb = _VERBS.get(verb, verb)
    if call.api == "tpu":
        # Queued resources have no permissions of their own.
        collection = collection.replace("queuedResources", "nodes").lower()
        verb = verb.removesuffix("GuestAttributes")
    return Need(f"{call.api}.{collection}.{verb}", call.resource)


def needs(call: Call, templates: Templates) -> Iterator[Need]:
    main = main_need(call)
    yield main
    if call.name in _FURTHER:
        yield Need(_FURTHER[call.name], call.resource)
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
            yield Need("compute.instances.create", first)
            yield from _machine(template["properties"], first, call.zone)


def _machine(asked: Json, resource: str, zone: str) -> Iterator[Need]:
    for disk in asked.get("disks", ()):
        if "source" in disk:
            verb = "useReadOnly" if disk.get("mode") == "READ_ONLY" else "use"
            yield from _use(f"disks.{verb}", disk["source"])
            continue
        path = resource.replace("/instances/", "/disks/")
        yield Need("compute.disks.create", path)
        if disk.get("initializeParams", {}).get("labels"):
            yield Need("compute.disks.setLabels", path)
    for interface in asked.get("networkInterfaces", ()):
        path = _subnetwork(interface, zone)
        yield Need("compute.subnetworks.use", path)
        if interface.get("accessConfigs"):
            yield Need("compute.subnetworks.useExternalIp", path)
    settings = {
        "setMetadata": asked.get("metadata", {}).get("items"),
        "setTags": asked.get("tags", {}).get("items"),
        "setLabels": asked.get("labels"),
        "setServiceAccount": asked.get("serviceAccounts"),
        "setDeletionProtection": asked.get("deletionProtection"),
    }
    yield from (Need(f"compute.instances.{verb}", resource) for verb in settings if settings[verb])
    for policy in asked.get("resourcePolicies", ()):
        yield from _use("resourcePolicies.use", policy)


def _use(permission: str, link: str | None) -> Iterator[Need]:
    if link:
        yield Need(f"compute.{permission}", full_path(link, permission.partition(".")[0]) or link)


def _subnetwork(interface: Json, zone: str) -> str:
    if path := full_path(interface.get("subnetwork", ""), "subnetworks"):
        return path
    network = full_path(interface.get("network", ""), "networks")
    network = network or f"projects/{PROJECT}/global/networks/default"
    if not zone:
        return network
    return network.replace("/global/networks/", f"/regions/{region_of(zone)}/subnetworks/")
