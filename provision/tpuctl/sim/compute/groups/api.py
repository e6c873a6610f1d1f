"""The `instanceGroupManagers` methods."""

from tpuctl.sim.compute.groups.group import KIND, Group
from tpuctl.sim.compute.groups.prerequisites import Prerequisites
from tpuctl.sim.compute.groups.spec import GroupSpec, validate_group
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.instances.capacity import check_account
from tpuctl.sim.compute.listing import PAGE_SIZE, list_response, read_handlers
from tpuctl.sim.compute.operations import Operation
from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.errors import ApiError, already_exists, not_ready
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.operations import idempotent
from tpuctl.sim.core.paging import page, paged
from tpuctl.sim.core.resources import Table
from tpuctl.sim.core.zones import zone_of


class Groups:
    def __init__(self, instances: Instances, prerequisites: Prerequisites) -> None:
        self._instances = instances
        self._prerequisites = prerequisites
        self._cloud = instances.fleet.cloud
        self.table = Table[Group](self._cloud)

    def handlers(self) -> dict[str, Handler]:
        cloud = self._cloud
        return {
            "instanceGroupManagers.insert": idempotent(self._insert),
            **read_handlers(self.table, KIND, ["zones", "regions"]),
            "instanceGroupManagers.delete": idempotent(self._delete),
            "instanceGroupManagers.listManagedInstances": self._list_members,
            "instanceGroupManagers.listErrors": self._list_errors,
            # gcloud asks for these whenever it shows groups.
            "instanceGroups.list": self._list_plain,
            "autoscalers.list": lambda call: list_response(cloud, call, "autoscaler", {}),
        }

    def _validate(self, call: Call) -> GroupSpec:
        if call.resource in self.table:
            raise already_exists("compute", call.resource)
        return validate_group(self._instances.fleet, call, self._prerequisites)

    def _insert(self, call: Call) -> Operation:
        fleet = self._instances.fleet
        fleet.check_memory(self._validate(call).size)
        # Validate again, because checking the hosts released the lock.
        spec = self._validate(call)
        operation = Operation(self._cloud, call)
        check_account(fleet.iam, operation, spec.sample.properties)
        Group(self._instances, self.table, spec, operation)
        return operation

    def _delete(self, call: Call) -> Operation:
        group = self.table.find(call)
        if group.busy:
            raise not_ready(group.name)
        operation = Operation(self._cloud, call, group.id)
        group.delete(operation)
        return operation

    def _list_members(self, call: Call) -> Json:
        group, wanted = self.table.find(call), parse_filter(call.query.get("filter", ""))
        members = group.managed_instances()
        names, token = [name for name in members if wanted(members[name])], None
        if group.request.get("listManagedInstancesResults") == "PAGINATED":
            names, token = page(self._cloud, call, names, PAGE_SIZE)
        return omit_empty(
            {"managedInstances": [members[name] for name in names], "nextPageToken": token}
        )

    def _list_errors(self, call: Call) -> Json:
        errors = self.table.find(call).errors()
        if call.query.keys() & {"filter", "orderBy"}:
            raise ApiError(400, "listErrors supports neither filter nor orderBy.")
        return paged(self._cloud, call, "items", errors, PAGE_SIZE)

    def _list_plain(self, call: Call) -> Json:
        """Each manager has an instance group of the same name, which contains its VMs."""
        live = self.table.by_name
        groups = {
            name: {key: manager[key] for key in ("name", "zone", "creationTimestamp")}
            | {"kind": "compute#instanceGroup", "selfLink": manager["instanceGroup"]}
            | {"size": len(live[name].members) if name in live else 0}
            for name, manager in self.table.bodies().items()
            if zone_of(name) == call.zone
        }
        return list_response(self._cloud, call, "instanceGroup", groups)
