"""Compute's operations, and the failures that they report."""

from collections.abc import Collection

from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Call, Handler, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import invalid_field, not_found
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import BaseOperation, Failure, OperationTable
from tpuctl.sim.core.validation import UUID
from tpuctl.sim.faults import OUTCOME_KINDS, Fault


def deleted_during_creation(name: str) -> Failure:
    return Failure("RESOURCE_NOT_FOUND", not_found("compute", name).message, 404)


def injected_failure(fault: Fault, zone: str) -> Failure:
    code, message = "INTERNAL_ERROR", "Internal error. Please try again or contact Google Support."
    if fault.kind == "stockout":
        code = "ZONE_RESOURCE_POOL_EXHAUSTED"
        message = (
            f"The zone 'projects/{PROJECT}/zones/{zone}' does not have enough resources available "
            "to fulfill the request. Try a different zone, or try again later."
        )
    named = fault.code if isinstance(fault.code, str) else code
    return Failure(named, fault.message or message, fault.status)


def injected_stockout(cloud: Cloud, call: Call) -> Failure | None:
    """For a request that waits for capacity, and so meets the fault at every retry."""
    fault = cloud.faults.take(call, ("stockout",))
    return injected_failure(fault, call.zone) if fault else None


class Operation(BaseOperation):
    def __init__(
        self, cloud: Cloud, call: Call, target_id: str, faults: Collection[str] = ()
    ) -> None:
        # An operation lives where its target does: in a zone, in a region or globally.
        scope = call.resource.rsplit("/", 2)[0]
        super().__init__(cloud, call, scope, faults)
        self.body = {
            "kind": "compute#operation",
            "id": cloud.random_id(),
            "name": self.id,
            "operationType": call.name.partition(".")[2],
            "targetLink": link(cloud, call.resource),
            "targetId": target_id,
            "status": "RUNNING",
            "user": call.caller.email,
            "progress": 0,
            "insertTime": timestamp(cloud.now),
            "startTime": timestamp(cloud.now),
            "selfLink": link(cloud, self.name),
        }
        for place in call.path.keys() & {"zone", "region"}:
            self.body[place] = link(cloud, scope)
        if request_id := call.query.get("requestId"):
            self.body["clientOperationId"] = request_id

    def _injected(self, fault: Fault) -> Failure:
        return injected_failure(fault, self.call.zone)

    def _show_result(self, resource: Json | None) -> None:
        self.body |= {"status": "DONE", "progress": 100, "endTime": timestamp(self._cloud.now)}
        if failure := self.failure:
            self.body |= {
                "error": {"errors": [{"code": failure.code, "message": failure.message}]},
                "httpErrorStatusCode": failure.status,
                "httpErrorMessage": str(failure.code).replace("_", " "),
            }


class Operations(OperationTable[Operation]):
    def handlers(self) -> dict[str, Handler]:
        # `wait` may return before the operation is done, so it never has to sleep.
        return {
            f"{scope}Operations.{verb}": self.get
            for scope in ("zone", "region", "global")
            for verb in ("get", "wait")
        }

    def begin(
        self, call: Call, target_id: str, faults: Collection[str] = OUTCOME_KINDS
    ) -> Operation:
        return self._add(Operation(self._cloud, call, target_id, faults))

    def _request_id(self, call: Call) -> str | None:
        given: str | None = call.query.get("requestId")
        if given is not None and not (UUID.fullmatch(given) and given.strip("0-")):
            raise invalid_field("requestId", given, "Must be a non-zero UUID.")
        return given
