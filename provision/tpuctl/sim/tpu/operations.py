"""The TPU API's long-running operations."""

from dataclasses import dataclass

from tpuctl.sim.call import Call, Json, timestamp
from tpuctl.sim.errors import missing
from tpuctl.sim.faults import Fault
from tpuctl.sim.world import PROJECT, World

_TYPES = "type.googleapis.com/google"
_INTERNAL = 13
_RESOURCE_EXHAUSTED = 8


@dataclass(frozen=True)
class Failure:
    code: int
    message: str


def injected_failure(fault: Fault | None, zone: str) -> Failure | None:
    if fault is None or fault.kind == "stuck-operation":
        return None
    usual = Failure(_INTERNAL, "an internal error has occurred")
    if fault.kind == "stockout":
        usual = Failure(
            _RESOURCE_EXHAUSTED,
            f'There is no more capacity in the zone "{zone}"; you can try in another zone where '
            "Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)",
        )
    code = int(str(fault.code)) if str(fault.code).isdigit() else usual.code
    return Failure(code, fault.message or usual.message)


class Operation:
    def __init__(self, world: World, call: Call, fault: Fault | None) -> None:
        self.call = call
        self._world = world
        self._stuck = fault is not None and fault.kind == "stuck-operation"
        label = f"operation-{int(world.now * 1000)}-{world.random_hex(13)}-{world.random_hex(8)}"
        self.body: Json = {
            "name": f"projects/{PROJECT}/locations/{call.zone}/operations/{label}",
            "metadata": {
                "@type": f"{_TYPES}.cloud.tpu.v2.OperationMetadata",
                "createTime": timestamp(world.now),
                "target": call.resource,
                "verb": call.name.partition(".")[2],
                "cancelRequested": False,
                "apiVersion": "v2",
            },
            "done": False,
        }

    def succeed(self, node: Json | None) -> None:
        kind = "cloud.tpu.v2.Node" if node else "protobuf.Empty"
        self._finish({"response": {"@type": f"{_TYPES}.{kind}", **(node or {})}})

    def fail(self, failure: Failure) -> None:
        message = f"{failure.message} [EID: 0x{self._world.random_hex(16)}]"
        self._finish({"error": {"code": failure.code, "message": message}})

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

    def begin(self, call: Call, fault: Fault | None) -> Operation:
        operation = Operation(self._world, call, fault)
        self._operations[operation.body["name"]] = operation
        return operation

    def get(self, call: Call) -> Json:
        if call.resource not in self._operations:
            raise missing("tpu", call.resource)
        return self._operations[call.resource].body
