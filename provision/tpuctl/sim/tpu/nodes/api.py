"""The `nodes` methods."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.errors import ApiError, bad_request, guest_attributes_forbidden, lookup
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import Failure, idempotent
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.zones import zone_of
from tpuctl.sim.faults import OPERATION_KINDS
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.tpu.nodes.node import Node
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.nodes.spec import validate_node, validate_patch
from tpuctl.sim.tpu.operations import Operation, failed_operation, for_version
from tpuctl.sim.tpu.queued.api import Queue

_STILL_PROVISIONING = Failure(
    9, "DeleteNode is not supported while the node's queued resource is PROVISIONING"
)


class Nodes:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._cloud = fleet.cloud
        self.pool = Pool(fleet)
        self.table = self.pool.nodes
        self.queue = Queue(self.pool)

    def handlers(self) -> dict[str, Handler]:
        return {
            "nodes.create": idempotent(self._create),
            "nodes.get": lambda call: for_version(call, "Node", self.table.get(call)),
            "nodes.list": self._list,
            "nodes.delete": idempotent(self._delete),
            "nodes.patch": self._patch,
            "nodes.getGuestAttributes": self._guest_attributes,
            "operations.get": partial(lookup, self._cloud.operations),
            **self.queue.handlers(),
        }

    def _create(self, call: Call) -> Operation:
        pool = self.pool
        pool.count_create()
        spec = validate_node(self._fleet, call, call.query.get("nodeId", ""), call.body)
        cores = spec.size.demand(spec.zone, spot=spec.scheduled("spot", "preemptible"))
        pool.check_available(spec, cores, lambda: self.queue.check_node_name_free(spec.name))

        operation = Operation(self._cloud, call, OPERATION_KINDS)
        operation.failure = operation.failure or pool.zone_failure(spec) or pool.try_reserve(spec)
        self._cloud.quotas.hold(
            spec.name, [cores] if operation.failure else [cores, spec.addresses]
        )
        Node(self._fleet, self.table, spec, operation)
        return operation

    def _list(self, call: Call) -> Json:
        unreachable = [] if call.zone else self._cloud.faults.unreachable_zones(call)
        reached = {
            name: for_version(call, "Node", body)
            for name, body in self.table.list(call).items()
            if zone_of(name) not in unreachable
        }
        zones = [f"projects/{PROJECT}/locations/{zone}" for zone in unreachable]
        listed = paged(self._cloud, call, "nodes", reached, PAGE_SIZE)
        return listed | omit_empty({"unreachable": zones})

    def _delete(self, call: Call) -> Operation:
        node = self.table.find(call)
        if node.queued and node.creating:
            return failed_operation(self._cloud, call, _STILL_PROVISIONING)
        operation = Operation(self._cloud, call)
        node.delete(operation)
        return operation

    def _patch(self, call: Call) -> Json:
        node, changes = self.table.find(call), validate_patch(call)
        if node.state != "READY":
            raise bad_request(f"update is not supported while in state {node.state}")
        if node.updating:
            raise ApiError(409, "unable to queue the operation", grpc="ABORTED")
        operation = Operation(self._cloud, call)
        node.updating = True
        finish = partial(node.finish_update, operation, changes)
        self._cloud.after(self._cloud.latencies[call.name], finish)
        return operation.body

    def _guest_attributes(self, call: Call) -> Json:
        node, path = self.table.find(call), call.body.get("queryPath", "")
        machines = {str(worker): machine for worker, machine in enumerate(node.machines)}
        if not self._cloud.guest_attributes_allowed:
            raise guest_attributes_forbidden(400)
        blocks, requested = [], call.body.get("workerIds", [])
        # gcloud asks for every worker with one empty id.
        for worker in machines if requested in ([], [""]) else requested:
            if worker not in machines:
                raise bad_request(f'No worker "{worker}".')
            items = machines[worker].metadata.published(path)
            blocks.append(
                {**omit_empty({"queryPath": path}), "queryValue": omit_empty({"items": items})}
            )
        return {"guestAttributes": blocks}
