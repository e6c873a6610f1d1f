"""A group's lifecycle: it waits for capacity, creates all its VMs at once, and never repairs.

Guesses: deleting one VM stops the others, and a group keeps its `targetSize` after its time limit.
Hardware faults that heal by restarting the slice are not simulated.
"""

import string
from collections import Counter, deque
from dataclasses import replace
from functools import partial

from tpuctl.sim.compute.groups.spec import GroupSpec, member_call
from tpuctl.sim.compute.instances import capacity
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.instances.instance import Instance, SlicePosition, preempt_together
from tpuctl.sim.compute.listing import link, standard_fields
from tpuctl.sim.compute.operations import Operation, error_list, injected_stockout
from tpuctl.sim.core.call import Json, last_segment, omit_empty, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.core.resources import Resource, Table
from tpuctl.sim.machines.fleet import Machine

KIND = "instanceGroupManager"
_SUFFIX_CHARACTERS = string.digits + string.ascii_lowercase
_ERROR_CODES = {404: "RESOURCE_NOT_FOUND", 409: "RESOURCE_ALREADY_EXISTS", 412: "CONDITION_NOT_MET"}
_ACTIONS = (
    *("none", "creating", "creatingWithoutRetries", "verifying", "recreating", "deleting"),
    *("abandoning", "restarting", "refreshing", "suspending", "resuming", "stopping", "starting"),
)
_TOPOLOGY_FAILED = Failure(
    "ACCELERATOR_TOPOLOGY_FAILED", "A VM of the slice has stopped or is gone.", 503
)


