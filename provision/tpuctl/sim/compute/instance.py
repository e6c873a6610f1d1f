"""The life of one instance, from PROVISIONING until it is gone."""

from collections.abc import Callable

from tpuctl.sim.call import Json, timestamp
from tpuctl.sim.compute.admission import InstanceSpec
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.operations import Failure, Operation
from tpuctl.sim.machines import Fleet, Machine
from tpuctl.sim.metadata import Identity
from tpuctl.sim.world import GOOGLE, PROJECT, PROJECT_NUMBER


class Instance:
    def __init__(
        self, fleet: Fleet, spec: InstanceSpec, creation: Operation, forget: Callable[[bool], None]
    ) -> None:
        """`forget` is told whether the boot disk goes with the instance."""
        self.name = creation.call.resource
        self.id: str = creation.body["targetId"]
        self.machines = [Machine(fleet, _identity(spec, creation), worker=0, chips=0)]
        self._fleet = fleet
        self._world = fleet.world
        self._forget = forget
        self._creation: Operation | None = creation
        self._deletions = 0
        self._gone = False
        self._auto_delete: bool = spec.body["disks"][0]["autoDelete"]
        interface = spec.body["networkInterfaces"][0] | {"networkIP": fleet.next_address()}
        self._fixed = spec.body | {
            "kind": "compute#instance",
            "id": self.id,
            "creationTimestamp": timestamp(self._world.now),
            "networkInterfaces": [interface],
            "selfLink": link(self._world, self.name),
        }

    @property
    def creating(self) -> bool:
        return self._creation is not None

    @property
    def status(self) -> str:
        if self._deletions:
            return "STOPPING"
        return "PROVISIONING" if self._creation else "RUNNING"

    def body(self) -> Json:
        return {**self._fixed, "status": self.status}

    def finish_creation(self, failure: Failure | None) -> None:
        if self._creation is None:
            return
        creation, self._creation = self._creation, None
        if failure:
            self._remove(with_disk=True)
        else:
            self._fleet.start(self.machines)
        creation.finish(failure)
        creation.record("rolled back" if failure else "created")

    def begin_deletion(self) -> None:
        self._deletions += 1

    def finish_deletion(self, deletion: Operation, failure: Failure | None) -> None:
        self._deletions -= 1
        if failure:
            deletion.record("delete failed")
        elif not self._gone:
            self._remove(with_disk=self._auto_delete)
            deletion.record("deleted")
        deletion.finish(failure)

    def vanish(self) -> None:
        self._remove(with_disk=self._auto_delete)
        self._world.record("sim.vanish", self.name, GOOGLE, "deleted")

    def _remove(self, *, with_disk: bool) -> None:
        self._gone = True
        if self._creation:
            message = f"The resource '{self.name}' was not found"
            self._creation.finish(Failure("RESOURCE_NOT_FOUND", message, 404))
            self._creation = None
        self.machines[0].destroy()
        self._world.quotas.release(self.name)
        self._forget(with_disk)


def _identity(spec: InstanceSpec, creation: Operation) -> Identity:
    account = spec.account or {}
    return Identity(
        resource=spec.body["name"],
        name=spec.body["name"],
        id=creation.body["targetId"],
        zone=creation.call.zone,
        project=PROJECT,
        project_number=PROJECT_NUMBER,
        attributes=spec.attributes,
        # Without a scope there is nothing for a token to be good for, and none is given out.
        account=account["email"] if account.get("scopes") else None,
        scopes=tuple(account.get("scopes", ())),
        guest_attributes=spec.attributes.get("enable-guest-attributes", "").upper() == "TRUE",
    )
