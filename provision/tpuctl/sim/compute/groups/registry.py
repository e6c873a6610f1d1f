"""Resources that only describe something, and that groups refer to: templates and policies."""

from dataclasses import dataclass, field
from functools import partial

from tpuctl.sim.compute.errors import in_use, not_ready
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.operations import Failure, Operation, Operations, injected_failure
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import missing, taken
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.stale_reads import Replica
from tpuctl.sim.faults import OUTCOME_KINDS


@dataclass
class Entry:
    name: str
    fields: Json
    status: str = "CREATING"
    users: list[str] = field(default_factory=list)


class Shelf:
    def __init__(
        self, world: World, operations: Operations, noun: str, *, shows_status: bool = False
    ) -> None:
        """`noun` is how Google's errors call this kind."""
        self._world = world
        self._operations = operations
        self._noun = noun
        self._shows_status = shows_status
        self._entries: dict[str, Entry] = {}
        self._replica = Replica(world)

    def bodies(self) -> dict[str, Json]:
        return {name: self._body(entry) for name, entry in self._entries.items()}

    def usable(self, reference: str) -> Entry:
        """The entry that a URL or a path names, unless it is still coming or already going."""
        name = f"projects/{PROJECT}/{validation.relative(reference)}"
        if name not in self._entries:
            raise missing("compute", name)
        if self._entries[name].status != "READY":
            raise not_ready(name)
        return self._entries[name]

    def insert(self, call: Call, fields: Json, foreseen: Failure | None = None) -> Operation:
        world, name = self._world, call.resource
        if name in self._entries:
            raise taken("compute", name)
        fault = world.faults.take(call, OUTCOME_KINDS)
        operation = self._operations.begin(call, world.random_id(), fault)
        given = {
            "id": operation.body["targetId"],
            "creationTimestamp": timestamp(world.now),
            "selfLink": link(world, name),
        }
        entry = self._entries[name] = Entry(name, fields | given)
        takes, failure = world.latencies[call.name], injected_failure(fault, call.zone) or foreseen
        self._replica.note(name, before=None, takes=takes)
        world.after(takes, partial(self._finish_creation, entry, operation, failure))
        operation.record("creating")
        return operation

    def get(self, call: Call) -> Json:
        entry = self._entries.get(call.resource)
        return self._replica.get(call, self._body(entry) if entry else None)

    def seen(self, call: Call) -> dict[str, Json]:
        return self._replica.list(call, self.bodies())

    def delete(self, call: Call) -> Operation:
        world, entry = self._world, self.usable(call.resource)
        if entry.users:
            raise in_use(self._noun, entry.name, entry.users[0])
        fault = world.faults.take(call, OUTCOME_KINDS)
        operation = self._operations.begin(call, entry.fields["id"], fault)
        takes, failure = world.latencies[call.name], injected_failure(fault, call.zone)
        self._replica.note(entry.name, before=self._body(entry), takes=takes)
        entry.status = "DELETING"
        world.after(takes, partial(self._finish_deletion, entry, operation, failure))
        operation.record("deleting")
        return operation

    def _finish_creation(self, entry: Entry, creation: Operation, failure: Failure | None) -> None:
        entry.status = "READY"
        if failure:
            del self._entries[entry.name]
        creation.finish(failure)
        creation.record("rolled back" if failure else "created")

    def _finish_deletion(self, entry: Entry, deletion: Operation, failure: Failure | None) -> None:
        entry.status = "READY"
        if not failure:
            del self._entries[entry.name]
        deletion.finish(failure)
        deletion.record("delete failed" if failure else "deleted")

    def _body(self, entry: Entry) -> Json:
        return entry.fields | ({"status": entry.status} if self._shows_status else {})
