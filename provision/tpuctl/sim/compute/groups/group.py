"""A group's lifecycle: it waits for capacity, creates all its VMs at once, and never repairs.

Guesses: deleting one VM stops the others, and a group keeps its `targetSize` after its time limit.
Hardware faults that heal by restarting the slice are not simulated.
"""

import string
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tpuctl.sim.compute.groups.spec import GroupSpec, member_call
from tpuctl.sim.compute.instances import capacity
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.instances.instance import Instance, preempt_together
from tpuctl.sim.compute.instances.tpu_metadata import SlicePosition
from tpuctl.sim.compute.operations import (
    Operation,
    deleted_during_creation,
    injected_stockout,
)
from tpuctl.sim.core.call import Json, last_segment
from tpuctl.sim.core.cloud import GOOGLE, Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.machines.fleet import Fleet, Machine

_SUFFIX_CHARACTERS = string.digits + string.ascii_lowercase
_ERROR_CODES = {
    404: "RESOURCE_NOT_FOUND",
    409: "RESOURCE_ALREADY_EXISTS",
    412: "CONDITION_NOT_MET",
}


class Group:
    def __init__(
        self,
        fleet: Fleet,
        instances: Instances,
        spec: GroupSpec,
        creation: Operation,
        on_deleted: Callable[[], object],
    ) -> None:
        self.name = creation.call.resource
        self.id: str = creation.body["targetId"]
        self.spec = spec
        self.request: Json = creation.call.body
        self.created_at = self.checked_at = fleet.cloud.now
        self.names = _member_names(fleet.cloud, spec.base_name, spec.size)
        """In rank order, which the API must not reveal."""
        self.members: dict[str, Instance] = {}
        """The VMs that exist, by short name."""
        self.last_failure: Failure | None = None
        """Why the last attempt to create the VMs failed."""
        self.failures: deque[tuple[float, Failure]] = deque(maxlen=100)
        self.failed = False
        self.deleting = False
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._instances = instances
        self._call = creation.call
        self._creation: Operation | None = creation
        self._on_deleted = on_deleted
        self._filled = not spec.size
        self._gone = False
        for entry in (spec.template, spec.policy):
            entry.users.append(self.name)

    @property
    def busy(self) -> bool:
        """Whether its insert or its delete is under way."""
        return self._creation is not None or self.deleting

    @property
    def creating(self) -> bool:
        """Whether any of its VMs has still to be created."""
        coming = not self._filled or any(vm.creating for vm in self.members.values())
        return coming and not self.failed

    @property
    def machines(self) -> list[Machine]:
        return [vm.machines[0] for vm in self._by_rank()]

    def finish_creation(self) -> None:
        if self._creation is None:
            return
        creation, self._creation = self._creation, None
        creation.finish_creation()
        if creation.failure:
            self._remove()
        else:
            self._attempt()

    def delete(self, deletion: Operation) -> None:
        self.deleting = True
        deletion.record("deleting")
        deletions = []
        for vm in self.members.values():
            own = Operation(self._cloud, replace(deletion.call, resource=vm.name), vm.id)
            own.failure = deletion.failure
            self._instances.begin_deletion(vm, own)
            deletions.append((vm, own))
        latency = self._cloud.latencies[deletion.call.name]
        self._cloud.after(latency, partial(self._finish_deletion, deletion, deletions))

    def preempt(self, *, notice: float, stagger: float) -> None:
        if not self._filled or not self.members:
            raise ValueError(f"{last_segment(self.name)} has no VMs to take away.")
        preempt_together(self._cloud, self._by_rank(), notice=notice, stagger=stagger)

    def vanish(self) -> None:
        for vm in list(self.members.values()):
            vm.vanish()
        self._cloud.record("sim.vanish", self.name, GOOGLE, "deleted")
        self._remove()

    def _attempt(self) -> None:
        if self._gone or self._filled or self.failed:
            return
        if self.deleting:
            # Keep retrying, since the delete may fail.
            self._fleet.retry(self._attempt)
            return
        self.checked_at = self._cloud.now
        self.last_failure = self._create_members()
        if self.last_failure:
            self.failures.append((self._cloud.now, self.last_failure))
            self._fleet.retry(self._attempt)
            return
        self._filled = True
        for vm in self.members.values():
            vm.provision()

    def _create_members(self) -> Failure | None:
        """Claim capacity and create the VMs. Flex-start VMs exist, as PENDING, while they wait."""
        call, spec = self._call, self.spec
        calls = [member_call(call, spec.template, name) for name in sorted(self.names)]
        try:
            specs = [] if self.members else [self._instances.validate(each) for each in calls]
        except ApiError as error:
            code = _ERROR_CODES.get(error.status, "INVALID_USAGE")
            return Failure(code, error.message, error.status)
        failure = injected_stockout(self._cloud, call)
        failure = failure or capacity.claim(self._fleet, self.name, spec.sample, spec.size)
        if failure and not spec.sample.properties.scheduling.flex:
            return failure
        for each, vm_spec in zip(calls, specs, strict=False):
            name = each.body["name"]
            position = SlicePosition(
                last_segment(self.name), self.names.index(name), spec.size, spec.topology
            )
            creation = Operation(self._cloud, each, self._cloud.random_id())
            self.members[name] = self._instances.add(vm_spec, creation, position)
            self.members[name].watchers.append(partial(self._on_member_ended, name))
        return failure

    def _on_member_ended(self, name: str) -> None:
        if self.members[name].gone:
            del self.members[name]
        if not self.failed:
            self.failed = True
            # Deferred, so that VMs which end at the same time each record their own cause.
            self._cloud.after(0, self._stop_the_rest)

    def _stop_the_rest(self) -> None:
        for vm in list(self.members.values()):
            vm.terminate("sim.slice_failed", may_delete=False)
        if not self._gone:
            capacity.release(self._fleet, self.name)

    def _finish_deletion(self, deletion: Operation, vms: list[tuple[Instance, Operation]]) -> None:
        self.deleting = False
        for vm, own in vms:
            vm.finish_deletion(own)
        deletion.finish_deletion(already_gone=self._gone)
        if not (self._gone or deletion.failure):
            self._remove()

    def _remove(self) -> None:
        self._gone = True
        if self._creation:
            self._creation.fail(deleted_during_creation(self.name))
            self._creation = None
        for entry in (self.spec.template, self.spec.policy):
            entry.users.remove(self.name)
        capacity.release(self._fleet, self.name)
        self._on_deleted()

    def _by_rank(self) -> list[Instance]:
        return [self.members[name] for name in self.names if name in self.members]


def _member_names(cloud: Cloud, base: str, count: int) -> list[str]:
    names: dict[str, None] = {}
    while len(names) < count:
        draws = (int(cloud.random_hex(4), 16) % len(_SUFFIX_CHARACTERS) for _ in range(4))
        names[f"{base}-{''.join(_SUFFIX_CHARACTERS[draw] for draw in draws)}"] = None
    ranked = list(names)
    # A client that takes the first name for worker 0 must be wrong every time, not just by chance.
    return ranked[::-1] if ranked and ranked[0] == min(ranked) else ranked
