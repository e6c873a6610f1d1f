"""Compute's operations, and the request ids that make a retry harmless."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.cloud import PROJECT, World
from tpuctl.sim.core.errors import invalid_field, missing
from tpuctl.sim.faults import Fault


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    status: int


def injected_failure(fault: Fault | None, zone: str) -> Failure | None:
    if fault is None or fault.kind == "stuck-operation":
        return None
    code, message = "INTERNAL_ERROR", "Internal error. Please try again or contact Google Support."
    if fault.kind == "stockout":
        code = "ZONE_RESOURCE_POOL_EXHAUSTED"
        message = (
            f"The zone 'projects/{PROJECT}/zones/{zone}' does not have enough resources available "
            "to fulfill the request. Try a different zone, or try again later."
        )
    named = fault.code if isinstance(fault.code, str) else code
    return Failure(named, fault.message or message, fault.status)


class Operation:
    def __init__(self, world: World, call: Call, target_id: str, fault: Fault | None) -> None:
        # An operation lives where its target does: in a zone, in a region or globally.
        scope = call.resource.rsplit("/", 2)[0]
        label = f"operation-{int(world.now * 1000)}-{world.random_hex(13)}-{world.random_hex(8)}"
        self.call = call
        self.name = f"{scope}/operations/{label}"
        self._world = world
        self._stuck = fault is not None and fault.kind == "stuck-operation"
        self.body: Json = {
            "kind": "compute#operation",
            "id": world.random_id(),
            "name": label,
            "operationType": call.name.partition(".")[2],
            "targetLink": link(world, call.resource),
            "targetId": target_id,
            "status": "RUNNING",
            "user": call.caller.email,
            "progress": 0,
            "insertTime": timestamp(world.now),
            "startTime": timestamp(world.now),
            "selfLink": link(world, self.name),
        }
        for place in call.path.keys() & {"zone", "region"}:
            self.body[place] = link(world, scope)
        if request_id := call.query.get("requestId"):
            self.body["clientOperationId"] = request_id

    def finish(self, failure: Failure | None = None) -> None:
        if self._stuck:
            return
        self.body |= {"status": "DONE", "progress": 100, "endTime": timestamp(self._world.now)}
        if failure:
            self.body |= {
                "error": {"errors": [{"code": failure.code, "message": failure.message}]},
                "httpErrorStatusCode": failure.status,
                "httpErrorMessage": failure.code.replace("_", " "),
            }

    def record(self, effect: str) -> None:
        self._world.record(self.call.name, self.call.resource, self.call.caller.email, effect)


class Operations:
    def __init__(self, world: World) -> None:
        self._world = world
        self._by_name: dict[str, Operation] = {}
        self._by_request: dict[tuple[str, str, str], Operation] = {}

    def handlers(self) -> dict[str, Handler]:
        # `wait` promises only a best effort, and the simulator never sleeps.
        return {
            f"{scope}Operations.{verb}": self._get
            for scope in ("zone", "region", "global")
            for verb in ("get", "wait")
        }

    def begin(self, call: Call, target_id: str, fault: Fault | None = None) -> Operation:
        operation = Operation(self._world, call, target_id, fault)
        self._by_name[operation.name] = operation
        return operation

    def once(self, start: Callable[[Call], Operation]) -> Handler:
        """Answer a repeated `requestId` with the first operation, even one that failed."""

        def handle(call: Call) -> Json:
            request_id = call.query.get("requestId")
            if request_id is None:
                return start(call).body
            if not _is_request_id(request_id):
                raise invalid_field("requestId", request_id, "Must be a non-zero UUID.")
            key = (request_id, call.name, call.resource)
            if key not in self._by_request:
                self._by_request[key] = start(call)
            return self._by_request[key].body

        return handle

    def _get(self, call: Call) -> Json:
        if call.resource not in self._by_name:
            raise missing("compute", call.resource)
        return self._by_name[call.resource].body


def _is_request_id(text: str) -> bool:
    try:
        parsed = uuid.UUID(text)
    except ValueError:
        return False
    return parsed.int != 0 and str(parsed) == text.lower()
