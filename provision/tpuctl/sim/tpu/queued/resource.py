"""A queued resource's lifecycle. It holds quota in every state, until it is deleted.

Guesses: `force` helps only in ACTIVE; a preempted node is never seen as PREEMPTED; a run duration
counts from ACTIVE; a full reservation fails the request; and an expired request has code 4.
"""

import math
from dataclasses import replace
from functools import partial

from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.core.resources import Resource, Table
from tpuctl.sim.tpu.nodes.node import Node
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.operations import Operation, rpc_status
from tpuctl.sim.tpu.queued.spec import QueuedSpec

_WAITING = "WAITING_FOR_RESOURCES"
_DELETABLE = ("ACCEPTED", _WAITING, "SUSPENDED", "FAILED")
_EXPIRED = Failure(4, "The request was not fulfilled within the time that its policy allows.")


class QueuedResource(Resource):
    def __init__(
        self, pool: Pool, table: Table["QueuedResource"], spec: QueuedSpec, creation: Operation
    ) -> None:
        super().__init__(table, creation, latency=0)
        self.node_name = spec.node.name
        self._pool = pool
        self._spec = spec
        self._call = call = creation.call
        self._node: Node | None = None
        self._state = "CREATING"
        """Its state while it has no node and is not being deleted."""
        self._initiator = "USER"
        self._error: Json = {}
        self._fixed = call.body | {"name": self.name, "createTime": timestamp(self._cloud.now)}

    @property
    def state(self) -> str:
        if self._node:
            following = {"CREATING": "PROVISIONING", "READY": "ACTIVE"}
            return following.get(self._node.state, "SUSPENDING")
        return "DELETING" if self._deletions else self._state

    @property
    def waiting(self) -> bool:
        return self._state in ("CREATING", _WAITING) and not self._node and not self.gone

    def body(self) -> Json:
        name = self.state
        state: Json = {"state": name}
        if name != _WAITING:
            state[f"{name.lower()}Data"] = {"error": self._error} if name == "FAILED" else {}
        if name in ("SUSPENDING", "SUSPENDED"):
            reclaimed = self._node and self._node.reclaimed
            state["stateInitiator"] = "SERVICE" if reclaimed else self._initiator
        return self._fixed | {"state": state}

    def deletion_failure(self, *, force: bool) -> Failure | None:
        if self.state in _DELETABLE or (force and self.state == "ACTIVE"):
            return None
        return Failure(
            9,
            f"DeleteQueuedResource is not supported when state is {self.state} "
            f"(must be one of [{' '.join(_DELETABLE)}])",
        )

    def _on_created(self) -> None:
        self._state = _WAITING
        self._cloud.after(self._spec.valid_after - self._cloud.now, self._ask_for_capacity)
        if self._spec.valid_until < math.inf:
            self._cloud.after(self._spec.valid_until - self._cloud.now, self._expire)

    def _delete_parts(self, deletion: BaseOperation) -> None:
        if self._node:
            own = self._on_node(deletion.call, "nodes.delete")
            own.failure = deletion.failure
            self._node.delete(own)

    def _ask_for_capacity(self) -> None:
        if not self.waiting:
            return
        if self._deletions or self._cloud.faults.take(self._call, ("stockout",)):
            self._pool.fleet.retry(self._ask_for_capacity)
        elif failure := self._pool.try_reserve(self._spec.node):
            self._fail(failure)
        else:
            self._provision()

    def _provision(self) -> None:
        cloud, request, spec = self._cloud, self._spec, self._spec.node
        ready = cloud.now + cloud.latencies["nodes.create"]
        end = min(ready + request.runs_for, request.runs_until)
        if request.flex_start:
            scheduling = {"terminationTimestamp": timestamp(end)}
            spec = replace(spec, body=spec.body | {"schedulingConfig": scheduling})
        self._record("provisioning")
        creation = self._on_node(self._call, "nodes.create")
        cloud.quotas.hold(spec.name, [spec.addresses])
        self._node = node = Node(self._pool.fleet, self._pool.nodes, spec, creation, self._suspend)
        if request.flex_start:
            cloud.after(end - cloud.now, partial(node.reclaim, "sim.expire"))

    def _on_node(self, call: Call, name: str) -> Operation:
        """The operation that Google runs on the caller's behalf, whose name nobody learns."""
        return Operation(self._cloud, replace(call, name=name, resource=self.node_name), faults=())

    def _suspend(self) -> None:
        if self._node and self._node.reclaimed:
            self._initiator = "SERVICE"
        self._node, self._state = None, "SUSPENDED"
        self._record("suspended")

    def _expire(self) -> None:
        if self.waiting:
            self._fail(_EXPIRED)

    def _fail(self, failure: Failure) -> None:
        self._state, self._error = "FAILED", rpc_status(self._cloud, failure)
        self._record("failed")

    def _record(self, effect: str) -> None:
        self._cloud.record("sim.queue", self.name, GOOGLE, effect)
