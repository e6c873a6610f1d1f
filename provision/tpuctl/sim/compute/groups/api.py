"""The calls on managed instance groups."""

from functools import partial

from tpuctl.sim.compute.errors import not_ready
from tpuctl.sim.compute.groups import views
from tpuctl.sim.compute.groups.group import Group
from tpuctl.sim.compute.groups.registry import Shelf
from tpuctl.sim.compute.groups.spec import GroupSpec, admit_group
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.instances.capacity import account_failure
from tpuctl.sim.compute.listing import PAGE_SIZE, aggregated, listed
from tpuctl.sim.compute.operations import Operation, Operations, injected_failure
from tpuctl.sim.core.call import Call, Handler, Json, sparse
from tpuctl.sim.core.errors import ApiError, lookup, not_simulated, taken
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.paging import page
from tpuctl.sim.core.stale_reads import Replica
from tpuctl.sim.core.zones import zone_of
from tpuctl.sim.faults import OUTCOME_KINDS
from tpuctl.sim.machines.fleet import Fleet

_KIND = "instanceGroupManager"


class Groups:
    def __init__(
        self,
        fleet: Fleet,
        operations: Operations,
        instances: Instances,
        templates: Shelf,
        policies: Shelf,
    ) -> None:
        self.by_name: dict[str, Group] = {}
        self.standing: dict[str, Json] = {}
        """Groups that a test stood in the project. They can only be read."""
        self._fleet = fleet
        self._world = fleet.world
        self._operations = operations
        self._instances = instances
        self._templates = templates
        self._policies = policies
        self._replica = Replica(fleet.world)

    def handlers(self) -> dict[str, Handler]:
        world = self._world
        return {
            "instanceGroupManagers.insert": self._operations.once(self._insert),
            "instanceGroupManagers.get": self._get,
            "instanceGroupManagers.list": lambda call: listed(world, call, _KIND, self._seen(call)),
            "instanceGroupManagers.aggregatedList": lambda call: aggregated(
                world, call, _KIND, self._seen(call), regional=True
            ),
            "instanceGroupManagers.delete": self._operations.once(self._delete),
            "instanceGroupManagers.listManagedInstances": self._list_members,
            # gcloud asks for these whenever it shows groups.
            "instanceGroups.list": self._list_plain,
            "autoscalers.list": lambda call: listed(world, call, "autoscaler", {}),
        }

    def bodies(self) -> dict[str, Json]:
        live = {name: views.manager(self._world, it) for name, it in self.by_name.items()}
        return self.standing | live

    def _admit(self, call: Call) -> GroupSpec:
        if call.resource in self.by_name or call.resource in self.standing:
            raise taken("compute", call.resource)
        return admit_group(self._fleet, call, self._templates, self._policies)

    def _insert(self, call: Call) -> Operation:
        if refusal := self._fleet.refusal(self._admit(call).size):
            raise ApiError(400, refusal)
        # The lock was let go while the hosts were asked.
        world, spec = self._world, self._admit(call)
        fault = world.faults.take(call, OUTCOME_KINDS)
        failure = injected_failure(fault, call.zone)
        failure = failure or account_failure(self._fleet, call, spec.sample.properties)
        operation = self._operations.begin(call, world.random_id(), fault)
        forget = partial(self._forget, call.resource)
        group = Group(self._fleet, self._instances, spec, operation, forget)
        self.by_name[group.name] = group
        takes = world.latencies[call.name]
        self._replica.note(group.name, before=None, takes=takes)
        world.after(takes, partial(group.finish_creation, failure))
        operation.record("creating")
        return operation

    def _get(self, call: Call) -> Json:
        return self._replica.get(call, self.bodies().get(call.resource))

    def _seen(self, call: Call) -> dict[str, Json]:
        return self._replica.list(call, self.bodies())

    def _delete(self, call: Call) -> Operation:
        world, group = self._world, self._find(call)
        if group.busy:
            raise not_ready(group.name)
        fault = world.faults.take(call, OUTCOME_KINDS)
        operation = self._operations.begin(call, group.id, fault)
        before = views.manager(world, group)
        self._replica.note(group.name, before=before, takes=world.latencies[call.name])
        group.delete(operation, injected_failure(fault, call.zone))
        return operation

    def _list_members(self, call: Call) -> Json:
        group, wanted = self._find(call), parse_filter(call.query.get("filter", ""))
        members = views.managed_instances(self._world, group)
        names, token = [name for name in members if wanted(members[name])], None
        if group.request.get("listManagedInstancesResults") == "PAGINATED":
            names, token = page(self._world, call, names, PAGE_SIZE)
        return sparse(
            {"managedInstances": [members[name] for name in names], "nextPageToken": token}
        )

    def _list_plain(self, call: Call) -> Json:
        """Each manager has a plain group of the same name, which holds its VMs."""
        groups = {
            name: {key: manager[key] for key in ("name", "zone", "creationTimestamp")}
            | {"kind": "compute#instanceGroup", "selfLink": manager["instanceGroup"]}
            | {"size": len(self.by_name[name].members) if name in self.by_name else 0}
            for name, manager in self.bodies().items()
            if zone_of(name) == call.zone
        }
        return listed(self._world, call, "instanceGroup", groups)

    def _find(self, call: Call) -> Group:
        if call.resource in self.standing:
            raise not_simulated("more than get and list for a group like this one")
        return lookup(self.by_name, call)

    def _forget(self, name: str) -> None:
        del self.by_name[name]
