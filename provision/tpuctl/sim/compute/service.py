"""Assembles the Compute API, and adds groups and disks to it without an API call."""

from functools import partial
from typing import Any

from tpuctl.sim.compute.catalog import Catalog
from tpuctl.sim.compute.groups.api import Groups
from tpuctl.sim.compute.groups.prerequisites import Prerequisites
from tpuctl.sim.compute.instances.api import Instances
from tpuctl.sim.compute.listing import link, standard_fields
from tpuctl.sim.compute.networks import NetworksApi
from tpuctl.sim.core.call import Handler, Json
from tpuctl.sim.core.errors import lookup
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.resources import Table
from tpuctl.sim.core.zones import REGIONS, ZONES
from tpuctl.sim.gateway.schema import check_resource
from tpuctl.sim.machines.fleet import Fleet


class Compute:
    def __init__(self, fleet: Fleet) -> None:
        self._cloud = fleet.cloud
        self._disks = fleet.disks
        self.prerequisites = Prerequisites(fleet)
        self.instances = Instances(fleet)
        self.groups = Groups(self.instances, self.prerequisites)

    def handlers(self) -> dict[str, Handler]:
        # `wait` may return before the operation is done, so it never has to sleep.
        operations = {
            f"{scope}Operations.{verb}": partial(lookup, self._cloud.operations)
            for scope in ("zone", "region", "global")
            for verb in ("get", "wait")
        }
        return {
            **operations,
            **Catalog(self._cloud).handlers(),
            **NetworksApi(self._cloud).handlers(),
            **self._disks.handlers(),
            **self.prerequisites.handlers(),
            **self.instances.handlers(),
            **self.groups.handlers(),
        }

    def tables(self) -> dict[str, Table[Any]]:
        return {
            "instances": self.instances.table,
            "disks": self._disks.table,
            "instanceTemplates": self.prerequisites.templates,
            "resourcePolicies": self.prerequisites.policies,
            "instanceGroupManagers": self.groups.table,
        }

    def add_group(self, place: str, name: str, fields: Json) -> None:
        defaults = {
            "baseInstanceName": name,
            "targetSize": 0,
            "status": {"isStable": True},
            "instanceGroup": link(self._cloud, f"{_scope(place)}/instanceGroups/{name}"),
        }
        self._add_static("instanceGroupManager", place, name, defaults | fields)

    def add_disk(self, place: str, name: str, fields: Json) -> None:
        kind = link(self._cloud, f"{_scope(place)}/diskTypes/pd-standard")
        defaults = {"status": "READY", "sizeGb": "10", "type": kind}
        self._add_static("disk", place, name, defaults | fields)

    def _add_static(self, kind: str, place: str, name: str, fields: Json) -> None:
        cloud, path = self._cloud, f"{_scope(place)}/{kind}s/{name}"
        body = standard_fields(cloud, kind, path, cloud.random_id())
        body["zone" if place in ZONES else "region"] = link(cloud, _scope(place))
        checked = check_resource("compute", kind[0].upper() + kind[1:], body | fields)
        self.tables()[f"{kind}s"].add_static(path, checked)


def _scope(place: str) -> str:
    if place not in ZONES and place not in REGIONS:
        raise ValueError(f"The simulator has no zone or region {place}.")
    return f"projects/{PROJECT}/{'zones' if place in ZONES else 'regions'}/{place}"
