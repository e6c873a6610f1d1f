"""The `instances` methods."""

from functools import partial

from tpuctl.sim.compute.instances import capacity
from tpuctl.sim.compute.instances.instance import Instance
from tpuctl.sim.compute.instances.properties import validate_metadata
from tpuctl.sim.compute.instances.scheduling import capacity_wait_seconds
from tpuctl.sim.compute.instances.spec import InstanceSpec, check_policy, validate_instance
from tpuctl.sim.compute.listing import link, read_handlers
from tpuctl.sim.compute.operations import Operation, injected_stockout
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import (
    ApiError,
    already_exists,
    guest_attributes_forbidden,
    invalid_field,
    not_ready,
)
from tpuctl.sim.core.operations import idempotent
from tpuctl.sim.core.resources import Table
from tpuctl.sim.faults import OPERATION_KINDS, OUTCOME_KINDS
from tpuctl.sim.machines.fleet import Fleet


class Instances:
    def __init__(self, fleet: Fleet) -> None:
        self.table = Table[Instance](fleet.cloud)
        self.fleet = fleet
        self._cloud = fleet.cloud

    def handlers(self) -> dict[str, Handler]:
        return {
            "instances.insert": idempotent(self._insert),
            **read_handlers(self.table, "instance", ["zones"]),
            "instances.delete": idempotent(self._delete),
            "instances.setMetadata": idempotent(self._set_metadata),
            "instances.getGuestAttributes": self._guest_attributes,
        }

    def validate(self, call: Call) -> InstanceSpec:
        spec = validate_instance(self.fleet, call)
        check_policy(self._cloud, spec)
        if spec.name in self.table:
            raise already_exists("compute", spec.name)
        if (disk := next(iter(spec.attachments))) in self.fleet.disks.by_name:
            raise already_exists("compute", disk)
        return spec

    def _insert(self, call: Call) -> Operation:
        cloud, spec = self._cloud, self.validate(call)
        scheduling = spec.properties.scheduling
        wait = capacity_wait_seconds(call.body.get("params", {}), scheduling)
        if spec.properties.machine.tpu:
            self.fleet.check_memory(1)
            # Validate again, because checking the hosts released the lock.
            spec = self.validate(call)
        faults = OUTCOME_KINDS if scheduling.flex else OPERATION_KINDS
        operation = Operation(cloud, call, faults=faults)
        capacity.check_account(self.fleet.iam, operation, spec.properties)
        instance = Instance(self.fleet, self.table, spec, operation)
        if scheduling.flex and not operation.failure:
            self._await_capacity(instance, call, cloud.now + wait)
        else:
            operation.failure = operation.failure or capacity.claim(self._cloud, spec.name, spec)
            instance.provision()
        return operation

    def _await_capacity(self, instance: Instance, call: Call, deadline: float) -> None:
        if not instance.pending:
            return
        failure = injected_stockout(self._cloud, call)
        failure = failure or capacity.claim(self._cloud, instance.name, instance.spec)
        left = deadline - self._cloud.now
        if failure is None:
            instance.provision()
        elif left > self._cloud.latencies["capacity.retry"]:
            self.fleet.retry(partial(self._await_capacity, instance, call, deadline))
        else:
            self._cloud.after(max(0, left), partial(instance.finish_creation, failure))

    def _delete(self, call: Call) -> Operation:
        instance = self.table.find(call)
        if instance.spec.body["deletionProtection"]:
            why = "Resource cannot be deleted if it's protected against deletion."
            raise invalid_field("resource.deletionProtection", "true", why)
        operation = Operation(self._cloud, call, instance.id)
        instance.delete(operation)
        return operation

    def _set_metadata(self, call: Call) -> Operation:
        instance, items = self.table.find(call), call.body.get("items", [])
        attributes = validate_metadata(items, "resource")
        if instance.creating or instance.status == "STOPPING":
            raise not_ready(instance.name)
        if call.body.get("fingerprint") != instance.body()["metadata"]["fingerprint"]:
            message = "Supplied fingerprint does not match current metadata fingerprint."
            raise ApiError(412, message)
        operation = Operation(self._cloud, call, instance.id)
        capacity.check_account(self.fleet.iam, operation, instance.spec.properties)
        if not operation.failure:
            # Immediately, so that the second of two racing writers has a stale fingerprint.
            instance.show_metadata(items)
            operation.record("updated")

        def finish() -> None:
            if not operation.failure:
                instance.machines[0].set_metadata(attributes)
            operation.finish()

        self._cloud.after(self._cloud.latencies[call.name], finish)
        return operation

    def _guest_attributes(self, call: Call) -> Json:
        machine = self.table.find(call).machines[0]
        key, path = call.query.get("variableKey"), call.query.get("queryPath", "")
        if not self._cloud.guest_attributes_allowed:
            raise guest_attributes_forbidden(412)
        if not machine.metadata.has_guest_attributes:
            raise ApiError(400, "Guest attributes endpoint access is disabled.")
        items = machine.metadata.published(key or path)
        if not items:
            message = f"The resource '{key or path}' of type 'Guest Attribute' was not found."
            raise ApiError(404, message)
        body: Json = {
            "kind": "compute#guestAttributes",
            "selfLink": link(self._cloud, f"{call.resource}/guestAttributes/{key or path}"),
        }
        if key:
            return body | {"variableKey": key, "variableValue": items[0]["value"]}
        return body | {"queryPath": path, "queryValue": {"items": items}}
