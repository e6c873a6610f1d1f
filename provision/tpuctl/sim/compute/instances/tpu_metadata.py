"""Builds an instance's machine, with the metadata that gives a TPU VM its place in the slice."""

from dataclasses import dataclass

from tpuctl.sim.compute.instances.spec import InstanceSpec
from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.topology import tpu_env
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity

# Google lists the VMs' bare names. Jobs really connect to these entries, and only this bare name
# resolves to 127.0.0.1 everywhere. So a host cannot find its rank by looking for its own name.
_HOST_NAME = "localhost"


@dataclass(frozen=True)
class SlicePosition:
    group: str
    rank: int
    count: int
    topology: str


def build_machine(
    fleet: Fleet, spec: InstanceSpec, id: str, position: SlicePosition | None
) -> Machine:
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
        added=_tpu_attributes(properties.machine, position),
        # A VM without scopes gets no token.
        account=account["email"] if account.get("scopes") else None,
        scopes=tuple(account.get("scopes", ())),
        subnetwork=spec.body["networkInterfaces"][0]["subnetwork"].partition("/compute/v1/")[2],
        external_ip=spec.external_ip,
        in_node=False,
        group=position.group if position else None,
    )
    return Machine(
        fleet, identity, worker=position.rank if position else 0, chips=properties.machine.chips
    )


def _tpu_attributes(machine: MachineType, position: SlicePosition | None) -> dict[str, str]:
    """Only the VM can read these: the API shows none of them."""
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
