"""A node's lifecycle, from CREATING to deleted.

Guesses: a PREEMPTED node stays listed and holds its quota. A delete during creation fails the
create's operation, a second delete is accepted, and guests run until a delete's operation ends.
"""

from collections.abc import Callable
from functools import partial

from tpuctl.sim.core.call import Json, omit_empty, timestamp
from tpuctl.sim.core.cloud import GOOGLE
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.machines.fleet import Fleet, Machine
from tpuctl.sim.tpu.nodes import workers
from tpuctl.sim.tpu.nodes.spec import NodeSpec
from tpuctl.sim.tpu.operations import Operation

_PREEMPTIBLE_LIFETIME = 24 * 3600
_PREEMPTED_IN_CREATION = Failure(
    3, "Cloud TPU received a bad request. update is not supported while in state PREEMPTED"
)
_DELETED_IN_CREATION = Failure(10, "The node was deleted before its creation had finished.")


class Node:
    def __init__(
        self, fleet: Fleet, spec: NodeSpec, creation: Operation, on_deleted: Callable[[], None]
    ) -> None:
        self.name = creation.call.resource
        self.machines = workers.build(fleet, spec)
        self.reclaimed = False
        """Whether Google, not a user, is deleting it."""
        self.updating = False
        self._fleet = fleet
        self._cloud = fleet.cloud
        self._spec = spec
        self._on_deleted = on_deleted
        self._state = "CREATING"
        self._creation: Operation | None = creation
        self._deletions = 0
        self._gone = False
        self._fixed = {
            "name": self.name,
            "id": self._cloud.random_id(),
            "createTime": timestamp(self._cloud.now),
            "apiVersion": "V2",
            **spec.body,
        }

    @property
    def creating(self) -> bool:
        return self._creation is not None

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

    def finish_creation(self) -> None:
        if self._creation is None or self._deletions:
            return
        creation, self._creation = self._creation, None
        if creation.failure:
            self._remove()
            creation.finish_creation()
            return
        self._state = "READY"
        self._fleet.start(self.machines)
        creation.finish_creation(self.body())
        if self._spec.scheduled("preemptible"):
            expire = partial(self.preempt, notice=0, stagger=0, state="TERMINATED")
            self._cloud.after(_PREEMPTIBLE_LIFETIME, expire)

    def finish_update(self, update: Operation, changes: Json) -> None:
        self.updating = False
        if self._gone or self.state != "READY":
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

    def begin_deletion(self) -> None:
        self._deletions += 1

    def finish_deletion(self, deletion: Operation) -> None:
        self._deletions -= 1
        deletion.finish_deletion(already_gone=self._gone)
        if deletion.failure:
            if self._creation and not self._deletions:
                self._end_creation(_DELETED_IN_CREATION)
                self._state = "TERMINATED"
        elif not self._gone:
            self._remove()

    def preempt(self, *, notice: float, stagger: float, state: str) -> None:
        for position, machine in enumerate(self.machines):
            machine.metadata.preempted = notice > 0
            self._cloud.after(notice + position * stagger, machine.destroy)
        self._end_creation(_PREEMPTED_IN_CREATION)
        delay = 0 if self._state == "CREATING" else notice + len(self.machines) * stagger
        self._cloud.after(delay, partial(self._show_preempted, state))

    def reclaim(self, cause: str) -> None:
        """Delete it as Google, which happens to a queued resource's node."""
        if self._gone or self.reclaimed:
            return
        self.reclaimed = True
        self.begin_deletion()
        self._cloud.record(cause, self.name, GOOGLE, "deleting")
        self._cloud.after(self._cloud.latencies["nodes.delete"], partial(self._drop, cause))

    def vanish(self) -> None:
        self._drop("sim.vanish")

    def _endpoint(self, machine: Machine) -> Json:
        access = {"externalIp": machine.address} if self._spec.external_ips else {}
        return {"ipAddress": LOOPBACK, "port": 8470, "accessConfig": access}

    def _drop(self, cause: str) -> None:
        if not self._gone:
            self._cloud.record(cause, self.name, GOOGLE, "deleted")
            self._remove()

    def _show_preempted(self, state: str) -> None:
        if not self._gone and self._state in ("CREATING", "READY"):
            self._state = state
            self._cloud.record("sim.preempt", self.name, GOOGLE, "preempted")
            if self.queued:
                self.reclaim("sim.preempt")

    def _end_creation(self, failure: Failure) -> None:
        if self._creation:
            self._creation.fail(failure)
            self._creation = None

    def _remove(self) -> None:
        self._gone = True
        self._end_creation(_DELETED_IN_CREATION)
        for machine in self.machines:
            machine.destroy()
        self._on_deleted()
