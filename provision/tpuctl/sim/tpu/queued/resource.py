"""A queued resource's lifecycle. It holds quota in every state, until it is deleted.

Guesses: `force` helps only in ACTIVE; a preempted node is never seen as PREEMPTED; a run duration
counts from ACTIVE; a full reservation fails the request; and an expired request has code 4.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.errors import rpc_status
from tpuctl.sim.tpu.nodes.node import Node
from tpuctl.sim.tpu.nodes.pool import Pool
from tpuctl.sim.tpu.operations import Operation
from tpuctl.sim.tpu.queued.spec import QueuedSpec

_WAITING = "WAITING_FOR_RESOURCES"
_DELETABLE = ("ACCEPTED", _WAITING, "SUSPENDED", "FAILED")
_EXPIRED = Failure(4, "The request was not fulfilled within the time that its policy allows.")


class QueuedResource:
    def __init__(
        self,
        fleet: Fleet,
        pool: Pool,
        request: QueuedSpec,
        call: Call,
        on_deleted: Callable[[], object],
    ) -> None:
        self.name = call.resource
        self.node_name = request.node.name
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._pool = pool
        self._spec = request
        self._call = call
        self._on_deleted = on_deleted
        self._node: Node | None = None
        self._state = "CREATING"
        """Its state while it has no node and is not being deleted."""
        self._deleting = False
        self._gone = False
        self._initiator = "USER"
        self._error: Json = {}
        self._fixed = call.body | {"name": self.name, "createTime": timestamp(self._cloud.now)}

    @property
    def state(self) -> str:
        if self._node:
            following = {"CREATING": "PROVISIONING", "READY": "ACTIVE"}
            return following.get(self._node.state, "SUSPENDING")
        return "DELETING" if self._deleting else self._state

    @property
    def waiting(self) -> bool:
        return self._state in ("CREATING", _WAITING) and not self._node and not self._gone

    def body(self) -> Json:
        name = self.state
        state: Json = {"state": name}
        if name != _WAITING:
            state[f"{name.lower()}Data"] = {"error": self._error} if name == "FAILED" else {}
        if name in ("SUSPENDING", "SUSPENDED"):
            reclaimed = self._node and self._node.reclaimed
            state["stateInitiator"] = "SERVICE" if reclaimed else self._initiator
        return self._fixed | {"state": state}

    def finish_creation(self, creation: Operation) -> None:
        if creation.failure:
            self._remove()
            creation.finish_creation()
            return
        self._state = _WAITING
        creation.finish_creation(self.body())
        self._cloud.after(self._spec.valid_after - self._cloud.now, self._ask_for_capacity)
        if self._spec.valid_until < math.inf:
            self._cloud.after(self._spec.valid_until - self._cloud.now, self._expire)

    def deletion_failure(self, *, force: bool) -> Failure | None:
        if self.state in _DELETABLE or (force and self.state == "ACTIVE"):
            return None
        return Failure(
            9,
            f"DeleteQueuedResource is not supported when state is {self.state} "
            f"(must be one of [{' '.join(_DELETABLE)}])",
        )

    def delete(self, deletion: Operation) -> None:
        self._deleting = True
        deletion.record("deleting")
        if self._node:
            own = self._on_node(deletion.call, "nodes.delete")
            own.failure = deletion.failure
            self._pool.delete(self._node, own)
        latency = self._cloud.latencies["nodes.delete"]
        self._cloud.after(latency, partial(self._finish_deletion, deletion))

    def _finish_deletion(self, deletion: Operation) -> None:
        self._deleting = False
        if not deletion.failure:
            self._remove()
        deletion.finish_deletion()

    def _ask_for_capacity(self) -> None:
        if not self.waiting:
            return
        if self._deleting or self._cloud.faults.take(self._call, ("stockout",)):
            self._fleet.retry(self._ask_for_capacity)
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
        self._node = node = self._pool.create(spec, creation, after_deletion=self._suspend)
        if request.flex_start:
            cloud.after(end - cloud.now, partial(node.reclaim, "sim.expire"))

    def _on_node(self, call: Call, name: str) -> Operation:
        """The operation that Google runs on the caller's behalf, which nobody can poll."""
        return Operation(self._cloud, replace(call, name=name, resource=self.node_name))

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

    def _remove(self) -> None:
        self._gone = True
        self._cloud.quotas.release(self.name)
        self._on_deleted()
