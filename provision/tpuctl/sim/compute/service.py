"""The parts of Compute, put together."""

from tpuctl.sim.compute.catalog import Catalogue
from tpuctl.sim.compute.disks import DiskCalls
from tpuctl.sim.compute.groups.api import Groups
from tpuctl.sim.compute.groups.policies import ResourcePolicies
from tpuctl.sim.compute.groups.templates import Templates
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.operations import Operations
from tpuctl.sim.core.call import Handler, Json
from tpuctl.sim.machines.fleet import Fleet


class Compute:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._operations = operations = Operations(fleet.world)
        self.templates = templates = Templates(fleet, operations)
        self._policies = policies = ResourcePolicies(fleet.world, operations)
        self.instances = Instances(fleet, operations)
        self.groups = Groups(fleet, operations, self.instances, templates.shelf, policies.shelf)

    def handlers(self) -> dict[str, Handler]:
        world = self._fleet.world
        return {
            **Catalogue(world).handlers(),
            **DiskCalls(world, self._fleet.disks, self._operations).handlers(),
            **self._operations.handlers(),
            **self.templates.handlers(),
            **self._policies.handlers(),
            **self.instances.handlers(),
            **self.groups.handlers(),
        }

    def state(self) -> dict[str, list[Json]]:
        return {
            "instances": [instance.body() for instance in self.instances.by_name.values()],
            "disks": list(self._fleet.disks.by_name.values()),
            "instanceTemplates": list(self.templates.shelf.bodies().values()),
            "resourcePolicies": list(self._policies.shelf.bodies().values()),
            "instanceGroupManagers": list(self.groups.bodies().values()),
        }
