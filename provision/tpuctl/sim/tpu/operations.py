"""The TPU API's long-running operations."""

from functools import partial

from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import BaseOperation, OperationTable
from tpuctl.sim.core.validation import UUID
from tpuctl.sim.faults import Fault
from tpuctl.sim.tpu.errors import Failure, bad_request
from tpuctl.sim.tpu.versions import for_version

_TYPES = "type.googleapis.com/google"


class Operation(BaseOperation):
    def __init__(self, cloud: Cloud, call: Call, fault: Fault | None) -> None:
        super().__init__(cloud, call, fault, f"projects/{PROJECT}/locations/{call.zone}")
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

    def succeed(self, resource: Json | None) -> None:
        response = {"@type": f"{_TYPES}.protobuf.Empty"}
        if resource:
            kind = "Node" if self.call.name.startswith("nodes.") else "QueuedResource"
            response = {"@type": f"{_TYPES}.cloud.tpu.{self.call.version}.{kind}"}
            response |= for_version(self.call, kind, resource)
        self._finish({"response": response})

    def fail(self, failure: Failure) -> None:
        self._finish({"error": failure.status(self._cloud)})

    def _finish(self, outcome: Json) -> None:
        if not self._stuck:
            self.body["metadata"]["endTime"] = timestamp(self._cloud.now)
            self.body |= {"done": True, **outcome}


class Operations(OperationTable[Operation]):
    def begin(self, call: Call, fault: Fault | None) -> Operation:
        return self._add(Operation(self._cloud, call, fault))

    def begin_failed(self, call: Call, failure: Failure) -> Operation:
        """Accept the call, change nothing, and fail its operation."""
        operation = self.begin(call, None)
        self._cloud.after(0, partial(operation.fail, failure))
        return operation

    def _request_id(self, call: Call) -> str | None:
        given: str | None = call.query.get("requestId")
        if given and not UUID.fullmatch(given):
            raise bad_request(f'The request ID "{given}" is not a UUID.')
        return given
