"""The calls on nodes."""

from functools import partial

from tpuctl.sim.call import Call, Handler, Json, sparse
from tpuctl.sim.errors import ApiError, missing
from tpuctl.sim.faults import OPERATION_KINDS
from tpuctl.sim.geography import zone_of
from tpuctl.sim.machines import Fleet
from tpuctl.sim.paging import page
from tpuctl.sim.quotas import Demand, regional
from tpuctl.sim.stale import Replica
from tpuctl.sim.tpu.admission import NodeSpec, admit
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.tpu.node import Node
from tpuctl.sim.tpu.operations import Failure, Operations, injected_failure
from tpuctl.sim.world import PROJECT, PROJECT_NUMBER

_NO_RESERVATION = Failure(
    9, "Insufficient reserved capacity. Contact customer support to increase your reservation."
)
_NO_ADDRESSES = Failure(8, "You have reached IN_USE_ADDRESSES limit.")


class Nodes:
    def __init__(self, fleet: Fleet) -> None:
        self.by_name: dict[str, Node] = {}
        self._fleet = fleet
        self._world = fleet.world
        self._operations = Operations(fleet.world)
        self._replica = Replica(fleet.world)

    def handlers(self) -> dict[str, Handler]:
        return {
            "nodes.create": self._create,
            "nodes.get": self._get,
            "nodes.list": self._list,
            "nodes.delete": self._delete,
            "nodes.getGuestAttributes": self._guest_attributes,
            "operations.get": self._operations.get,
        }

    def _create(self, call: Call) -> Json:
        world, spec = self._world, admit(self._fleet.iam, call)
        cores = spec.size.demand(spec.zone, spot=spec.scheduled("spot", "preemptible"))
        self._check_room(call, cores)
        if refusal := self._fleet.refusal(spec.size.hosts):
            raise ApiError(400, refusal, grpc="FAILED_PRECONDITION")
        # The lock was let go while the hosts were asked.
        self._check_room(call, cores)

        addresses = regional("IN_USE_ADDRESSES", spec.zone, spec.size.hosts * spec.external_ips)
        fault = world.faults.take(call, OPERATION_KINDS)
        failure = injected_failure(fault, spec.zone) or self._foreseen_failure(spec, addresses)
        operation = self._operations.begin(call, fault)
        node = Node(self._fleet, spec, operation, partial(self._forget, call.resource))
        self.by_name[node.name] = node
        world.quotas.hold(node.name, [cores] if failure else [cores, addresses])
        takes = world.latencies[call.name]
        self._replica.note(node.name, before=None, takes=takes)
        world.after(takes, partial(node.finish_creation, failure))
        operation.record("creating")
        return operation.body

    def _get(self, call: Call) -> Json:
        node = self.by_name.get(call.resource)
        body = self._replica.get(call, node.body() if node else None)
        if body is None:
            raise missing("tpu", call.resource)
        return body

    def _list(self, call: Call) -> Json:
        unreachable = [] if call.zone else self._world.faults.unreachable_zones(call)
        seen = self._replica.list(call, {name: node.body() for name, node in self.by_name.items()})
        reached = (name for name in seen if zone_of(name) not in unreachable)
        names, token = page(self._world, call, reached, PAGE_SIZE)
        return sparse(
            {
                "nodes": [seen[name] for name in names],
                "nextPageToken": token,
                "unreachable": [f"projects/{PROJECT}/locations/{zone}" for zone in unreachable],
            }
        )

    def _delete(self, call: Call) -> Json:
        node = self._find(call)
        fault = self._world.faults.take(call, ("operation-error", "stuck-operation"))
        operation = self._operations.begin(call, fault)
        takes = self._world.latencies[call.name]
        self._replica.note(node.name, before=node.body(), takes=takes)
        node.begin_deletion()
        failure = injected_failure(fault, call.zone)
        self._world.after(takes, partial(node.finish_deletion, operation, failure))
        operation.record("deleting")
        return operation.body

    def _guest_attributes(self, call: Call) -> Json:
        node, path = self._find(call), call.body.get("queryPath", "")
        machines = {str(worker): machine for worker, machine in enumerate(node.machines)}
        blocks = []
        for worker in call.body.get("workerIds") or machines:
            if worker not in machines:
                raise ApiError(400, f'Cloud TPU received a bad request. No worker "{worker}".')
            items = machines[worker].metadata.published(path)
            blocks.append({**sparse({"queryPath": path}), "queryValue": sparse({"items": items})})
        return {"guestAttributes": blocks}

    def _find(self, call: Call) -> Node:
        if call.resource not in self.by_name:
            raise missing("tpu", call.resource)
        return self.by_name[call.resource]

    def _forget(self, name: str) -> None:
        del self.by_name[name]

    def _check_room(self, call: Call, cores: Demand) -> None:
        if call.resource in self.by_name:
            raise ApiError(409, f"Resource '{call.resource}' already exists")
        if self._world.quotas.allows(cores):
            return
        limit = f"{self._world.quotas.limit(cores)} in zone {cores.place}"
        violation = {
            "subject": f"project:{PROJECT_NUMBER}",
            "description": f"Quota '{cores.metric}' exhausted. Limit {limit}",
        }
        detail = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}
        message = f"Quota limit '{cores.metric}' has been exceeded. Limit: {limit}."
        raise ApiError(429, message, details=[detail])

    def _foreseen_failure(self, spec: NodeSpec, addresses: Demand) -> Failure | None:
        if spec.scheduled("reserved"):
            return _NO_RESERVATION
        return None if self._world.quotas.allows(addresses) else _NO_ADDRESSES
