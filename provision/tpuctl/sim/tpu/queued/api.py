"""The `queuedResources` methods. That `locations/-` cannot be listed is a guess."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.errors import already_exists, lookup, not_simulated
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.stale_reads import StaleReads
from tpuctl.sim.core.zones import ZONES
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import check_resource
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.operations import Operation, Operations
from tpuctl.sim.tpu.queued.resource import QueuedResource
from tpuctl.sim.tpu.queued.spec import validate_queued
from tpuctl.sim.tpu.versions import for_version


class Queue:
    def __init__(self, fleet: Fleet, pool: Pool, operations: Operations) -> None:
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._pool = pool
        self._operations = operations
        self._reads = StaleReads(fleet.cloud)
        self._live: dict[str, QueuedResource] = {}
        self._preexisting: dict[str, Json] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "queuedResources.create": self._operations.idempotent(self._create),
            "queuedResources.get": self._get,
            "queuedResources.list": self._list,
            "queuedResources.delete": self._operations.idempotent(self._delete),
        }

    def bodies(self) -> list[Json]:
        return list(self._by_name().values())

    def add_preexisting(self, zone: str, name: str, fields: Json) -> None:
        """List one that never changes, holds no quota and makes no node."""
        if zone not in ZONES:
            raise ValueError(f"The simulator has no zone {zone}.")
        full_name = f"projects/{PROJECT}/locations/{zone}/queuedResources/{name}"
        if full_name in self._by_name():
            raise ValueError(f"{full_name} already exists.")
        body = {
            "name": full_name,
            "createTime": timestamp(self._cloud.now),
            "state": {"state": "WAITING_FOR_RESOURCES"},
        }
        self._preexisting[full_name] = check_resource(
            document("tpu"), "QueuedResource", body | fields
        )

    def check_node_name_free(self, node_name: str) -> None:
        """Raise 409 if a waiting request is going to use this node name."""
        if any(queued.waiting and queued.node_name == node_name for queued in self._live.values()):
            raise already_exists("tpu", node_name)

    def _create(self, call: Call) -> Operation:
        cloud, pool = self._cloud, self._pool
        pool.count_create()
        request = validate_queued(self._fleet, call)
        spec = request.node
        pool.check_available(
            spec, request.cores, partial(self._check_names, call.resource, spec.name)
        )

        # A stock-out does not fail the operation: it keeps the request in the queue.
        operation = self._operations.begin(call)
        operation.failure = operation.failure or pool.zone_failure(spec) or request.unsupported()
        on_deleted = partial(self._live.pop, call.resource)
        self._live[call.resource] = queued = QueuedResource(
            self._fleet, pool, request, call, on_deleted
        )
        cloud.quotas.hold(queued.name, [request.cores])
        self._reads.record_change(queued.name, before=None, latency=0)
        cloud.after(0, partial(queued.finish_creation, operation))
        operation.record("creating")
        return operation

    def _get(self, call: Call) -> Json:
        body = self._reads.get(call, self._by_name().get(call.resource))
        return for_version(call, "QueuedResource", body)

    def _list(self, call: Call) -> Json:
        seen = self._reads.list(call, self._by_name())
        items = {name: for_version(call, "QueuedResource", body) for name, body in seen.items()}
        return paged(self._cloud, call, "queuedResources", items, PAGE_SIZE)

    def _delete(self, call: Call) -> Operation:
        if call.resource in self._preexisting:
            raise not_simulated("deletion of a queued resource from add_queued_resource")
        queued = lookup(self._live, call)
        if failure := queued.deletion_failure(force=call.query.get("force", False)):
            return self._operations.begin_failed(call, failure)
        operation = self._operations.begin(call)
        latency = self._cloud.latencies["nodes.delete"]
        self._reads.record_change(queued.name, before=queued.body(), latency=latency)
        queued.delete(operation)
        return operation

    def _by_name(self) -> dict[str, Json]:
        return self._preexisting | {name: queued.body() for name, queued in self._live.items()}

    def _check_names(self, name: str, node_name: str) -> None:
        if name in self._live or name in self._preexisting:
            raise already_exists("tpu", name)
        self.check_node_name_free(node_name)
