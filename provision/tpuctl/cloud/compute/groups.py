"""A multi-host slice from Compute Engine: a template, a workload policy and a bulk group.

All three go by the slice's name. Two can have no labels, so each carries a mark in its description.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tpuctl.cloud.compute.calls import ComputeCalls, created_at, last
from tpuctl.cloud.create_requests import Json, group_body, policy_body, template_body
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.models import CreateRequest, Listing, Machine
from tpuctl.errors import NotFound
from tpuctl.protocol.formatting import region_of


@dataclass(frozen=True)
class Templates:
    calls: ComputeCalls

    def list(self) -> Listing:
        # Without `fields`, each would come with its whole agent.
        fields = "items(name,description,creationTimestamp),nextPageToken"
        pages = self.calls.pages("list the templates", "instanceTemplates.list", fields=fields)
        return Listing(tuple(_marked(t, "global") for page in pages for t in page.get("items", ())))

    def get(self, zone: str, name: str) -> Machine | None:
        found = self.calls.find(
            f"read template {name}",
            "instanceTemplates.get",
            instanceTemplate=name,
            fields="name,description,creationTimestamp",
        )
        return None if found is None else _marked(found, "global")

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        action = f"create template {spec.name}"
        return self.calls.insertion(action, "instanceTemplates", template_body(spec))

    def delete(self, zone: str, name: str) -> str | None:
        action = f"delete template {name}"
        return self.calls.delete(action, "instanceTemplates", instanceTemplate=name)


@dataclass(frozen=True)
class Policies:
    calls: ComputeCalls

    def list(self) -> Listing:
        found, unreachable = self.calls.aggregated("list the policies", "resourcePolicies")
        ours = (policy for policy in found if "workloadPolicy" in policy)
        return Listing(tuple(_marked(p, last(p["region"])) for p in ours), unreachable)

    def get(self, zone: str, name: str) -> Machine | None:
        region = region_of(zone)
        found = self.calls.find(
            f"read policy {name}", "resourcePolicies.get", region=region, resourcePolicy=name
        )
        return None if found is None else _marked(found, region)

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        action, region = f"create policy {spec.name}", region_of(spec.zone)
        return self.calls.insertion(action, "resourcePolicies", policy_body(spec), region=region)

    def delete(self, zone: str, name: str) -> str | None:
        action, region = f"delete policy {name}", region_of(zone)
        return self.calls.delete(action, "resourcePolicies", region=region, resourcePolicy=name)


@dataclass(frozen=True)
class GroupApi:
    calls: ComputeCalls

    @property
    def templates(self) -> Templates:
        return Templates(self.calls)

    @property
    def policies(self) -> Policies:
        return Policies(self.calls)

    def list(self) -> Listing:
        """Every managed group. A regional one has its region for a zone."""
        found, unreachable = self.calls.aggregated(
            "list the instance groups", "instanceGroupManagers"
        )
        return Listing(tuple(map(_group, found)), unreachable)

    def get(self, zone: str, name: str) -> Machine | None:
        """Its state is the slice's, which takes the group and its VMs to tell."""
        found = self.calls.find(
            f"read group {name}", "instanceGroupManagers.get", zone=zone, instanceGroupManager=name
        )
        if found is None:
            return None
        members, status = self._members(zone, name), found.get("status", {})
        check = status.get("bulkInstanceOperation", {}).get("lastProgressCheck", {})
        tries = (member.get("lastAttempt", {}).get("errors") for member in members)
        said = next((e for e in (check.get("error"), *tries) if e and e.get("errors")), None)
        failure = said and Failure.of_compute_operation({"error": said})
        return replace(
            _group(found),
            state=_state(found, members),
            error=self.calls.call.error(failure, f"create TPU {name} in {zone}")
            if failure
            else None,
        )

    def members(self, zone: str, name: str) -> Sequence[str]:
        """The names of its VMs, which say nothing of their order."""
        return [last(vm["instance"]) for vm in self._members(zone, name) if "instanceStatus" in vm]

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        action = f"create TPU {spec.name} in {spec.zone}"
        body = group_body(spec, self.calls.call.project)
        return self.calls.insertion(action, "instanceGroupManagers", body, zone=spec.zone)

    def delete(self, zone: str, name: str) -> str | None:
        return self.calls.delete(
            f"delete group {name}", "instanceGroupManagers", zone=zone, instanceGroupManager=name
        )

    def _members(self, zone: str, name: str) -> Sequence[Json]:
        pages = self.calls.pages(
            f"list the VMs of group {name}",
            "instanceGroupManagers.listManagedInstances",
            zone=zone,
            instanceGroupManager=name,
        )
        try:
            return [member for page in pages for member in page.get("managedInstances", ())]
        except NotFound:
            return []


def _state(group: Json, members: Sequence[Json]) -> str:
    shapes = group.get("status", {}).get("appliedAcceleratorTopologies", ())
    shape: str = shapes[0].get("state", "") if shapes else ""
    states = {member.get("instanceStatus", "PENDING") for member in members}
    if members and all(member.get("currentAction") == "DELETING" for member in members):
        return "DELETING"
    if shape == "FAILED":
        return shape
    if states == {"TERMINATED"} or not (members or group.get("targetSize")):
        return "TERMINATED"
    if states <= {"PENDING"}:
        return "PENDING"
    if shape in ("REACTIVATING", "INCOMPLETE", "DEACTIVATING"):
        return shape
    if states == {"RUNNING"} and shape in ("ACTIVE", "ACTIVE_DEGRADED"):
        return "ACTIVE"
    return "ACTIVATING"


def _group(group: Json) -> Machine:
    return replace(
        _marked(group, last(group.get("zone") or group["region"])),
        state="STABLE" if group.get("status", {}).get("isStable") else "CHANGING",
        count=group.get("targetSize", 0),
    )


def _marked(resource: Json, place: str) -> Machine:
    try:
        marks = json.loads(resource.get("description", ""))
        labels, metadata = (
            {key: str(value) for key, value in marks.get(name, {}).items()}
            for name in ("labels", "metadata")
        )
    except (ValueError, AttributeError):
        labels, metadata = {}, {}
    state = resource.get("status") if isinstance(resource.get("status"), str) else "READY"
    made = created_at(resource)
    return Machine(
        resource["name"], place, str(state), "", labels, metadata, made, provisioner="group"
    )
