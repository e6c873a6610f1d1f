"""The hosts of a node, and what each is told about the others."""

from tpuctl.sim.core.cloud import PROJECT, PROJECT_NUMBER
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity
from tpuctl.sim.tpu.nodes.spec import NodeSpec

ADDRESS = "127.0.0.1"
"""Every worker's internal address: jobs really connect to it, and it works on any system."""

# Hosts run in a project of Google's, so their metadata server does not name the user's.
_TENANT = "b5f1c0de7a3e9d2c4-tp"
_TENANT_NUMBER = "987654321098"


def build(fleet: Fleet, spec: NodeSpec) -> list[Machine]:
    size, account = spec.size, spec.body["serviceAccount"]
    stem = f"t1v-n-{fleet.world.random_hex(8)}-w"
    ids = [fleet.world.random_id() for _ in range(size.hosts)]
    endpoints = ",".join(f"{stem}-{worker}:{id}:{ADDRESS}" for worker, id in enumerate(ids))
    machines = []
    for worker, id in enumerate(ids):
        added = {
            "accelerator-type": size.name,
            "agent-worker-number": str(worker),
            "instance-id": spec.id,
            "tpu-env": _tpu_env(spec, worker),
            "worker-network-endpoints": endpoints,
        }
        identity = Identity(
            resource=spec.id,
            name=f"{stem}-{worker}",
            id=id,
            zone=spec.zone,
            project=_TENANT,
            project_number=_TENANT_NUMBER,
            attributes=spec.body.get("metadata", {}),
            added=added,
            account=account["email"],
            scopes=tuple(account["scope"]),
            in_node=True,
        )
        machines.append(Machine(fleet, identity, worker=worker, chips=size.chips // size.hosts))
    return machines


def _tpu_env(spec: NodeSpec, worker: int) -> str:
    x, y, z = [*map(int, spec.size.topology.split("x")), 1][:3]
    values = {
        "ACCELERATOR_TYPE": spec.size.name,
        "CONSUMER_PROJECT_ID": PROJECT,
        "CONSUMER_PROJECT_NUMBER": PROJECT_NUMBER,
        "HOST_BOUNDS": f"{x // 2},{y // 2},{z}" if spec.size.hosts > 1 else "1,1,1",
        "NODE_ID": spec.id,
        "PREEMPTIBLE": str(spec.scheduled("preemptible", "spot")).lower(),
        "TOPOLOGY": spec.size.topology,
        "WORKER_ID": worker,
        "ZONE": spec.zone,
    }
    return "".join(f"{key}: '{value}'\n" for key, value in values.items())
