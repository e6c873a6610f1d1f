"""The JSON bodies of a group and its managed instances."""

from collections import Counter
from dataclasses import replace

from tpuctl.sim.compute.groups.group import Group
from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Json, omit_empty, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.operations import Failure

_ACTIONS = (
    *("none", "creating", "creatingWithoutRetries", "verifying", "recreating", "deleting"),
    *("abandoning", "restarting", "refreshing", "suspending", "resuming", "stopping", "starting"),
)
_TOPOLOGY_FAILED = Failure(
    "ACCELERATOR_TOPOLOGY_FAILED", "A VM of the slice has stopped or is gone.", 503
)


def manager(cloud: Cloud, group: Group) -> Json:
    spec, members = group.spec, managed_instances(cloud, group).values()
    template = spec.template.fields["selfLink"]
    actions = Counter(member["currentAction"].lower() for member in members)
    return (
        {"listManagedInstancesResults": "PAGELESS"}
        | group.request
        | {
            "kind": "compute#instanceGroupManager",
            "id": group.id,
            "creationTimestamp": timestamp(group.created_at),
            "zone": link(cloud, _zone(group)),
            "baseInstanceName": spec.base_name,
            "instanceTemplate": template,
            "versions": [{"instanceTemplate": template, "targetSize": {"calculated": spec.size}}],
            "resourcePolicies": {"workloadPolicy": spec.policy.fields["selfLink"]},
            "instanceGroup": link(cloud, f"{_zone(group)}/instanceGroups/{group.request['name']}"),
            "currentActions": {action: actions[action] for action in _ACTIONS},
            "status": _status(group),
            "selfLink": link(cloud, group.name),
        }
    )


def managed_instances(cloud: Cloud, group: Group) -> dict[str, Json]:
    """By name. A VM that does not exist yet has a name and a URL, but no ID and no status."""
    views = {}
    for name in sorted(group.names if group.creating else group.members):
        vm = group.members.get(name)
        action = "CREATING" if vm is None or vm.creating else "NONE"
        view: Json = {
            "name": name,
            "instance": link(cloud, f"{_zone(group)}/instances/{name}"),
            "currentAction": "DELETING" if group.deleting else action,
            "version": {"instanceTemplate": group.spec.template.fields["selfLink"]},
        }
        if vm:
            view |= {"id": vm.id, "instanceStatus": vm.status}
        if group.last_failure:
            view["lastAttempt"] = {"errors": _errors(_for_instance(name, group.last_failure))}
        views[name] = view
    return views


def errors(cloud: Cloud, group: Group) -> dict[str, Json]:
    """Every failed attempt, once for each VM, under keys that sort the newest first."""
    return {
        f"{age:04}/{name}": {
            "error": _errors(_for_instance(name, failure))["errors"][0],
            "timestamp": timestamp(at),
            "instanceActionDetails": {
                "action": "CREATING",
                "instance": link(cloud, f"{_zone(group)}/instances/{name}"),
            },
        }
        for age, (at, failure) in enumerate(reversed(group.failures))
        for name in group.names
    }


def _status(group: Group) -> Json:
    statuses = Counter(vm.status.lower() for vm in group.members.values())
    statuses["nonExistent"] = group.spec.size - len(group.members) if group.creating else 0
    check: Json = {"timestamp": timestamp(group.checked_at)}
    if group.last_failure:
        check["error"] = _errors(group.last_failure)
    status = {
        "isStable": not (group.creating or group.busy),
        "versionTarget": {"isReached": True},
        "currentInstanceStatuses": omit_empty(statuses),
        "bulkInstanceOperation": {"inProgress": group.creating, "lastProgressCheck": check},
    }
    return status | omit_empty({"appliedAcceleratorTopologies": _topologies(group)})


def _topologies(group: Group) -> list[Json]:
    topology: Json = {"acceleratorTopology": group.spec.topology}
    if group.failed and not group.deleting:
        return [
            topology | {"state": "FAILED", "stateDetails": {"error": _errors(_TOPOLOGY_FAILED)}}
        ]
    # A guess: a group that is waiting for capacity shows no topology.
    if all(vm.pending for vm in group.members.values()):
        return []
    state = "ACTIVATING" if group.creating else "ACTIVE"
    return [topology | {"state": "DEACTIVATING" if group.deleting else state}]


def _for_instance(name: str, failure: Failure) -> Failure:
    message = f"Instance '{name}' creation failed: {failure.message}"
    return replace(failure, message=message)


def _errors(failure: Failure) -> Json:
    return {"errors": [{"code": failure.code, "message": failure.message}]}


def _zone(group: Group) -> str:
    return group.name.rsplit("/", 2)[0]
