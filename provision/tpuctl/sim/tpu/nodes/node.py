"""A node's lifecycle, from CREATING to deleted.

Guesses: a PREEMPTED node stays listed and holds its quota. A delete during creation fails the
create's operation, a second delete is accepted, and guests run until a delete's operation ends.
"""

from collections.abc import Callable
from functools import partial

from tpuctl.sim.core.call import Json, omit_empty, timestamp
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.operations import BaseOperation, Failure
from tpuctl.sim.core.resources import Resource, Table
from tpuctl.sim.core.topology import tpu_env
from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.machines.metadata_server import Identity
from tpuctl.sim.tpu.nodes.spec import NodeSpec
from tpuctl.sim.tpu.operations import DELETED_IN_CREATION, Operation

_PREEMPTIBLE_LIFETIME = 24 * 3600
_PREEMPTED_IN_CREATION = Failure(
    3, "Cloud TPU received a bad request. update is not supported while in state PREEMPTED"
)


class Node(Resource):
    def __init__(
        self,
        fleet: Fleet,
        table: Table["Node"],
        spec: NodeSpec,
        creation: Operation,
        on_removed: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(table, creation, fleet.cloud.latencies["nodes.create"])
        self.machines = _build_hosts(fleet, spec)
        self.reclaimed = False
        """Whether Google, not a user, is deleting it."""
        self.updating = False
        self._fleet = fleet
        self._spec = spec
        self._notify_removed = on_removed
        self._state = "CREATING"
        self._fixed = {
            "name": self.name,
            "id": self._cloud.random_id(),
            "createTime": timestamp(self._cloud.now),
            "apiVersion": "V2",
            **spec.body,
        }
        for disk in spec.body.get("dataDisks", ()):
            fleet.disks.attach(disk["sourceDisk"], self.name, disk["mode"])

    @property
    def queued(self) -> bool:
        return "queuedResource" in self._fixed

    @property
    def state(self) -> str:
        return "DELETING" if self._deletions else self._state

    def body(self) -> Json:
        body = {**self._fixed, "state": self.state}
        if self._state != "CREATING":
            body["networkEndpoints"] = [self._endpoint(machine) for machine in self.machines]
        if self.state == "READY":
            body["health"] = "HEALTHY"
        return body

    def finish_creation(self, failure: Failure | None = None) -> None:
        if not self._deletions:
            super().finish_creation(failure)

    def finish_update(self, update: Operation, changes: Json) -> None:
        self.updating = False
        if self.gone or self.state != "READY":
            update.failure = Failure(10, "The node ended before its update had finished.")
        if update.failure:
            update.finish()
            return
        kept = {field: value for field, value in self._fixed.items() if field not in changes}
        self._fixed = kept | omit_empty(changes)
        for machine in self.machines:
            machine.set_metadata(self._fixed.get("metadata", {}))
        update.finish(self.body())
        update.record("updated")

    def preempt(self, *, notice: float, stagger: float, state: str) -> None:
        delay = self._fleet.preempt(self.machines, notice=notice, stagger=stagger)
        self._end_creation(_PREEMPTED_IN_CREATION)
        show = partial(self._show_preempted, state)
        self._cloud.after(0 if self._state == "CREATING" else delay, show)

    def reclaim(self, cause: str) -> None:
        """Delete it as Google, which happens to a queued resource's node."""
        if self.gone or self.reclaimed:
            return
        self.reclaimed = True
        self._deletions += 1
        self._cloud.record(cause, self.name, GOOGLE, "deleting")
        self._cloud.after(self._cloud.latencies["nodes.delete"], partial(self.vanish, cause))

    def _on_created(self) -> None:
        self._state = "READY"
        self._fleet.start(self.machines)
        if self._spec.scheduled("preemptible"):
            expire = partial(self.preempt, notice=0, stagger=0, state="TERMINATED")
            self._cloud.after(_PREEMPTIBLE_LIFETIME, expire)

    def _finish_deletion(self, deletion: BaseOperation) -> None:
        super()._finish_deletion(deletion)
        if self.creating and not self._deletions:
            # The delete failed, but it has interrupted the creation.
            self._end_creation(DELETED_IN_CREATION)
            self._state = "TERMINATED"

    def _on_removed(self) -> None:
        for machine in self.machines:
            machine.destroy()
        self._fleet.disks.detach(self.name)
        self._notify_removed()

    def _endpoint(self, machine: Machine) -> Json:
        access = {"externalIp": machine.address} if self._spec.external_ips else {}
        return {"ipAddress": LOOPBACK, "port": 8470, "accessConfig": access}

    def _show_preempted(self, state: str) -> None:
        if not self.gone and self._state in ("CREATING", "READY"):
            self._state = state
            self._cloud.record("sim.preempt", self.name, GOOGLE, "preempted")
            if self.queued:
                self.reclaim("sim.preempt")

    def _end_creation(self, failure: Failure) -> None:
        if self._creation:
            self._creation.fail(failure)
            self._creation = None


def _build_hosts(fleet: Fleet, spec: NodeSpec) -> list[Machine]:
    """Each host's metadata gives it its place in the slice."""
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
            worker=worker,
            chips=size.chips // size.hosts,
            attributes=spec.body.get("metadata", {}),
            added=added,
            account=account["email"],
            scopes=tuple(account["scope"]),
            subnetwork=spec.body["networkConfig"]["subnetwork"],
            external_ip=spec.external_ips,
            in_node=True,
        )
        machines.append(Machine(fleet, identity))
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
