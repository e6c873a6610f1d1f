"""Long-running operations: what the TPU and Compute APIs have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import bad_request, invalid_field
from tpuctl.sim.faults import Fault

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


@dataclass(frozen=True)
class Failure:
    """Why an operation failed."""

    code: int | str
    """A gRPC number in the TPU API, and a name in Compute."""
    message: str
    status: int = 503
    """The HTTP status, which only Compute reports."""


class BaseOperation(ABC):
    def __init__(self, cloud: Cloud, call: Call, scope: str, faults: Collection[str]) -> None:
        """`faults` are the kinds of injected fault that may fire on it."""
        self.call = call
        self.id = f"operation-{int(cloud.now * 1000)}-{cloud.random_hex(13)}-{cloud.random_hex(8)}"
        self.name = f"{scope}/operations/{self.id}"
        self.body = cloud.operations[self.name] = {}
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

    @abstractmethod
    def fail_as_deleted(self) -> None:
        """Fail a create because its resource was deleted first."""

    @abstractmethod
    def _injected(self, fault: Fault) -> Failure: ...

    @abstractmethod
    def _show_result(self, resource: Json | None) -> None: ...


def idempotent(start: Callable[[Call], BaseOperation]) -> Handler:
    """Answer a repeated `requestId` with the first call's operation, even one that failed."""
    started: dict[tuple[str, str], BaseOperation] = {}

    def handle(call: Call) -> Json:
        if not (given := _request_id(call)):
            return start(call).body
        if (given, call.resource) not in started:
            started[given, call.resource] = start(call)
        return started[given, call.resource].body

    return handle


def _request_id(call: Call) -> str | None:
    given: str | None = call.query.get("requestId")
    if call.api == "tpu":
        if given and not _UUID.fullmatch(given):
            raise bad_request(f'The request ID "{given}" is not a UUID.')
    elif given is not None and not (_UUID.fullmatch(given) and given.strip("0-")):
        raise invalid_field("requestId", given, "Must be a non-zero UUID.")
    return given
