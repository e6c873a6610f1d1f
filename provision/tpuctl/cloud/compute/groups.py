"""A multi-host slice from Compute Engine: an instance template, a workload policy and a group.

All three have the slice's name. Two cannot have labels, so all carry them in their description.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tpuctl.cloud.api_error import ApiError
from tpuctl.cloud.compute.calls import ComputeCalls
from tpuctl.cloud.create_requests import group_body, policy_body, template_body
from tpuctl.cloud.models import FAILING, CreateRequest, Listing, Machine
from tpuctl.cloud.transport.json_api import Json, name_in, timestamp
from tpuctl.errors import NotFound
from tpuctl.protocol.formatting import region_of

# The whole template contains the whole agent.
_TEMPLATE_FIELDS = "name,description,creationTimestamp"


@dataclass(frozen=True)
class Templates:
    calls: ComputeCalls

    def list(self) -> Listing:
        fields = f"items({_TEMPLATE_FIELDS}),nextPageToken"
        found = self.calls.items(
            "list the instance templates", "global/instanceTemplates", fields=fields
        )
        return Listing(tuple(map(_parse, found)))

    def get(self, zone: str, name: str) -> Machine | None:
        path = f"global/instanceTemplates/{name}"
        found = self.calls.find(f"read instance template {name}", path, fields=_TEMPLATE_FIELDS)
        return None if found is None else _parse(found)

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        action = f"create instance template {request.name}"
        return self.calls.insertion(action, "instanceTemplates", template_body(request))

    def delete(self, zone: str, name: str) -> str | None:
        action = f"delete instance template {name}"
        return self.calls.delete(action, "instanceTemplates", instanceTemplate=name)


@dataclass(frozen=True)
class Policies:
    calls: ComputeCalls

    def list(self) -> Listing:
        found, unreachable = self.calls.aggregated("list the resource policies", "resourcePolicies")
        return Listing(tuple(_parse(p) for p in found if "workloadPolicy" in p), unreachable)

    def get(self, zone: str, name: str) -> Machine | None:
        path = f"regions/{region_of(zone)}/resourcePolicies/{name}"
        found = self.calls.find(f"read workload policy {name}", path)
        return None if found is None else _parse(found)

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        action, region = f"create workload policy {request.name}", region_of(request.zone)
        return self.calls.insertion(action, "resourcePolicies", policy_body(request), region=region)

    def delete(self, zone: str, name: str) -> str | None:
        action, region = f"delete workload policy {name}", region_of(zone)
        return self.calls.delete(action, "resourcePolicies", region=region, resourcePolicy=name)


class GroupApi:
    def __init__(self, calls: ComputeCalls) -> None:
        self.calls, self.templates, self.policies = calls, Templates(calls), Policies(calls)

    def list(self) -> Listing:
        """Every managed group. A regional one has its region for a zone."""
        found, unreachable = self.calls.aggregated(
            "list the instance groups", "instanceGroupManagers"
        )
        return Listing(tuple(map(_parse_group, found)), unreachable)

    def get(self, zone: str, name: str) -> Machine | None:
        """Its state is the slice's, derived from the group and its VMs."""
        found = self.calls.find(
            f"read instance group {name}", f"zones/{zone}/instanceGroupManagers/{name}"
        )
        if found is None:
            return None
        members, status = self._members(zone, name), found.get("status", {})
        check = status.get("bulkInstanceOperation", {}).get("lastProgressCheck", {})
        tries = (member.get("lastAttempt", {}).get("errors") for member in members)
        error = None
        if found_errors := [e for e in (check.get("error"), *tries) if e and e.get("errors")]:
            reported = ApiError.from_operation("compute", {"error": found_errors[0]}, creating=True)
            error = self.calls.api.call.translate(reported, f"create TPU {name} in {zone}")
        return replace(_parse_group(found), state=_state(found, members), error=error)

    def members(self, zone: str, name: str) -> Sequence[str]:
        """The names of its VMs, which say nothing of their order."""
        return [
            name_in(vm["instance"]) for vm in self._members(zone, name) if "instanceStatus" in vm
        ]

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        action = f"create TPU {request.name} in {request.zone}"
        body = group_body(request, self.calls.project)
        return self.calls.insertion(action, "instanceGroupManagers", body, zone=request.zone)

    def delete(self, zone: str, name: str) -> str | None:
        return self.calls.delete(
            f"delete instance group {name}",
            "instanceGroupManagers",
            zone=zone,
            instanceGroupManager=name,
        )

    def _members(self, zone: str, name: str) -> Sequence[Json]:
        path = self.calls.path(f"zones/{zone}/instanceGroupManagers/{name}/listManagedInstances")
        pages = self.calls.api.pages(f"list the VMs of group {name}", path, method="POST")
        try:
            return [member for page in pages for member in page.get("managedInstances", ())]
        except NotFound:
            return []


def _state(group: Json, members: Sequence[Json]) -> str:
    topologies = group.get("status", {}).get("appliedAcceleratorTopologies", ())
    topology: str = topologies[0].get("state", "") if topologies else ""
    states = {member.get("instanceStatus", "PENDING") for member in members}
    if members and all(member.get("currentAction") == "DELETING" for member in members):
        return "DELETING"
    if topology == "FAILED":
        # Stopping or deleting one VM fails the slice too, and the others may go on billing.
        return FAILING if "RUNNING" in states else topology
    if states == {"TERMINATED"} or not (members or group.get("targetSize")):
        return "TERMINATED"
    if states <= {"PENDING"}:
        return "PENDING"
    if topology in ("REACTIVATING", "INCOMPLETE", "DEACTIVATING"):
        return topology
    if states == {"RUNNING"} and topology in ("ACTIVE", "ACTIVE_DEGRADED"):
        return "ACTIVE"
    return "ACTIVATING"


def _parse_group(group: Json) -> Machine:
    return replace(
        _parse(group),
        state="STABLE" if group.get("status", {}).get("isStable") else "CHANGING",
        count=group.get("targetSize", 0),
    )


def _parse(resource: Json) -> Machine:
    try:
        described = json.loads(resource.get("description", ""))
        labels, metadata = (
            {key: str(value) for key, value in described.get(name, {}).items()}
            for name in ("labels", "metadata")
        )
    except (ValueError, AttributeError):
        labels, metadata = {}, {}
    state = resource.get("status") if isinstance(resource.get("status"), str) else "READY"
    place = name_in(resource.get("zone") or resource.get("region") or "global")
    made = timestamp(resource["creationTimestamp"])
    return Machine(
        resource["name"], place, str(state), "", labels, metadata, made, provisioner="group"
    )
