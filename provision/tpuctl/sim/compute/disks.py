"""Boot disks, which go on billing if they outlive their instance."""

from tpuctl.sim.call import Call, Handler, Json, timestamp
from tpuctl.sim.compute.listing import aggregated, link, listed
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.errors import ApiError, missing
from tpuctl.sim.geography import zone_of
from tpuctl.sim.world import World


class Disks:
    def __init__(self, world: World, operations: Operations) -> None:
        self.by_name: dict[str, Json] = {}
        self._world = world
        self._operations = operations

    def handlers(self) -> dict[str, Handler]:
        return {
            "disks.get": self._get,
            "disks.list": self._list,
            "disks.aggregatedList": lambda call: aggregated(
                self._world, call, "disk", self.by_name, regional=True
            ),
            "disks.delete": self._operations.once(self._delete),
        }

    def attach_new(self, name: str, disk: Json, instance: str) -> None:
        self.by_name[name] = {
            "kind": "compute#disk",
            "id": self._world.random_id(),
            "creationTimestamp": timestamp(self._world.now),
            "status": "READY",
            "users": [link(self._world, instance)],
            **disk,
        }

    def detach(self, name: str, *, delete: bool) -> None:
        if delete:
            del self.by_name[name]
        else:
            del self.by_name[name]["users"]

    def _get(self, call: Call) -> Json:
        if call.resource not in self.by_name:
            raise missing("compute", call.resource)
        return self.by_name[call.resource]

    def _list(self, call: Call) -> Json:
        here = {name: disk for name, disk in self.by_name.items() if zone_of(name) == call.zone}
        return listed(self._world, call, "disk", here)

    def _delete(self, call: Call) -> Operation:
        disk = self._get(call)
        if users := disk.get("users"):
            message = f"The disk resource '{call.resource}' is already being used by '{users[0]}'"
            raise ApiError(400, message, "resourceInUseByAnotherResource")
        operation = self._operations.begin(call, disk["id"])
        del self.by_name[call.resource]
        operation.record("deleted")
        self._world.after(0, operation.finish)
        return operation
