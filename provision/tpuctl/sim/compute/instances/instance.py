"""An instance's lifecycle, from PENDING to deleted. Deletes follow the same guesses as a node's."""

import base64
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tpuctl.sim.compute.instances.spec import InstanceSpec
from tpuctl.sim.compute.listing import standard_fields
from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.compute.operations import Operation
from tpuctl.sim.core.call import Json, omit_empty, timestamp
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.core.resources import Resource, Table
from tpuctl.sim.core.topology import tpu_env
from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity

_PREEMPTED = Failure("VM_PREEMPTED", "The instance was preempted while it was being created.", 503)
# Google lists the VMs' bare names. Jobs really connect to these entries, and only this bare name
# resolves to 127.0.0.1 everywhere. So a host cannot find its rank by looking for its own name.
_HOST_NAME = "localhost"


@dataclass(frozen=True)
class SlicePosition:
    group: str
    rank: int
    count: int
    topology: str


class Instance(Resource):
    def __init__(
        self,
        fleet: Fleet,
        table: Table["Instance"],
        spec: InstanceSpec,
        creation: Operation,
        position: SlicePosition | None = None,
    ) -> None:
        """It is PENDING until `provision` is called."""
        super().__init__(table, creation, fleet.cloud.latencies["instances.insert"], pending=True)
        self.spec = spec
        self.id = creation.target_id
        self.machines = [_build_machine(fleet, spec, self.id, position)]
        self.on_ended: Callable[[], None] = lambda: None
        """Called when it stops, and when it is deleted."""
        self._fleet = fleet
        self._state = "PENDING"
        self._revisions = itertools.count()
        # Peers really connect to a TPU host's address.
        self._address = LOOPBACK if spec.properties.machine.tpu else fleet.next_address(128)
        self._fields = spec.body | standard_fields(self._cloud, "instance", self.name, self.id)
        self.show_metadata(self._fields["metadata"].get("items", []))
        fleet.disks.create(next(iter(spec.attachments)), spec.boot_disk)
        for disk, attachment in spec.attachments.items():
            fleet.disks.attach(disk, self.name, attachment["mode"])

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

    def preempt(self, *, notice: float, stagger: float) -> None:
        preempt_together(self._fleet, [self], notice=notice, stagger=stagger)

    def terminate(self, cause: str, *, may_delete: bool = True) -> None:
        """Stop or delete it, per its termination action. `cause` is recorded in the history."""
        if self.creating:
            self.finish_creation(_PREEMPTED)
        elif self.gone or self._state == "TERMINATED":
            return
        elif may_delete and self.spec.properties.scheduling.deletes:
            self.vanish(cause)
        else:
            self._state = "TERMINATED"
            self._fields["lastStopTimestamp"] = timestamp(self._cloud.now)
            self._cloud.record(cause, self.name, GOOGLE, "stopped")
            self._release()

    def _on_created(self) -> None:
        cloud = self._cloud
        self._state = "RUNNING"
        self._fields["lastStartTimestamp"] = timestamp(cloud.now)
        self._fleet.start(self.machines)
        deadline = self.spec.properties.scheduling.deadline(cloud.now)
        if deadline is not None:
            ending = {"terminationTimestamp": timestamp(deadline)}
            self._fields["resourceStatus"] = {"scheduling": ending}
            cloud.after(max(0, deadline - cloud.now), partial(self.terminate, "sim.time_limit"))

    def _on_removed(self) -> None:
        disks = self._fleet.disks
        disks.detach(self.name)
        for disk, attachment in self.spec.attachments.items():
            goes = attachment["boot"] if self._rolled_back else attachment["autoDelete"]
            if goes and "users" not in disks.by_name[disk]:
                del disks.by_name[disk]
        self._release()

    def _release(self) -> None:
        self.machines[0].destroy()
        self._cloud.release_capacity(self.name)
        self.on_ended()


def preempt_together(
    fleet: Fleet, instances: Sequence[Instance], *, notice: float, stagger: float
) -> None:
    """Halt the machines one by one. The API shows no change until the last has halted."""

    def show() -> None:
        for instance in sorted(instances, key=lambda instance: instance.name):
            if not instance.gone and instance.status != "TERMINATED":
                fleet.cloud.record("sim.preempt", instance.name, GOOGLE, "preempted")
                instance.terminate("sim.preempt")

    if any(instance.creating for instance in instances):
        show()
    else:
        machines = [instance.machines[0] for instance in instances]
        fleet.cloud.after(fleet.preempt(machines, notice=notice, stagger=stagger), show)


def _build_machine(
    fleet: Fleet, spec: InstanceSpec, id: str, position: SlicePosition | None
) -> Machine:
    properties, name = spec.properties, spec.body["name"]
    account = properties.account or {}
    identity = Identity(
        resource=name,
        name=name,
        id=id,
        zone=spec.zone,
        worker=position.rank if position else 0,
        chips=properties.machine.chips,
        attributes=properties.attributes,
        added=_tpu_attributes(properties.machine, position),
        # A VM without scopes gets no token.
        account=account["email"] if account.get("scopes") else None,
        scopes=tuple(account.get("scopes", ())),
        subnetwork=spec.body["networkInterfaces"][0]["subnetwork"].partition("/compute/v1/")[2],
        external_ip=spec.external_ip,
        in_node=False,
        group=position.group if position else None,
    )
    return Machine(fleet, identity)


def _tpu_attributes(machine: MachineType, position: SlicePosition | None) -> dict[str, str]:
    """A TPU VM's place in its slice. Only the VM can read these: the API shows none of them."""
    if machine.tpu is None:
        return {}
    position = position or SlicePosition(group="", rank=0, count=1, topology=machine.topology)
    size = machine.tpu.size(machine.chips * position.count)
    values = {"TPU_ACCELERATOR_TYPE": size, "TPU_WORKER_ID": position.rank}
    return {
        "accelerator-type": size,
        "agent-worker-number": str(position.rank),
        "tpu-env": tpu_env(position.topology, position.count, values),
        "worker-network-endpoints": ",".join([_HOST_NAME] * position.count),
    }
