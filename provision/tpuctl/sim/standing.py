"""Resources that a test stands in the project. They are listed, and never change or start hosts."""

import json

from tpuctl.sim.call import Call, Handler, Json, sparse, timestamp
from tpuctl.sim.compute.listing import aggregated, link, listed
from tpuctl.sim.errors import ApiError
from tpuctl.sim.front.discovery import document
from tpuctl.sim.front.schema import parse_body
from tpuctl.sim.geography import REGIONS, ZONES, zone_of
from tpuctl.sim.paging import page
from tpuctl.sim.tpu.locations import PAGE_SIZE
from tpuctl.sim.world import PROJECT, World


class Standing:
    def __init__(self, world: World, disks: dict[str, Json]) -> None:
        self._world = world
        self._disks = disks
        self._queued: dict[str, Json] = {}
        self._groups: dict[str, Json] = {}

    def tpu_handlers(self) -> dict[str, Handler]:
        return {"queuedResources.list": self._list_queued}

    def compute_handlers(self) -> dict[str, Handler]:
        world = self._world
        return {
            "instanceGroupManagers.aggregatedList": lambda call: aggregated(
                world, call, "instanceGroupManager", self._groups, regional=True
            ),
            # gcloud asks for these two whenever it lists groups.
            "instanceGroups.list": self._list_members,
            "autoscalers.list": lambda call: listed(world, call, "autoscaler", {}),
        }

    def add_queued(self, zone: str, name: str, body: Json) -> None:
        if zone not in ZONES:
            raise ValueError(f"The simulator has no zone {zone}.")
        parent = f"projects/{PROJECT}/locations/{zone}/queuedResources"
        given = {
            "name": f"{parent}/{name}",
            "createTime": timestamp(self._world.now),
            "state": {"state": "WAITING_FOR_RESOURCES"},
        }
        _add(self._queued, f"{parent}/{name}", _checked("tpu", f"/v2/{parent}", given | body))

    def add_group(self, place: str, name: str, body: Json) -> None:
        given = {
            "baseInstanceName": name,
            "targetSize": 0,
            "status": {"isStable": True},
            "instanceGroup": link(self._world, f"{_scope(place)}/instanceGroups/{name}"),
        }
        self._add_to_compute(self._groups, "instanceGroupManager", place, name, given | body)

    def add_disk(self, place: str, name: str, body: Json) -> None:
        kind = link(self._world, f"{_scope(place)}/diskTypes/pd-standard")
        given = {"status": "READY", "sizeGb": "10", "type": kind}
        self._add_to_compute(self._disks, "disk", place, name, given | body)

    def _add_to_compute(
        self, table: dict[str, Json], kind: str, place: str, name: str, body: Json
    ) -> None:
        world, parent = self._world, f"{_scope(place)}/{kind}s"
        given = {
            "kind": f"compute#{kind}",
            "id": world.random_id(),
            "name": name,
            "creationTimestamp": timestamp(world.now),
            "zone" if place in ZONES else "region": link(world, _scope(place)),
            "selfLink": link(world, f"{parent}/{name}"),
        }
        _add(table, f"{parent}/{name}", _checked("compute", f"/compute/v1/{parent}", given | body))

    def _list_members(self, call: Call) -> Json:
        """Each manager has a plain group of the same name, which holds its VMs: here, none."""
        groups = {
            name: {key: manager[key] for key in ("name", "zone", "creationTimestamp")}
            | {"kind": "compute#instanceGroup", "size": 0, "selfLink": manager["instanceGroup"]}
            for name, manager in self._groups.items()
            if zone_of(name) == call.zone
        }
        return listed(self._world, call, "instanceGroup", groups)

    def _list_queued(self, call: Call) -> Json:
        here = (name for name in self._queued if zone_of(name) == call.zone)
        names, token = page(self._world, call, here, PAGE_SIZE)
        return sparse({"queuedResources": [self._queued[n] for n in names], "nextPageToken": token})


def _scope(place: str) -> str:
    if place not in ZONES and place not in REGIONS:
        raise ValueError(f"The simulator has no zone or region {place}.")
    return f"projects/{PROJECT}/{'zones' if place in ZONES else 'regions'}/{place}"


def _checked(api: str, collection: str, body: Json) -> Json:
    """Hold a body to the schema of the call that would create it."""
    route = document(api).route("POST", collection)
    assert route is not None
    try:
        return parse_body(document(api), route[0], json.dumps(body).encode())
    except ApiError as error:
        raise ValueError(str(error)) from error


def _add(table: dict[str, Json], name: str, body: Json) -> None:
    if name in table:
        raise ValueError(f"{name} already exists.")
    table[name] = body
