"""Long-running operations: what the TPU and Compute APIs have in common."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import lookup
from tpuctl.sim.faults import Fault


@dataclass(frozen=True)
class Failure:
    """Why an operation failed."""

    code: int | str
    """A gRPC number in the TPU API, and a name in Compute."""
    message: str
    status: int = 503
    """The HTTP status, which only Compute reports."""


class BaseOperation:
    body: Json

    def __init__(self, cloud: Cloud, call: Call, scope: str, faults: Collection[str]) -> None:
        """`faults` are the kinds of injected fault that may fire on it."""
        self.call = call
        self.id = f"operation-{int(cloud.now * 1000)}-{cloud.random_hex(13)}-{cloud.random_hex(8)}"
        self.name = f"{scope}/operations/{self.id}"
        self._cloud = cloud
        fault = cloud.faults.take(call, faults)
        self._stuck = fault is not None and fault.kind == "stuck-operation"
        self.failure = self._injected(fault) if fault and not self._stuck else None
        """What it will fail with when it finishes, if anything."""

    def finish(self, resource: Json | None = None) -> None:
        if not self._stuck:
            self._show_result(resource)

    def fail(self, failure: Failure) -> None:
        self.failure = failure
        self.finish()

    def record(self, effect: str) -> None:
        self._cloud.record_call(self.call, effect)

    def finish_creation(self, resource: Json | None = None) -> None:
        self.finish(resource)
        self.record("rolled back" if self.failure else "created")

    def finish_deletion(self, *, already_gone: bool = False) -> None:
        self.finish()
        if not already_gone:
            self.record("delete failed" if self.failure else "deleted")

    def _injected(self, fault: Fault) -> Failure:
        raise NotImplementedError

    def _show_result(self, resource: Json | None) -> None:
        raise NotImplementedError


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
