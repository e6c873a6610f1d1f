"""Adds groups and disks to the project without an API call, for tests."""

from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.zones import REGIONS, ZONES
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import check_resource


class Preexisting:
    def __init__(self, cloud: Cloud, disks: dict[str, Json], groups: dict[str, Json]) -> None:
        self._cloud = cloud
        self._disks = disks
        self._groups = groups

    def add_group(self, place: str, name: str, body: Json) -> None:
        given = {
            "baseInstanceName": name,
            "targetSize": 0,
            "status": {"isStable": True},
            "instanceGroup": link(self._cloud, f"{_scope(place)}/instanceGroups/{name}"),
        }
        self._add(self._groups, "instanceGroupManager", place, name, given | body)

    def add_disk(self, place: str, name: str, body: Json) -> None:
        kind = link(self._cloud, f"{_scope(place)}/diskTypes/pd-standard")
        given = {"status": "READY", "sizeGb": "10", "type": kind}
        self._add(self._disks, "disk", place, name, given | body)

    def _add(self, table: dict[str, Json], kind: str, place: str, name: str, body: Json) -> None:
        cloud, parent = self._cloud, f"{_scope(place)}/{kind}s"
        given = {
            "kind": f"compute#{kind}",
            "id": cloud.random_id(),
            "name": name,
            "creationTimestamp": timestamp(cloud.now),
            "zone" if place in ZONES else "region": link(cloud, _scope(place)),
            "selfLink": link(cloud, f"{parent}/{name}"),
        }
        if f"{parent}/{name}" in table:
            raise ValueError(f"{parent}/{name} already exists.")
        schema = kind[0].upper() + kind[1:]
        table[f"{parent}/{name}"] = check_resource(document("compute"), schema, given | body)


def _scope(place: str) -> str:
    if place not in ZONES and place not in REGIONS:
        raise ValueError(f"The simulator has no zone or region {place}.")
    return f"projects/{PROJECT}/{'zones' if place in ZONES else 'regions'}/{place}"
