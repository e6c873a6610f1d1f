"""The TPU API's long-running operations, and the conversion of resources to v2 or v2alpha1."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.faults import OUTCOME_KINDS, Fault
from tpuctl.sim.gateway.discovery import document

_TYPES = "type.googleapis.com/google"
_INTERNAL = 13
_RESOURCE_EXHAUSTED = 8
DELETED_IN_CREATION = Failure(10, "The node was deleted before its creation had finished.")


class Operation(BaseOperation):
    def __init__(self, cloud: Cloud, call: Call, faults: Collection[str] = OUTCOME_KINDS) -> None:
        super().__init__(cloud, call, f"projects/{PROJECT}/locations/{call.zone}", faults)
        self.body |= {
            "name": self.name,
            "metadata": {
                "@type": f"{_TYPES}.cloud.tpu.{call.version}.OperationMetadata",
                "createTime": timestamp(cloud.now),
                "target": call.resource,
                "verb": call.name.partition(".")[2].replace("patch", "update"),
                "cancelRequested": False,
                "apiVersion": call.version,
            },
            "done": False,
        }

    def fail_as_deleted(self) -> None:
        self.fail(DELETED_IN_CREATION)

    def _injected(self, fault: Fault) -> Failure:
        default = Failure(_INTERNAL, "an internal error has occurred")
        if fault.kind == "stockout":
            default = Failure(
                _RESOURCE_EXHAUSTED,
                f'There is no more capacity in the zone "{self.call.zone}"; you can try in another '
                "zone where Cloud TPU Nodes are offered "
                "(see https://cloud.google.com/tpu/docs/regions)",
            )
        code = int(str(fault.code)) if str(fault.code).isdigit() else default.code
        return Failure(code, fault.message or default.message)

    def _show_result(self, resource: Json | None) -> None:
        self.body["metadata"]["endTime"] = timestamp(self._cloud.now)
        self.body["done"] = True
        if self.failure:
            self.body["error"] = rpc_status(self._cloud, self.failure)
        elif resource:
            kind = "Node" if self.call.name.startswith("nodes.") else "QueuedResource"
            tag = {"@type": f"{_TYPES}.cloud.tpu.{self.call.version}.{kind}"}
            self.body["response"] = tag | for_version(self.call, kind, resource)
        else:
            self.body["response"] = {"@type": f"{_TYPES}.protobuf.Empty"}


def failed_operation(cloud: Cloud, call: Call, failure: Failure) -> Operation:
    """Accept the call, change nothing, and fail its operation."""
    operation = Operation(cloud, call, faults=())
    cloud.after(0, partial(operation.fail, failure))
    return operation


def rpc_status(cloud: Cloud, failure: Failure) -> Json:
    return {"code": failure.code, "message": f"{failure.message} [EID: 0x{cloud.random_hex(16)}]"}


def for_version(call: Call, schema: str, body: Json) -> Json:
    """Leave out what the caller's version has no field for: v2 cannot see a flex-start."""
    schemas = document("tpu", call.version).schemas
    visible: Json = _known(schemas, schemas[schema], body)
    if call.version == "v2alpha1" and "apiVersion" in visible:
        visible["apiVersion"] = "V2_ALPHA1"
    return visible


def _known(schemas: Mapping[str, Json], schema: Json, value: Any) -> Any:
    schema = schemas.get(schema.get("$ref", ""), schema)
    if "items" in schema:
        return [_known(schemas, schema["items"], item) for item in value]
    if fields := schema.get("properties"):
        return {key: _known(schemas, fields[key], value[key]) for key in value if key in fields}
    return value
