"""The `queuedResources` methods. That `locations/-` cannot be listed is a guess."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.errors import already_exists
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import idempotent
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.resources import Table
from tpuctl.sim.gateway.schema import check_resource
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.operations import Operation, failed_operation, for_version
from tpuctl.sim.tpu.queued.resource import QueuedResource
from tpuctl.sim.tpu.queued.spec import validate_queued


class Queue:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._cloud = pool.fleet.cloud
        self.table = Table[QueuedResource](self._cloud)

    def handlers(self) -> dict[str, Handler]:
        return {
            "queuedResources.create": idempotent(self._create),
            "queuedResources.get": self._get,
            "queuedResources.list": self._list,
            "queuedResources.delete": idempotent(self._delete),
        }

    def add_preexisting(self, zone: str, name: str, fields: Json) -> None:
        """List one that never changes, holds no quota and makes no node."""
        full_name = f"projects/{PROJECT}/locations/{zone}/queuedResources/{name}"
        body = {
            "name": full_name,
            "createTime": timestamp(self._cloud.now),
            "state": {"state": "WAITING_FOR_RESOURCES"},
        }
        self.table.add_static(full_name, check_resource("tpu", "QueuedResource", body | fields))

    def check_node_name_free(self, node_name: str) -> None:
        """Raise 409 if a waiting request is going to use this node name."""
        if any(it.waiting and it.node_name == node_name for it in self.table.by_name.values()):
            raise already_exists("tpu", node_name)

    def _create(self, call: Call) -> Operation:
        cloud, pool = self._cloud, self._pool
        pool.count_create()
        request = validate_queued(pool.fleet, call)
        spec = request.node
        pool.check_available(
            spec, request.cores, partial(self._check_names, call.resource, spec.name)
        )

        # A stock-out does not fail the operation: it keeps the request in the queue.
        operation = Operation(self._cloud, call)
        operation.failure = operation.failure or pool.zone_failure(spec) or request.unsupported()
        cloud.quotas.hold(call.resource, [request.cores])
        QueuedResource(pool, self.table, request, operation)
        return operation

    def _get(self, call: Call) -> Json:
        return for_version(call, "QueuedResource", self.table.get(call))

    def _list(self, call: Call) -> Json:
        seen = self.table.list(call)
        items = {name: for_version(call, "QueuedResource", body) for name, body in seen.items()}
        return paged(self._cloud, call, "queuedResources", items, PAGE_SIZE)

    def _delete(self, call: Call) -> Operation:
        queued = self.table.find(call)
        if failure := queued.deletion_failure(force=call.query.get("force", False)):
            return failed_operation(self._cloud, call, failure)
        operation = Operation(self._cloud, call)
        queued.delete(operation)
        return operation

    def _check_names(self, name: str, node_name: str) -> None:
        if name in self.table:
            raise already_exists("tpu", name)
        self.check_node_name_free(node_name)
