"""Stores the resources that groups refer to: instance templates and resource policies."""

from dataclasses import dataclass, field
from functools import partial

from tpuctl.sim.compute.listing import link, read_handlers
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import already_exists, in_use, not_found, not_ready
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.stale_reads import StaleReads


@dataclass
class Entry:
    name: str
    fields: Json
    status: str = "CREATING"
    users: list[str] = field(default_factory=list)


class Registry:
    def __init__(
        self, cloud: Cloud, operations: Operations, noun: str, *, shows_status: bool = False
    ) -> None:
        """`noun` is the name of this kind in Google's errors."""
        self._cloud = cloud
        self._operations = operations
        self._noun = noun
        self._shows_status = shows_status
        self._entries: dict[str, Entry] = {}
        self._reads = StaleReads(cloud)

    def bodies(self) -> dict[str, Json]:
        return {name: self._body(entry) for name, entry in self._entries.items()}

    def usable(self, reference: str) -> Entry:
        """Return the entry for a URL or path. Raises while it is being created or deleted."""
        name = f"projects/{PROJECT}/{validation.relative(reference)}"
        if name not in self._entries:
            raise not_found("compute", name)
        if self._entries[name].status != "READY":
            raise not_ready(name)
        return self._entries[name]

    def insert(self, call: Call, fields: Json) -> Operation:
        cloud, name = self._cloud, call.resource
        if name in self._entries:
            raise already_exists("compute", name)
        operation = self._operations.begin(call, cloud.random_id())
        given = {
            "id": operation.body["targetId"],
            "creationTimestamp": timestamp(cloud.now),
            "selfLink": link(cloud, name),
        }
        entry = self._entries[name] = Entry(name, fields | given)
        latency = cloud.latencies[call.name]
        self._reads.record_change(name, before=None, latency=latency)
        cloud.after(latency, partial(self._finish_creation, entry, operation))
        operation.record("creating")
        return operation

    def read_handlers(self, kind: str, scopes: list[str]) -> dict[str, Handler]:
        return read_handlers(self._cloud, kind, self.bodies, self._reads, scopes)

    def delete(self, call: Call) -> Operation:
        cloud, entry = self._cloud, self.usable(call.resource)
        if entry.users:
            raise in_use(self._noun, entry.name, entry.users[0])
        operation = self._operations.begin(call, entry.fields["id"])
        latency = cloud.latencies[call.name]
        self._reads.record_change(entry.name, before=self._body(entry), latency=latency)
        entry.status = "DELETING"
        cloud.after(latency, partial(self._finish_deletion, entry, operation))
        operation.record("deleting")
        return operation

    def _finish_creation(self, entry: Entry, creation: Operation) -> None:
        entry.status = "READY"
        if creation.failure:
            del self._entries[entry.name]
        creation.finish_creation()

    def _finish_deletion(self, entry: Entry, deletion: Operation) -> None:
        entry.status = "READY"
        if not deletion.failure:
            del self._entries[entry.name]
        deletion.finish_deletion()

    def _body(self, entry: Entry) -> Json:
        return entry.fields | ({"status": entry.status} if self._shows_status else {})
