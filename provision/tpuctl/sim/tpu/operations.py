"""The TPU API's long-running operations."""

from collections.abc import Collection
from functools import partial

from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import BaseOperation, Failure, OperationTable
from tpuctl.sim.core.validation import UUID
from tpuctl.sim.faults import OUTCOME_KINDS, Fault
from tpuctl.sim.tpu.errors import bad_request, injected_failure, rpc_status
from tpuctl.sim.tpu.versions import for_version

_TYPES = "type.googleapis.com/google"


class Operation(BaseOperation):
    def __init__(self, cloud: Cloud, call: Call, faults: Collection[str] = ()) -> None:
        super().__init__(cloud, call, f"projects/{PROJECT}/locations/{call.zone}", faults)
        self.body = {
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

    def _injected(self, fault: Fault) -> Failure:
        return injected_failure(fault, self.call.zone)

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


class Operations(OperationTable[Operation]):
    def begin(self, call: Call, faults: Collection[str] = OUTCOME_KINDS) -> Operation:
        return self._add(Operation(self._cloud, call, faults))

    def begin_failed(self, call: Call, failure: Failure) -> Operation:
        """Accept the call, change nothing, and fail its operation."""
        operation = self.begin(call, faults=())
        self._cloud.after(0, partial(operation.fail, failure))
        return operation

    def _request_id(self, call: Call) -> str | None:
        given: str | None = call.query.get("requestId")
        if given and not UUID.fullmatch(given):
            raise bad_request(f'The request ID "{given}" is not a UUID.')
        return given
