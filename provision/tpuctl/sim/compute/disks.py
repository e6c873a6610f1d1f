"""Disks and who uses them. A disk goes on billing if it outlives its machine."""

from collections.abc import Mapping
from functools import partial

from tpuctl.sim.compute.errors import in_use
from tpuctl.sim.compute.listing import aggregated, link, listed
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import lookup
from tpuctl.sim.core.zones import zone_of


class Disks:
    """Disks and their users are named in full: `projects/P/zones/Z/disks/NAME`."""

    def __init__(self, world: World) -> None:
        self.by_name: dict[str, Json] = {}
        self._world = world
        self._modes: dict[str, dict[str, str]] = {}

    def create(self, name: str, fields: Json) -> None:
        self.by_name[name] = {
            "kind": "compute#disk",
            "id": self._world.random_id(),
            "creationTimestamp": timestamp(self._world.now),
            "status": "READY",
            **fields,
        }

    def conflict(self, name: str, mode: str, *, machines: int = 1) -> str | None:
        """Say why an existing disk cannot be attached to so many more machines in this mode."""
        disk = self.by_name[name]
        # A disk that was stood in the project with `users` has no modes, and counts as written to.
        modes = self._modes.get(name, {}).values()
        shared = mode == "READ_ONLY" and set(modes) == {"READ_ONLY"}
        if disk.get("users") and not shared:
            return in_use("disk", name, disk["users"][0]).message
        if mode != "READ_ONLY" and machines > 1:
            return f"The disk resource '{name}' can be attached to several VMs only as READ_ONLY."
        return None

    def attach(self, name: str, user: str, mode: str = "READ_WRITE") -> None:
        """`user` is a node or an instance. Ask `conflict` first."""
        self._modes.setdefault(name, {})[user] = mode
        self._show_users(name)

    def detach(self, user: str) -> None:
        """Let go of every disk that this user has."""
        for name, modes in list(self._modes.items()):
            if modes.pop(user, None):
                self._show_users(name)

    def delete(self, name: str) -> None:
        if users := self.by_name[name].get("users"):
            raise in_use("disk", name, users[0])
        del self.by_name[name]

    def _show_users(self, name: str) -> None:
        self.by_name[name]["users"] = [link(self._world, user) for user in self._modes[name]]
        if not self._modes[name]:
            del self.by_name[name]["users"], self._modes[name]


class DiskCalls:
    def __init__(self, world: World, disks: Disks, operations: Operations) -> None:
        self._world = world
        self._disks = disks
        self._operations = operations

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "disks.get": partial(lookup, self._disks.by_name),
            "disks.list": self._list,
            "disks.aggregatedList": lambda call: aggregated(
                self._world, call, "disk", self._disks.by_name, regional=True
            ),
            "disks.delete": self._operations.once(self._delete),
        }

    def _list(self, call: Call) -> Json:
        disks = self._disks.by_name
        here = {name: disk for name, disk in disks.items() if zone_of(name) == call.zone}
        return listed(self._world, call, "disk", here)

    def _delete(self, call: Call) -> Operation:
        disk = lookup(self._disks.by_name, call)
        self._disks.delete(call.resource)
        operation = self._operations.begin(call, disk["id"])
        operation.record("deleted")
        self._world.after(0, operation.finish)
        return operation
