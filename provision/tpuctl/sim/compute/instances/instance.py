"""An instance's lifecycle, from PENDING to deleted. Deletes follow the same guesses as a node's."""

import base64
import itertools
from collections.abc import Callable, Sequence
from functools import partial

from tpuctl.sim.compute.instances import capacity
from tpuctl.sim.compute.instances.spec import InstanceSpec
from tpuctl.sim.compute.instances.tpu_metadata import SlicePosition, build_machine
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.operations import Operation, deleted_during_creation
from tpuctl.sim.core.call import Json, omit_empty, timestamp
from tpuctl.sim.core.cloud import GOOGLE, Cloud
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.machines.fleet import Fleet

_PREEMPTED = Failure("VM_PREEMPTED", "The instance was preempted while it was being created.", 503)


class Instance:
    def __init__(
        self, fleet: Fleet, spec: InstanceSpec, creation: Operation, position: SlicePosition | None
    ) -> None:
        self.name = spec.name
        self.spec = spec
        self.position = position
        self.id: str = creation.body["targetId"]
        self.machines = [build_machine(fleet, spec, self.id, position)]
        self.watchers: list[Callable[[], None]] = []
        """Called when it stops, and when it is deleted."""
        self.gone = False
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._creation: Operation | None = creation
        self._state = "PENDING"
        self._deletions = 0
        self._revisions = itertools.count()
        # Peers really connect to a TPU host's address.
        self._address = LOOPBACK if spec.properties.machine.tpu else fleet.next_address(128)
        self._fields: Json = spec.body | {
            "kind": "compute#instance",
            "id": self.id,
            "creationTimestamp": timestamp(self._cloud.now),
            "selfLink": link(self._cloud, self.name),
        }
        self.show_metadata(self._fields["metadata"].get("items", []))
        fleet.disks.create(next(iter(spec.attachments)), spec.boot_disk)
        for disk, attachment in spec.attachments.items():
            fleet.disks.attach(disk, self.name, attachment["mode"])

    @property
    def creating(self) -> bool:
        return self._creation is not None

    @property
    def status(self) -> str:
        return "STOPPING" if self._deletions and self._state != "TERMINATED" else self._state

    @property
    def pending(self) -> bool:
        return self._state == "PENDING" and not self.gone

    def body(self) -> Json:
        interface = dict(self._fields["networkInterfaces"][0])
        if self._state != "PENDING":
            interface["networkIP"] = self._address
        if self.spec.external_ip and self._state in ("PROVISIONING", "RUNNING"):
            external = {"natIP": self.machines[0].address}
            interface["accessConfigs"] = [interface["accessConfigs"][0] | external]
        return self._fields | {"networkInterfaces": [interface], "status": self.status}

    def show_metadata(self, items: list[Json]) -> None:
        fingerprint = base64.b64encode(f"{self.id}/{next(self._revisions)}".encode()[-8:]).decode()
        shown = {"kind": "compute#metadata", "fingerprint": fingerprint, "items": items}
        self._fields["metadata"] = omit_empty(shown)

    def provision(self) -> None:
        self._state = "PROVISIONING"
        latency = self._cloud.latencies["instances.insert"]
        self._cloud.after(latency, self.finish_creation)

    def finish_creation(self, failure: Failure | None = None) -> None:
        if self._creation is None:
            return
        creation, self._creation = self._creation, None
        creation.failure = failure or creation.failure
        creation.finish_creation()
        if creation.failure:
            self._remove(rolled_back=True)
        else:
            self._run()

    def begin_deletion(self) -> None:
        self._deletions += 1

    def finish_deletion(self, deletion: Operation) -> None:
        self._deletions -= 1
        deletion.finish_deletion(already_gone=self.gone)
        if not (self.gone or deletion.failure):
            self._remove()

    def preempt(self, *, notice: float, stagger: float) -> None:
        preempt_together(self._cloud, [self], notice=notice, stagger=stagger)

    def terminate(self, cause: str, *, may_delete: bool = True) -> None:
        """Stop or delete it, per its termination action. `cause` is recorded in the history."""
        if self.creating:
            self.finish_creation(_PREEMPTED)
        elif self.gone or self._state == "TERMINATED":
            return
        elif may_delete and self.spec.properties.scheduling.deletes:
            self._cloud.record(cause, self.name, GOOGLE, "deleted")
            self._remove()
        else:
            self._state = "TERMINATED"
            self._fields["lastStopTimestamp"] = timestamp(self._cloud.now)
            self._cloud.record(cause, self.name, GOOGLE, "stopped")
            self._release()

    def vanish(self) -> None:
        self._cloud.record("sim.vanish", self.name, GOOGLE, "deleted")
        self._remove()

    def _run(self) -> None:
        cloud = self._cloud
        self._state = "RUNNING"
        self._fields["lastStartTimestamp"] = timestamp(cloud.now)
        self._fleet.start(self.machines)
        deadline = self.spec.properties.scheduling.deadline(cloud.now)
        if deadline is not None:
            ending = {"terminationTimestamp": timestamp(deadline)}
            self._fields["resourceStatus"] = {"scheduling": ending}
            cloud.after(max(0, deadline - cloud.now), partial(self.terminate, "sim.time_limit"))

    def _remove(self, *, rolled_back: bool = False) -> None:
        self.gone = True
        if self._creation:
            self._creation.fail(deleted_during_creation(self.name))
            self._creation = None
        disks = self._fleet.disks
        disks.detach(self.name)
        for disk, attachment in self.spec.attachments.items():
            goes = attachment["boot"] if rolled_back else attachment["autoDelete"]
            if goes and "users" not in disks.by_name[disk]:
                disks.delete(disk)
        self._release()

    def _release(self) -> None:
        self.machines[0].destroy()
        capacity.release(self._fleet, self.name)
        for watcher in self.watchers:
            watcher()


def preempt_together(
    cloud: Cloud, instances: Sequence[Instance], *, notice: float, stagger: float
) -> None:
    """Halt the machines one by one. The API shows no change until the last has halted."""

    def show() -> None:
        for instance in sorted(instances, key=lambda instance: instance.name):
            if not instance.gone and instance.status != "TERMINATED":
                cloud.record("sim.preempt", instance.name, GOOGLE, "preempted")
                instance.terminate("sim.preempt")

    if any(instance.creating for instance in instances):
        show()
        return
    for rank, instance in enumerate(instances):
        instance.machines[0].metadata.preempted = notice > 0
        cloud.after(notice + rank * stagger, instance.machines[0].destroy)
    cloud.after(notice + len(instances) * stagger, show)
