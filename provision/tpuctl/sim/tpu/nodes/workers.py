"""Builds a node's hosts, with the metadata that gives each its place in the slice."""

from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.topology import tpu_env
from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity
from tpuctl.sim.tpu.nodes.spec import NodeSpec

# Hosts run in a project of Google's, so their metadata server does not name the user's.
_TENANT = "b5f1c0de7a3e9d2c4-tp"
_TENANT_NUMBER = "987654321098"


def build(fleet: Fleet, spec: NodeSpec) -> list[Machine]:
    size, account = spec.size, spec.body["serviceAccount"]
    stem = f"t1v-n-{fleet.cloud.random_hex(8)}-w"
    ids = [fleet.cloud.random_id() for _ in range(size.hosts)]
    # Jobs really connect to these addresses, and only 127.0.0.1 works on every system.
    endpoints = ",".join(f"{stem}-{worker}:{id}:{LOOPBACK}" for worker, id in enumerate(ids))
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
            subnetwork=spec.body["networkConfig"]["subnetwork"],
            external_ip=spec.external_ips,
            in_node=True,
        )
        machines.append(Machine(fleet, identity, worker=worker, chips=size.chips // size.hosts))
    return machines


def _tpu_env(spec: NodeSpec, worker: int) -> str:
    values = {
        "ACCELERATOR_TYPE": spec.size.name,
        "CONSUMER_PROJECT_ID": PROJECT,
        "CONSUMER_PROJECT_NUMBER": PROJECT_NUMBER,
        "NODE_ID": spec.id,
        "PREEMPTIBLE": str(spec.scheduled("preemptible", "spot")).lower(),
        "WORKER_ID": worker,
        "ZONE": spec.zone,
    }
    return tpu_env(spec.size.topology, spec.size.hosts, values)
