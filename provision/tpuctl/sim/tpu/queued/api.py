"""The calls on queued resources."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.errors import lookup, not_simulated, taken
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.stale_reads import Replica
from tpuctl.sim.core.zones import ZONES
from tpuctl.sim.faults import OUTCOME_KINDS
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import check_resource
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.errors import injected_failure
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.operations import Operation, Operations
from tpuctl.sim.tpu.queued.resource import QueuedResource
from tpuctl.sim.tpu.queued.spec import validate_queued
from tpuctl.sim.tpu.versions import shown


class Queue:
    def __init__(self, fleet: Fleet, pool: Pool, operations: Operations) -> None:
        self._fleet = fleet
        self._world = fleet.world
        self._pool = pool
        self._operations = operations
        self._replica = Replica(fleet.world)
        self._live: dict[str, QueuedResource] = {}
        self._standing: dict[str, Json] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "queuedResources.create": self._operations.once(self._create),
            "queuedResources.get": self._get,
            "queuedResources.list": self._list,
            "queuedResources.delete": self._operations.once(self._delete),
        }

    def bodies(self) -> list[Json]:
        return list(self._by_name().values())

    def stand(self, zone: str, name: str, fields: Json) -> None:
        """List one that never changes, holds no quota and makes no node."""
        if zone not in ZONES:
            raise ValueError(f"The simulator has no zone {zone}.")
        full_name = f"projects/{PROJECT}/locations/{zone}/queuedResources/{name}"
        if full_name in self._by_name():
            raise ValueError(f"{full_name} already exists.")
        body = {
            "name": full_name,
            "createTime": timestamp(self._world.now),
            "state": {"state": "WAITING_FOR_RESOURCES"},
        }
        self._standing[full_name] = check_resource(document("tpu"), "QueuedResource", body | fields)

    def check_unclaimed(self, node_name: str) -> None:
        """Refuse a name for a node if a request in the queue is going to use it."""
        if any(queued.waiting and queued.node_name == node_name for queued in self._live.values()):
            raise taken("tpu", node_name)

    def _create(self, call: Call) -> Operation:
        world, pool = self._world, self._pool
        pool.count_create()
        terms = validate_queued(self._fleet, call)
        spec = terms.node
        pool.check_room(spec, terms.cores, partial(self._check_names, call.resource, spec.name))

        # A stock-out does not fail the operation: it keeps the request in the queue.
        fault = world.faults.take(call, OUTCOME_KINDS)
        failure = injected_failure(fault, spec.zone) or pool.closed(spec) or terms.unsupported()
        operation = self._operations.begin(call, fault)
        forget = partial(self._forget, call.resource)
        self._live[call.resource] = queued = QueuedResource(self._fleet, pool, terms, call, forget)
        world.quotas.hold(queued.name, [terms.cores])
        self._replica.note(queued.name, before=None, takes=0)
        world.after(0, partial(queued.finish_creation, operation, failure))
        operation.record("creating")
        return operation

    def _get(self, call: Call) -> Json:
        body = self._replica.get(call, self._by_name().get(call.resource))
        return shown(call, "QueuedResource", body)

    def _list(self, call: Call) -> Json:
        seen = self._replica.list(call, self._by_name())
        items = {name: shown(call, "QueuedResource", body) for name, body in seen.items()}
        return paged(self._world, call, "queuedResources", items, PAGE_SIZE)

    def _delete(self, call: Call) -> Operation:
        if call.resource in self._standing:
            raise not_simulated("deletion of a queued resource that was stood in the project")
        queued = lookup(self._live, call)
        if refusal := queued.deletion_refusal(force=call.query.get("force", False)):
            return self._operations.refuse(call, refusal)
        fault = self._world.faults.take(call, OUTCOME_KINDS)
        operation = self._operations.begin(call, fault)
        takes = self._world.latencies["nodes.delete"]
        self._replica.note(queued.name, before=queued.body(), takes=takes)
        queued.delete(operation, injected_failure(fault, call.zone))
        return operation

    def _by_name(self) -> dict[str, Json]:
        return self._standing | {name: queued.body() for name, queued in self._live.items()}

    def _check_names(self, name: str, node_name: str) -> None:
        if name in self._live or name in self._standing:
            raise taken("tpu", name)
        self.check_unclaimed(node_name)

    def _forget(self, name: str) -> None:
        del self._live[name]
