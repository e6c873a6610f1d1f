"""Assembles the handlers and the state of the Compute API."""

from tpuctl.sim.compute.catalog import Catalog
from tpuctl.sim.compute.disks import DisksApi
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
        self._operations = operations = Operations(fleet.cloud)
        self.templates = templates = Templates(fleet, operations)
        self._policies = policies = ResourcePolicies(fleet.cloud, operations)
        self.instances = Instances(fleet, operations)
        self.groups = Groups(
            fleet, operations, self.instances, templates.registry, policies.registry
        )

    def handlers(self) -> dict[str, Handler]:
        cloud = self._fleet.cloud
        return {
            **Catalog(cloud).handlers(),
            **DisksApi(cloud, self._fleet.disks, self._operations).handlers(),
            **self._operations.handlers(),
            **self.templates.handlers(),
            **self._policies.handlers(),
            **self.instances.handlers(),
            **self.groups.handlers(),
        }

    def state(self) -> dict[str, list[Json]]:
        return {
            "instances": list(self.instances.bodies().values()),
            "disks": list(self._fleet.disks.by_name.values()),
            "instanceTemplates": list(self.templates.registry.bodies().values()),
            "resourcePolicies": list(self._policies.registry.bodies().values()),
            "instanceGroupManagers": list(self.groups.bodies().values()),
        }
