"""Compute's lists: pages, and the aggregated form."""

from collections.abc import Mapping
from typing import Any

from tpuctl.sim.core.call import Call, Json, sparse
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.paging import page
from tpuctl.sim.core.zones import REGIONS, ZONES, zone_of

PAGE_SIZE = 500


def link(world: World, resource: str) -> str:
    return f"{world.base_url}/compute/v1/{resource}"


def listed(world: World, call: Call, kind: str, items: Mapping[str, Json]) -> Json:
    names, token = _page(world, call, items)
    return _envelope(world, call, f"{kind}List", [items[name] for name in names], token)


def aggregated(
    world: World,
    call: Call,
    kind: str,
    items: Mapping[str, Json],
    *,
    regional: bool = False,
    zonal: bool = True,
) -> Json:
    """`regional` and `zonal` say where this kind can live. One list holds both forms."""
    unreachable = world.faults.unreachable_zones(call) if zonal else []
    # The documents no longer list this parameter, so a client may be unable to ask for it.
    if unreachable and call.query.get("returnPartialSuccess") is False:
        raise ApiError(503, f"The zone '{unreachable[0]}' is currently unavailable.")
    reached = {name: item for name, item in items.items() if zone_of(name) not in unreachable}
    names, token = _page(world, call, reached)
    found: dict[str, list[Json]] = {}
    for name in names:
        found.setdefault(zone_of(name), []).append(items[name])
    places = {f"regions/{region}": region for region in sorted(REGIONS) if regional}
    places |= {f"zones/{zone}": zone for zone in ZONES if zonal}
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    scopes = {
        scope: {plural: found[place]}
        if place in found
        else _warning(scope, unreachable=place in unreachable)
        for scope, place in places.items()
    }
    body = _envelope(world, call, f"{kind}AggregatedList", scopes, token)
    return body | sparse({"unreachables": [f"zones/{zone}" for zone in unreachable]})


def _envelope(world: World, call: Call, kind: str, items: Any, token: str | None) -> Json:
    body = {"kind": f"compute#{kind}", "id": call.resource, "items": items, "nextPageToken": token}
    return sparse(body) | {"selfLink": link(world, call.resource)}


def _warning(scope: str, *, unreachable: bool) -> Json:
    code, message = "NO_RESULTS_ON_PAGE", f"There are no results for scope '{scope}' on this page."
    if unreachable:
        code, message = "UNREACHABLE", f"The scope '{scope}' could not be reached."
    data = [{"key": "scope", "value": scope}]
    return {"warning": {"code": code, "message": message, "data": data}}


def _page(world: World, call: Call, items: Mapping[str, Json]) -> tuple[list[str], str | None]:
    if call.query.get("orderBy", "name") != "name":
        raise not_simulated("ordering by anything but name")
    wanted = parse_filter(call.query.get("filter", ""))
    return page(world, call, (name for name, item in items.items() if wanted(item)), PAGE_SIZE)
