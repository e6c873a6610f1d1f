"""A VM's place in its slice, and what its metadata server says about it."""

from dataclasses import dataclass

from tpuctl.sim.compute.instances.spec import InstanceSpec
from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.topology import tpu_env
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity

# Google lists the VMs' names, which its DNS resolves. Jobs really connect to these entries, and
# this is the one bare name that leads to 127.0.0.1 everywhere.
_HOST_NAME = "localhost"


@dataclass(frozen=True)
class Seat:
    group: str
    rank: int
    count: int
    topology: str


def build_machine(fleet: Fleet, spec: InstanceSpec, id: str, seat: Seat | None) -> Machine:
    properties, name = spec.properties, spec.body["name"]
    account = properties.account or {}
    identity = Identity(
        resource=name,
        name=name,
        id=id,
        zone=spec.zone,
        project=PROJECT,
        project_number=PROJECT_NUMBER,
        attributes=properties.attributes,
        added=_tpu_attributes(properties.machine, seat),
        # Without a scope there is nothing for a token to be good for, and none is given out.
        account=account["email"] if account.get("scopes") else None,
        scopes=tuple(account.get("scopes", ())),
        subnetwork=spec.body["networkInterfaces"][0]["subnetwork"].partition("/compute/v1/")[2],
        external_ip=spec.external_ip,
        in_node=False,
        group=seat.group if seat else None,
    )
    return Machine(fleet, identity, worker=seat.rank if seat else 0, chips=properties.machine.chips)


def _tpu_attributes(machine: MachineType, seat: Seat | None) -> dict[str, str]:
    """Only the VM can read these: the API shows none of them."""
    if machine.tpu is None:
        return {}
    seat = seat or Seat(group="", rank=0, count=1, topology=machine.topology)
    size = machine.tpu.size(machine.chips * seat.count)
    values = {"TPU_ACCELERATOR_TYPE": size, "TPU_WORKER_ID": seat.rank}
    return {
        "accelerator-type": size,
        "agent-worker-number": str(seat.rank),
        "tpu-env": tpu_env(seat.topology, seat.count, values),
        "worker-network-endpoints": ",".join([_HOST_NAME] * seat.count),
    }
