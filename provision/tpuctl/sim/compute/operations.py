"""Compute's operations, and the failures that they report."""

from collections.abc import Collection

from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Call, Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import not_found
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.faults import OUTCOME_KINDS, Fault


def error_list(failure: Failure) -> Json:
    return {"errors": [{"code": failure.code, "message": failure.message}]}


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
        self, cloud: Cloud, call: Call, target_id: str = "", faults: Collection[str] = OUTCOME_KINDS
    ) -> None:
        """Without a `target_id` the target is new, and gets one."""
        self.target_id = target_id or cloud.random_id()
        # An operation lives where its target does: in a zone, in a region or globally.
        scope = call.resource.rsplit("/", 2)[0]
        super().__init__(cloud, call, scope, faults)
        self.body |= {
            "kind": "compute#operation",
            "id": cloud.random_id(),
            "name": self.id,
            "operationType": call.name.partition(".")[2],
            "targetLink": link(cloud, call.resource),
            "targetId": self.target_id,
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

    def fail_as_deleted(self) -> None:
        message = not_found("compute", self.call.resource).message
        self.fail(Failure("RESOURCE_NOT_FOUND", message, 404))

    def _injected(self, fault: Fault) -> Failure:
        return injected_failure(fault, self.call.zone)

    def _show_result(self, resource: Json | None) -> None:
        self.body |= {"status": "DONE", "progress": 100, "endTime": timestamp(self._cloud.now)}
        if failure := self.failure:
            self.body |= {
                "error": error_list(failure),
                "httpErrorStatusCode": failure.status,
                "httpErrorMessage": str(failure.code).replace("_", " "),
            }
