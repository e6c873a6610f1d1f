"""The TPU API's long-running operations."""

import re
from collections.abc import Callable
from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.cloud import PROJECT, World
from tpuctl.sim.core.errors import missing
from tpuctl.sim.faults import Fault
from tpuctl.sim.tpu.errors import Failure, bad_request
from tpuctl.sim.tpu.versions import shown

_TYPES = "type.googleapis.com/google"
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Operation:
    def __init__(self, world: World, call: Call, fault: Fault | None) -> None:
        self.call = call
        self._world = world
        self._stuck = fault is not None and fault.kind == "stuck-operation"
        label = f"operation-{int(world.now * 1000)}-{world.random_hex(13)}-{world.random_hex(8)}"
        self.body: Json = {
            "name": f"projects/{PROJECT}/locations/{call.zone}/operations/{label}",
            "metadata": {
                "@type": f"{_TYPES}.cloud.tpu.{call.version}.OperationMetadata",
                "createTime": timestamp(world.now),
                "target": call.resource,
                "verb": call.name.partition(".")[2].replace("patch", "update"),
                "cancelRequested": False,
                "apiVersion": call.version,
            },
            "done": False,
        }

    def succeed(self, resource: Json | None) -> None:
        response = {"@type": f"{_TYPES}.protobuf.Empty"}
        if resource:
            kind = "Node" if self.call.name.startswith("nodes.") else "QueuedResource"
            response = {"@type": f"{_TYPES}.cloud.tpu.{self.call.version}.{kind}"}
            response |= shown(self.call, kind, resource)
        self._finish({"response": response})

    def fail(self, failure: Failure) -> None:
        self._finish({"error": failure.status(self._world)})

    def record(self, effect: str) -> None:
        self._world.record(self.call.name, self.call.resource, self.call.caller.email, effect)

    def _finish(self, outcome: Json) -> None:
        if not self._stuck:
            self.body["metadata"]["endTime"] = timestamp(self._world.now)
            self.body |= {"done": True, **outcome}


class Operations:
    def __init__(self, world: World) -> None:
        self._world = world
        self._operations: dict[str, Operation] = {}
        self._requests: dict[tuple[str, str, str], Operation] = {}

    def once(self, start: Callable[[Call], Operation]) -> Handler:
        """Answer a repeated `requestId` with the operation that it started the first time."""

        def handle(call: Call) -> Json:
            request_id = call.query.get("requestId")
            if not request_id:
                return start(call).body
            if not _UUID.fullmatch(request_id):
                raise bad_request(f'The request ID "{request_id}" is not a UUID.')
            key = (call.name, call.resource, request_id)
            if key not in self._requests:
                self._requests[key] = start(call)
            return self._requests[key].body

        return handle

    def begin(self, call: Call, fault: Fault | None) -> Operation:
        operation = Operation(self._world, call, fault)
        self._operations[operation.body["name"]] = operation
        return operation

    def refuse(self, call: Call, failure: Failure) -> Operation:
        """Accept the call, change nothing, and say why to whoever polls."""
        operation = self.begin(call, None)
        self._world.after(0, partial(operation.fail, failure))
        return operation

    def get(self, call: Call) -> Json:
        if call.resource not in self._operations:
            raise missing("tpu", call.resource)
        return self._operations[call.resource].body
