"""The calls on instances."""

from functools import partial

from tpuctl.sim.compute.errors import not_ready
from tpuctl.sim.compute.instances import capacity
from tpuctl.sim.compute.instances.instance import Instance
from tpuctl.sim.compute.instances.properties import admit_metadata
from tpuctl.sim.compute.instances.scheduling import patience
from tpuctl.sim.compute.instances.spec import InstanceSpec, admit, check_policy
from tpuctl.sim.compute.instances.tpu_metadata import Seat
from tpuctl.sim.compute.listing import aggregated, link, listed
from tpuctl.sim.compute.operations import Operation, Operations, injected_failure
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import (
    ApiError,
    guest_attributes_forbidden,
    invalid_field,
    lookup,
    taken,
)
from tpuctl.sim.core.stale_reads import Replica
from tpuctl.sim.faults import OPERATION_KINDS, OUTCOME_KINDS
from tpuctl.sim.machines.fleet import Fleet


class Instances:
    def __init__(self, fleet: Fleet, operations: Operations) -> None:
        self.by_name: dict[str, Instance] = {}
        self._fleet = fleet
        self._world = fleet.world
        self._operations = operations
        self._replica = Replica(fleet.world)

    def handlers(self) -> dict[str, Handler]:
        world = self._world
        return {
            "instances.insert": self._operations.once(self._insert),
            "instances.get": self._get,
            "instances.list": lambda call: listed(world, call, "instance", self._seen(call)),
            "instances.aggregatedList": lambda call: aggregated(
                world, call, "instance", self._seen(call)
            ),
            "instances.delete": self._operations.once(self._delete),
            "instances.setMetadata": self._operations.once(self._set_metadata),
            "instances.getGuestAttributes": self._guest_attributes,
        }

    def admit(self, call: Call) -> InstanceSpec:
        spec = admit(self._fleet, call)
        check_policy(self._world, spec)
        if spec.name in self.by_name:
            raise taken("compute", spec.name)
        if (disk := next(iter(spec.attachments))) in self._fleet.disks.by_name:
            raise taken("compute", disk)
        return spec

    def add(self, spec: InstanceSpec, creation: Operation, seat: Seat | None = None) -> Instance:
        """Make an admitted instance, which is PENDING until it is told to provision."""
        instance = self.by_name[spec.name] = Instance(self._fleet, spec, creation, seat)
        instance.watchers.append(partial(self._forget_if_gone, instance))
        self._replica.note(spec.name, before=None, takes=self._world.latencies["instances.insert"])
        creation.record("creating")
        return instance

    def begin_deletion(self, instance: Instance, deletion: Operation) -> None:
        takes = self._world.latencies[deletion.call.name]
        self._replica.note(instance.name, before=instance.body(), takes=takes)
        instance.begin_deletion()
        deletion.record("deleting")

    def _insert(self, call: Call) -> Operation:
        world, spec = self._world, self.admit(call)
        scheduling = spec.properties.scheduling
        wait = patience(call.body.get("params", {}), scheduling)
        if spec.properties.machine.tpu:
            if refusal := self._fleet.refusal(1):
                raise ApiError(400, refusal)
            # The lock was let go while the hosts were asked.
            spec = self.admit(call)
        fault = world.faults.take(call, OUTCOME_KINDS if scheduling.flex else OPERATION_KINDS)
        failure = injected_failure(fault, call.zone)
        failure = failure or capacity.account_failure(self._fleet, call, spec.properties)
        operation = self._operations.begin(call, world.random_id(), fault)
        instance = self.add(spec, operation)
        if scheduling.flex and not failure:
            self._await_capacity(instance, call, world.now + wait)
        else:
            instance.provision(failure or capacity.claim(self._fleet, spec.name, spec))
        return operation

    def _await_capacity(self, instance: Instance, call: Call, deadline: float) -> None:
        if not instance.pending:
            return
        failure = injected_failure(self._world.faults.take(call, ("stockout",)), call.zone)
        failure = failure or capacity.claim(self._fleet, instance.name, instance.spec)
        left = deadline - self._world.now
        if failure is None:
            instance.provision()
        elif left > self._world.latencies["capacity.retry"]:
            self._fleet.retry(partial(self._await_capacity, instance, call, deadline))
        else:
            self._world.after(max(0, left), partial(instance.finish_creation, failure))

    def _get(self, call: Call) -> Json:
        instance = self.by_name.get(call.resource)
        return self._replica.get(call, instance.body() if instance else None)

    def _seen(self, call: Call) -> dict[str, Json]:
        return self._replica.list(call, {name: vm.body() for name, vm in self.by_name.items()})

    def _delete(self, call: Call) -> Operation:
        instance = lookup(self.by_name, call)
        if instance.spec.body["deletionProtection"]:
            why = "Resource cannot be deleted if it's protected against deletion."
            raise invalid_field("resource.deletionProtection", "true", why)
        fault = self._world.faults.take(call, OUTCOME_KINDS)
        operation = self._operations.begin(call, instance.id, fault)
        self.begin_deletion(instance, operation)
        finish = partial(instance.finish_deletion, operation, injected_failure(fault, call.zone))
        self._world.after(self._world.latencies[call.name], finish)
        return operation

    def _set_metadata(self, call: Call) -> Operation:
        instance, items = lookup(self.by_name, call), call.body.get("items", [])
        attributes = admit_metadata(items, "resource")
        if instance.creating or instance.status == "STOPPING":
            raise not_ready(instance.name)
        if call.body.get("fingerprint") != instance.body()["metadata"]["fingerprint"]:
            message = "Supplied fingerprint does not match current metadata fingerprint."
            raise ApiError(412, message)
        fault = self._world.faults.take(call, OUTCOME_KINDS)
        failure = injected_failure(fault, call.zone)
        failure = failure or capacity.account_failure(self._fleet, call, instance.spec.properties)
        operation = self._operations.begin(call, instance.id, fault)
        if failure is None:
            # At once, so that the second of two racing writers finds its fingerprint stale.
            instance.show_metadata(items)
            operation.record("updated")

        def finish() -> None:
            if failure is None:
                instance.machines[0].set_metadata(attributes)
            operation.finish(failure)

        self._world.after(self._world.latencies[call.name], finish)
        return operation

    def _guest_attributes(self, call: Call) -> Json:
        machine = lookup(self.by_name, call).machines[0]
        key, path = call.query.get("variableKey"), call.query.get("queryPath", "")
        if not self._world.guest_attributes_allowed:
            raise guest_attributes_forbidden(412)
        if not machine.metadata.has_guest_attributes:
            raise ApiError(400, "Guest attributes endpoint access is disabled.")
        items = machine.metadata.published(key or path)
        if not items:
            message = f"The resource '{key or path}' of type 'Guest Attribute' was not found."
            raise ApiError(404, message)
        body: Json = {
            "kind": "compute#guestAttributes",
            "selfLink": link(self._world, f"{call.resource}/guestAttributes/{key or path}"),
        }
        if key:
            return body | {"variableKey": key, "variableValue": items[0]["value"]}
        return body | {"queryPath": path, "queryValue": {"items": items}}

    def _forget_if_gone(self, instance: Instance) -> None:
        if instance.gone:
            del self.by_name[instance.name]
