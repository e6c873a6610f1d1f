"""The calls on instances."""

from functools import partial

from tpuctl.sim.call import Call, Handler, Json
from tpuctl.sim.compute.admission import InstanceSpec, admit
from tpuctl.sim.compute.disks import DiskCalls
from tpuctl.sim.compute.instance import Instance
from tpuctl.sim.compute.listing import aggregated, link, listed
from tpuctl.sim.compute.operations import Failure, Operation, Operations, injected_failure
from tpuctl.sim.errors import ApiError, invalid_field, missing
from tpuctl.sim.faults import OPERATION_KINDS
from tpuctl.sim.machines import Fleet
from tpuctl.sim.quotas import Demand, regional
from tpuctl.sim.roles import ACT_AS
from tpuctl.sim.stale import Replica
from tpuctl.sim.world import PROJECT


class Instances:
    def __init__(self, fleet: Fleet) -> None:
        self.by_name: dict[str, Instance] = {}
        self._fleet = fleet
        self._world = fleet.world
        self._operations = Operations(fleet.world)
        self._replica = Replica(fleet.world)
        self.disks = fleet.disks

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
            "instances.getGuestAttributes": self._guest_attributes,
            **DiskCalls(world, self.disks, self._operations).handlers(),
            **self._operations.handlers(),
        }

    def _insert(self, call: Call) -> Operation:
        world, spec = self._world, admit(self._world, self._fleet.iam, call)
        disk = f"projects/{PROJECT}/zones/{call.zone}/disks/{spec.disk['name']}"
        for name, taken in ((call.resource, self.by_name), (disk, self.disks.by_name)):
            if name in taken:
                raise ApiError(409, f"The resource '{name}' already exists", "alreadyExists")
        demands = [
            regional("CPUS", call.zone, spec.cpus),
            regional("IN_USE_ADDRESSES", call.zone, int(spec.external_ip)),
        ]
        fault = world.faults.take(call, OPERATION_KINDS)
        failure = injected_failure(fault, call.zone) or self._foreseen_failure(call, spec, demands)
        operation = self._operations.begin(call, world.random_id(), fault)
        instance = Instance(
            self._fleet, spec, operation, partial(self._forget, call.resource, disk)
        )
        self.by_name[instance.name] = instance
        self.disks.create(disk, spec.disk)
        self.disks.attach(disk, instance.name)
        world.quotas.hold(instance.name, [] if failure else demands)
        takes = world.latencies[call.name]
        self._replica.note(instance.name, before=None, takes=takes)
        world.after(takes, partial(instance.finish_creation, failure))
        operation.record("creating")
        return operation

    def _get(self, call: Call) -> Json:
        instance = self.by_name.get(call.resource)
        body = self._replica.get(call, instance.body() if instance else None)
        if body is None:
            raise missing("compute", call.resource)
        return body

    def _seen(self, call: Call) -> dict[str, Json]:
        return self._replica.list(call, {name: vm.body() for name, vm in self.by_name.items()})

    def _delete(self, call: Call) -> Operation:
        instance = self._find(call)
        before = instance.body()
        if before["deletionProtection"]:
            why = "Resource cannot be deleted if it's protected against deletion."
            raise invalid_field("resource.deletionProtection", "true", why)
        fault = self._world.faults.take(call, ("operation-error", "stuck-operation"))
        operation = self._operations.begin(call, instance.id, fault)
        takes = self._world.latencies[call.name]
        self._replica.note(instance.name, before=before, takes=takes)
        instance.begin_deletion()
        failure = injected_failure(fault, call.zone)
        self._world.after(takes, partial(instance.finish_deletion, operation, failure))
        operation.record("deleting")
        return operation

    def _guest_attributes(self, call: Call) -> Json:
        machine = self._find(call).machines[0]
        key, path = call.query.get("variableKey"), call.query.get("queryPath", "")
        if not machine.identity.guest_attributes:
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

    def _find(self, call: Call) -> Instance:
        if call.resource not in self.by_name:
            raise missing("compute", call.resource)
        return self.by_name[call.resource]

    def _forget(self, name: str, disk: str, with_disk: bool) -> None:
        del self.by_name[name]
        self.disks.detach(name)
        if with_disk:
            self.disks.delete(disk)

    def _foreseen_failure(
        self, call: Call, spec: InstanceSpec, demands: list[Demand]
    ) -> Failure | None:
        """Compute accepts these requests, and only the operation says no."""
        if spec.account and not self._fleet.iam.allows(call.caller.email, ACT_AS):
            message = (
                f"The user does not have access to service account '{spec.account['email']}'.  "
                f"User: '{call.caller.email}'.  Ask a project owner to grant you the "
                "iam.serviceAccountUser role on the service account"
            )
            return Failure("SERVICE_ACCOUNT_ACCESS_DENIED", message, 400)
        for demand in demands:
            if not self._world.quotas.allows(demand):
                limit = f"{self._world.quotas.limit(demand):.1f} in region {demand.place}"
                message = f"Quota '{demand.metric}' exceeded. Limit: {limit}."
                return Failure("QUOTA_EXCEEDED", message, 403)
        return None
