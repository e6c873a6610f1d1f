"""The lifecycle that TPU and Compute resources share, and the tables that they are read from."""

from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tpuctl.sim.core.call import Call, Json
from tpuctl.sim.core.cloud import GOOGLE, Cloud
from tpuctl.sim.core.errors import lookup, not_found, not_simulated
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.core.zones import zone_of


class Resource:
    """Is listed from the start of the operation that creates it, until it is `gone`."""

    def __init__(
        self, table: "Table[Any]", creation: BaseOperation, latency: float, *, pending: bool = False
    ) -> None:
        """The creation finishes after `latency`. A `pending` one waits for `finish_creation`."""
        self.name = creation.call.resource
        self.gone = False
        self._table = table
        self._cloud = table.cloud
        self._creation: BaseOperation | None = creation
        self._deletions = 0
        """How many deletes are under way."""
        self._rolled_back = False
        table.by_name[self.name] = self
        table.record_change(self.name, before=None, latency=latency)
        creation.record("creating")
        if not pending:
            self._cloud.after(latency, self.finish_creation)

    @property
    def creating(self) -> bool:
        return self._creation is not None

    def body(self) -> Json:
        raise NotImplementedError

    def finish_creation(self, failure: Failure | None = None) -> None:
        if self._creation is None:
            return
        creation, self._creation = self._creation, None
        if failure := failure or creation.failure:
            self._rolled_back = True
            creation.record("rolled back")
            creation.fail(failure)
            self._remove()
        else:
            creation.record("created")
            self._on_created()
            creation.finish(self.body())

    def delete(self, deletion: BaseOperation) -> None:
        # A queued resource takes as long to delete as its node.
        latency = self._cloud.latencies[deletion.call.name.replace("queuedResources", "nodes")]
        self._table.record_change(self.name, before=self.body(), latency=latency)
        self._deletions += 1
        deletion.record("deleting")
        self._delete_parts(deletion)
        self._cloud.after(latency, partial(self._finish_deletion, deletion))

    def vanish(self, cause: str = "sim.vanish") -> None:
        """Remove it at once, as Google. `cause` is recorded in the history."""
        if not self.gone:
            self._cloud.record(cause, self.name, GOOGLE, "deleted")
            self._remove()

    def _finish_deletion(self, deletion: BaseOperation) -> None:
        self._deletions -= 1
        deletion.finish()
        if not self.gone:
            deletion.record("delete failed" if deletion.failure else "deleted")
            if not deletion.failure:
                self._remove()

    def _remove(self) -> None:
        self.gone = True
        if self._creation:
            self._creation.fail_as_deleted()
            self._creation = None
        del self._table.by_name[self.name]
        self._cloud.release_capacity(self.name)
        self._on_removed()

    def _on_created(self) -> None:
        """Start whatever follows a successful creation."""

    def _delete_parts(self, deletion: BaseOperation) -> None:
        """Begin to delete the resources that it owns."""

    def _on_removed(self) -> None:
        """Free whatever it holds besides quota and reservations."""


_Resource = TypeVar("_Resource", bound=Resource)


class _Change(NamedTuple):
    before: Json | None
    done_at: float


class Table(Generic[_Resource]):
    """The resources of one kind, by full name.

    Under a `stale-read` fault, `get` and `list` return the state before a create or delete.
    """

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.by_name: dict[str, _Resource] = {}
        self.static: dict[str, Json] = {}
        """The bodies of those that have no lifecycle, such as from `add_instance_group`."""
        self._changes: dict[str, _Change] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.by_name or name in self.static

    def bodies(self) -> dict[str, Json]:
        return self.static | {name: resource.body() for name, resource in self.by_name.items()}

    def find(self, call: Call) -> _Resource:
        if call.resource in self.static:
            raise not_simulated("more than get and list for a resource that was added in Python")
        return lookup(self.by_name, call)

    def add_static(self, name: str, body: Json) -> None:
        if name in self:
            raise ValueError(f"{name} already exists.")
        self.static[name] = body

    def record_change(self, name: str, *, before: Json | None, latency: float) -> None:
        self._changes[name] = _Change(before, self.cloud.now + latency)

    def get(self, call: Call) -> Json:
        name = call.resource
        if not self._lags(call, name):
            return self.static.get(name) or self.find(call).body()
        if before := self._changes[name].before:
            return before
        raise not_found(call.api, name)

    def list(self, call: Call) -> dict[str, Json]:
        """The bodies in the call's zone, if it has one."""
        seen = {
            name: body for name, body in self.bodies().items() if call.zone in ("", zone_of(name))
        }
        for name, change in self._changes.items():
            if call.zone in ("", zone_of(name)) and self._lags(call, name):
                seen.pop(name, None)
                if change.before:
                    seen[name] = change.before
        return seen

    def _lags(self, call: Call, name: str) -> bool:
        change = self._changes.get(name)
        return change is not None and any(
            self.cloud.now <= change.done_at + fault.delay
            and fault.fires_on(call, resource=name, zone=zone_of(name))
            for fault in self.cloud.faults.armed("stale-read")
        )
