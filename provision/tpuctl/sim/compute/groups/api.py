"""The `instanceGroupManagers` methods."""

from functools import partial

from tpuctl.sim.compute.groups import views
from tpuctl.sim.compute.groups.group import Group
from tpuctl.sim.compute.groups.registry import Registry
from tpuctl.sim.compute.groups.spec import GroupSpec, validate_group
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.instances.capacity import check_account
from tpuctl.sim.compute.listing import PAGE_SIZE, list_response, read_handlers
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.errors import ApiError, already_exists, lookup, not_ready, not_simulated
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.paging import page
from tpuctl.sim.core.stale_reads import StaleReads
from tpuctl.sim.core.zones import zone_of
from tpuctl.sim.machines.fleet import Fleet

_KIND = "instanceGroupManager"


class Groups:
    def __init__(
        self,
        fleet: Fleet,
        operations: Operations,
        instances: Instances,
        templates: Registry,
        policies: Registry,
    ) -> None:
        self.by_name: dict[str, Group] = {}
        self.preexisting: dict[str, Json] = {}
        """From `add_instance_group`. They can only be read."""
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._operations = operations
        self._instances = instances
        self._templates = templates
        self._policies = policies
        self._reads = StaleReads(fleet.cloud)

    def handlers(self) -> dict[str, Handler]:
        cloud = self._cloud
        return {
            "instanceGroupManagers.insert": self._operations.idempotent(self._insert),
            **read_handlers(cloud, _KIND, self.bodies, self._reads, ["zones", "regions"]),
            "instanceGroupManagers.delete": self._operations.idempotent(self._delete),
            "instanceGroupManagers.listManagedInstances": self._list_members,
            "instanceGroupManagers.listErrors": self._list_errors,
            # gcloud asks for these whenever it shows groups.
            "instanceGroups.list": self._list_plain,
            "autoscalers.list": lambda call: list_response(cloud, call, "autoscaler", {}),
        }

    def bodies(self) -> dict[str, Json]:
        live = {name: views.manager(self._cloud, it) for name, it in self.by_name.items()}
        return self.preexisting | live

    def _validate(self, call: Call) -> GroupSpec:
        if call.resource in self.by_name or call.resource in self.preexisting:
            raise already_exists("compute", call.resource)
        return validate_group(self._fleet, call, self._templates, self._policies)

    def _insert(self, call: Call) -> Operation:
        if problem := self._fleet.memory_problem(self._validate(call).size):
            raise ApiError(400, problem)
        # Validate again, because checking the hosts released the lock.
        cloud, spec = self._cloud, self._validate(call)
        operation = self._operations.begin(call, cloud.random_id())
        check_account(self._fleet, operation, spec.sample.properties)
        on_deleted = partial(self.by_name.pop, call.resource)
        group = Group(self._fleet, self._instances, spec, operation, on_deleted)
        self.by_name[group.name] = group
        latency = cloud.latencies[call.name]
        self._reads.record_change(group.name, before=None, latency=latency)
        cloud.after(latency, group.finish_creation)
        operation.record("creating")
        return operation

    def _delete(self, call: Call) -> Operation:
        cloud, group = self._cloud, self._find(call)
        if group.busy:
            raise not_ready(group.name)
        operation = self._operations.begin(call, group.id)
        before = views.manager(cloud, group)
        self._reads.record_change(group.name, before=before, latency=cloud.latencies[call.name])
        group.delete(operation)
        return operation

    def _list_members(self, call: Call) -> Json:
        group, wanted = self._find(call), parse_filter(call.query.get("filter", ""))
        members = views.managed_instances(self._cloud, group)
        names, token = [name for name in members if wanted(members[name])], None
        if group.request.get("listManagedInstancesResults") == "PAGINATED":
            names, token = page(self._cloud, call, names, PAGE_SIZE)
        return omit_empty(
            {"managedInstances": [members[name] for name in names], "nextPageToken": token}
        )

    def _list_errors(self, call: Call) -> Json:
        errors = views.errors(self._cloud, self._find(call))
        if call.query.keys() & {"filter", "orderBy"}:
            raise ApiError(400, "listErrors supports neither filter nor orderBy.")
        keys, token = page(self._cloud, call, errors, PAGE_SIZE)
        return omit_empty({"items": [errors[key] for key in keys], "nextPageToken": token})

    def _list_plain(self, call: Call) -> Json:
        """Each manager has an instance group of the same name, which contains its VMs."""
        groups = {
            name: {key: manager[key] for key in ("name", "zone", "creationTimestamp")}
            | {"kind": "compute#instanceGroup", "selfLink": manager["instanceGroup"]}
            | {"size": len(self.by_name[name].members) if name in self.by_name else 0}
            for name, manager in self.bodies().items()
            if zone_of(name) == call.zone
        }
        return list_response(self._cloud, call, "instanceGroup", groups)

    def _find(self, call: Call) -> Group:
        if call.resource in self.preexisting:
            raise not_simulated("more than get and list for a group from add_instance_group")
        return lookup(self.by_name, call)
