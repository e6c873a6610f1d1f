"""Long-running operations: what the TPU and Compute APIs have in common."""

from collections.abc import Callable
from typing import Generic, TypeVar

from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import lookup
from tpuctl.sim.faults import Fault


class BaseOperation:
    body: Json

    def __init__(self, cloud: Cloud, call: Call, fault: Fault | None, scope: str) -> None:
        self.call = call
        self.id = f"operation-{int(cloud.now * 1000)}-{cloud.random_hex(13)}-{cloud.random_hex(8)}"
        self.name = f"{scope}/operations/{self.id}"
        self._cloud = cloud
        self._stuck = fault is not None and fault.kind == "stuck-operation"

    def record(self, effect: str) -> None:
        self._cloud.record_call(self.call, effect)


_Operation = TypeVar("_Operation", bound=BaseOperation)


class OperationTable(Generic[_Operation]):
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._by_name: dict[str, _Operation] = {}
        self._by_request: dict[tuple[str, str, str], _Operation] = {}

    def get(self, call: Call) -> Json:
        return lookup(self._by_name, call).body

    def idempotent(self, start: Callable[[Call], _Operation]) -> Handler:
        """Answer a repeated `requestId` with the first call's operation, even one that failed."""

        def handle(call: Call) -> Json:
            request_id = self._request_id(call)
            if not request_id:
                return start(call).body
            key = (request_id, call.name, call.resource)
            if key not in self._by_request:
                self._by_request[key] = start(call)
            return self._by_request[key].body

        return handle

    def _add(self, operation: _Operation) -> _Operation:
        self._by_name[operation.name] = operation
        return operation

    def _request_id(self, call: Call) -> str | None:
        """Return the call's `requestId`, or raise if this API rejects it."""
        raise NotImplementedError