class Group(Resource):
    def __init__(
        self, instances: Instances, table: Table["Group"], spec: GroupSpec, creation: Operation
    ) -> None:
        super().__init__(table, creation, table.cloud.latencies[creation.call.name])
        self.id = creation.target_id
        self.spec = spec
        self.request = creation.call.body
        self._standard_fields = standard_fields(self._cloud, KIND, self.name, self.id)
        self._zone_link = link(self._cloud, self.name.rsplit("/", 2)[0])
        self._checked_at = self._cloud.now
        self._names = _member_names(self._cloud, spec.base_name, spec.size)
        """In rank order, which the API must not reveal."""
        self.members: dict[str, Instance] = {}
        """The VMs that exist, by short name."""
        self._last_failure: Failure | None = None
        """Why the last attempt to create the VMs failed."""
        self._failures: deque[tuple[float, Failure]] = deque(maxlen=100)
        self._failed = False
        self._fleet = instances.fleet
        self._instances = instances
        self._call = creation.call
        self._filled = not spec.size
        for entry in (spec.template, spec.policy):
            entry.users.append(self.name)

    @property
    def busy(self) -> bool:
        """Whether its insert or its delete is under way."""
        return self._creation is not None or self._deletions > 0

    @property
    def creating(self) -> bool:
        """Whether any of its VMs has still to be created."""
        coming = not self._filled or any(vm.creating for vm in self.members.values())
        return coming and not self._failed

    @property
    def machines(self) -> list[Machine]:
        return [vm.machines[0] for vm in self._by_rank()]

    def body(self) -> Json:
        spec, members = self.spec, self.managed_instances().values()
        template = spec.template.fields["selfLink"]
        actions = Counter(member["currentAction"].lower() for member in members)
        return {
            "listManagedInstancesResults": "PAGELESS",
            **self.request,
            **self._standard_fields,
            "zone": self._zone_link,
            "baseInstanceName": spec.base_name,
            "instanceTemplate": template,
            "versions": [{"instanceTemplate": template, "targetSize": {"calculated": spec.size}}],
            "resourcePolicies": {"workloadPolicy": spec.policy.fields["selfLink"]},
            "instanceGroup": f"{self._zone_link}/instanceGroups/{self.request['name']}",
            "currentActions": {action: actions[action] for action in _ACTIONS},
            "status": self._status(),
        }

    def managed_instances(self) -> dict[str, Json]:
        """By name. A VM that does not exist yet has a name and a URL, but no ID and no status."""
        views = {}
        for name in sorted(self._names if self.creating else self.members):
            vm = self.members.get(name)
            action = "CREATING" if vm is None or vm.creating else "NONE"
            view: Json = {
                "name": name,
                "instance": f"{self._zone_link}/instances/{name}",
                "currentAction": "DELETING" if self._deletions else action,
                "version": {"instanceTemplate": self.spec.template.fields["selfLink"]},
            }
            if vm:
                view |= {"id": vm.id, "instanceStatus": vm.status}
            if self._last_failure:
                view["lastAttempt"] = {"errors": _instance_errors(name, self._last_failure)}
            views[name] = view
        return views

    def errors(self) -> dict[str, Json]:
        """Every failed attempt, once for each VM, under keys that sort the newest first."""
        return {
            f"{age:04}/{name}": {
                "error": _instance_errors(name, failure)["errors"][0],
                "timestamp": timestamp(at),
                "instanceActionDetails": {
                    "action": "CREATING",
                    "instance": f"{self._zone_link}/instances/{name}",
                },
            }
            for age, (at, failure) in enumerate(reversed(self._failures))
            for name in self._names
        }

    def preempt(self, *, notice: float, stagger: float) -> None:
        if not self._filled or not self.members:
            raise ValueError(f"{last_segment(self.name)} has no VMs to take away.")
        preempt_together(self._fleet, self._by_rank(), notice=notice, stagger=stagger)

    def vanish(self, cause: str = "sim.vanish") -> None:
        for vm in list(self.members.values()):
            vm.vanish(cause)
        super().vanish(cause)

    def _on_created(self) -> None:
        self._attempt()

    def _delete_parts(self, deletion: BaseOperation) -> None:
        for vm in self.members.values():
            own = Operation(self._cloud, replace(deletion.call, resource=vm.name), vm.id, faults=())
            own.failure = deletion.failure
            vm.delete(own)

    def _on_removed(self) -> None:
        for entry in (self.spec.template, self.spec.policy):
            entry.users.remove(self.name)

    def _attempt(self) -> None:
        if self.gone or self._filled or self._failed:
            return
        if self._deletions:
            # Keep retrying, since the delete may fail.
            self._fleet.retry(self._attempt)
            return
        self._checked_at = self._cloud.now
        self._last_failure = self._create_members()
        if self._last_failure:
            self._failures.append((self._cloud.now, self._last_failure))
            self._fleet.retry(self._attempt)
            return
        self._filled = True
        for vm in self.members.values():
            vm.provision()

    def _create_members(self) -> Failure | None:
        """Claim capacity and create the VMs. Flex-start VMs exist, as PENDING, while they wait."""
        call, spec = self._call, self.spec
        calls = [member_call(call, spec.template, name) for name in sorted(self._names)]
        try:
            specs = [] if self.members else [self._instances.validate(each) for each in calls]
        except ApiError as error:
            code = _ERROR_CODES.get(error.status, "INVALID_USAGE")
            return Failure(code, error.message, error.status)
        failure = injected_stockout(self._cloud, call)
        failure = failure or capacity.claim(self._cloud, self.name, spec.sample, spec.size)
        if failure and not spec.sample.properties.scheduling.flex:
            return failure
        for each, vm_spec in zip(calls, specs, strict=False):
            name = each.body["name"]
            position = SlicePosition(
                last_segment(self.name), self._names.index(name), spec.size, spec.topology
            )
            creation = Operation(self._cloud, each, faults=())
            vm = Instance(self._fleet, self._instances.table, vm_spec, creation, position)
            vm.on_ended = partial(self._on_member_ended, name)
            self.members[name] = vm
        return failure

    def _on_member_ended(self, name: str) -> None:
        if self.members[name].gone:
            del self.members[name]
        if not self._failed:
            self._failed = True
            # Deferred, so that VMs which end at the same time each record their own cause.
            self._cloud.after(0, self._stop_the_rest)

    def _stop_the_rest(self) -> None:
        for vm in list(self.members.values()):
            vm.terminate("sim.slice_failed", may_delete=False)
        if not self.gone:
            self._cloud.release_capacity(self.name)

    def _status(self) -> Json:
        statuses = Counter(vm.status.lower() for vm in self.members.values())
        statuses["nonExistent"] = self.spec.size - len(self.members) if self.creating else 0
        check: Json = {"timestamp": timestamp(self._checked_at)}
        if self._last_failure:
            check["error"] = error_list(self._last_failure)
        status = {
            "isStable": not (self.creating or self.busy),
            "versionTarget": {"isReached": True},
            "currentInstanceStatuses": omit_empty(statuses),
            "bulkInstanceOperation": {"inProgress": self.creating, "lastProgressCheck": check},
        }
        return status | omit_empty({"appliedAcceleratorTopologies": self._topologies()})

    def _topologies(self) -> list[Json]:
        topology: Json = {"acceleratorTopology": self.spec.topology}
        if self._failed and not self._deletions:
            details = {"error": error_list(_TOPOLOGY_FAILED)}
            return [topology | {"state": "FAILED", "stateDetails": details}]
        # A guess: a group that is waiting for capacity shows no topology.
        if all(vm.pending for vm in self.members.values()):
            return []
        state = "ACTIVATING" if self.creating else "ACTIVE"
        return [topology | {"state": "DEACTIVATING" if self._deletions else state}]

    def _by_rank(self) -> list[Instance]:
        return [self.members[name] for name in self._names if name in self.members]


def _instance_errors(name: str, failure: Failure) -> Json:
    message = f"Instance '{name}' creation failed: {failure.message}"
    return error_list(replace(failure, message=message))


def _member_names(cloud: Cloud, base: str, count: int) -> list[str]:
    names: dict[str, None] = {}
    while len(names) < count:
        draws = (int(cloud.random_hex(4), 16) % len(_SUFFIX_CHARACTERS) for _ in range(4))
        names[f"{base}-{''.join(_SUFFIX_CHARACTERS[draw] for draw in draws)}"] = None
    ranked = list(names)
    # A client that takes the first name for worker 0 must be wrong every time, not just by chance.
    return ranked[::-1] if ranked and ranked[0] == min(ranked) else ranked
