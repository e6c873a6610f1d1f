"""Disks and their attachments. Any suitable type can be shared read-only; Google is stricter."""

from tpuctl.sim.compute.listing import link, read_handlers, standard_fields
from tpuctl.sim.compute.operations import Operation
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import in_use, lookup
from tpuctl.sim.core.operations import idempotent
from tpuctl.sim.core.resources import Resource, Table


class Disks:
    """Disks and their users are named in full: `projects/P/zones/Z/disks/NAME`."""

    def __init__(self, cloud: Cloud) -> None:
        self.table = Table[Resource](cloud)
        self.by_name = self.table.static
        self._cloud = cloud
        self._modes: dict[str, dict[str, str]] = {}

    def handlers(self) -> dict[str, Handler]:
        reads = read_handlers(self.table, "disk", ["zones", "regions"])
        return reads | {"disks.delete": idempotent(self._delete)}

    def create(self, name: str, fields: Json) -> None:
        standard = standard_fields(self._cloud, "disk", name, self._cloud.random_id())
        self.by_name[name] = standard | {"status": "READY"} | fields

    def conflict(self, name: str, mode: str, *, machines: int = 1) -> str | None:
        """Return why the disk cannot be attached to this many more machines in this mode, if so."""
        disk = self.by_name[name]
        # A disk from `add_disk(users=...)` has no modes, and counts as attached read-write.
        modes = self._modes.get(name, {}).values()
        shared = mode == "READ_ONLY" and set(modes) == {"READ_ONLY"}
        if disk.get("users") and not shared:
            return in_use("disk", name, disk["users"][0]).message
        if mode != "READ_ONLY" and machines > 1:
            return f"The disk resource '{name}' can be attached to several VMs only as READ_ONLY."
        return None

    def attach(self, name: str, user: str, mode: str) -> None:
        """`user` is a node or an instance. Call `conflict` first."""
        self._modes.setdefault(name, {})[user] = mode
        self._show_users(name)

    def detach(self, user: str) -> None:
        """Detach every disk from this user."""
        for name, modes in list(self._modes.items()):
            if modes.pop(user, None):
                self._show_users(name)

    def _delete(self, call: Call) -> Operation:
        disk = lookup(self.by_name, call)
        if users := disk.get("users"):
            raise in_use("disk", call.resource, users[0])
        del self.by_name[call.resource]
        operation = Operation(self._cloud, call, disk["id"], faults=())
        operation.record("deleted")
        self._cloud.after(0, operation.finish)
        return operation

    def _show_users(self, name: str) -> None:
        self.by_name[name]["users"] = [link(self._cloud, user) for user in self._modes[name]]
        if not self._modes[name]:
            del self.by_name[name]["users"], self._modes[name]
