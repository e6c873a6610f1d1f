"""Adds groups and disks to the project without an API call, for tests."""

from tpuctl.sim.compute.listing import link
from tpuctl.sim.core.call import Json, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.zones import REGIONS, ZONES
from tpuctl.sim.gateway.discovery import document
from tpuctl.sim.gateway.schema import check_resource


def add_group(cloud: Cloud, groups: dict[str, Json], place: str, name: str, fields: Json) -> None:
    defaults = {
        "baseInstanceName": name,
        "targetSize": 0,
        "status": {"isStable": True},
        "instanceGroup": link(cloud, f"{_scope(place)}/instanceGroups/{name}"),
    }
    _add(cloud, groups, "instanceGroupManager", place, name, defaults | fields)


def add_disk(cloud: Cloud, disks: dict[str, Json], place: str, name: str, fields: Json) -> None:
    kind = link(cloud, f"{_scope(place)}/diskTypes/pd-standard")
    defaults = {"status": "READY", "sizeGb": "10", "type": kind}
    _add(cloud, disks, "disk", place, name, defaults | fields)


def _add(
    cloud: Cloud, table: dict[str, Json], kind: str, place: str, name: str, body: Json
) -> None:
    path = f"{_scope(place)}/{kind}s/{name}"
    if path in table:
        raise ValueError(f"{path} already exists.")
    defaults = {
        "kind": f"compute#{kind}",
        "id": cloud.random_id(),
        "name": name,
        "creationTimestamp": timestamp(cloud.now),
        "zone" if place in ZONES else "region": link(cloud, _scope(place)),
        "selfLink": link(cloud, path),
    }
    table[path] = check_resource(document("compute"), kind[0].upper() + kind[1:], defaults | body)


def _scope(place: str) -> str:
    if place not in ZONES and place not in REGIONS:
        raise ValueError(f"The simulator has no zone or region {place}.")
    return f"projects/{PROJECT}/{'zones' if place in ZONES else 'regions'}/{place}"
