"""The get, list and aggregatedList methods that Compute's collections share."""

from collections.abc import Collection, Mapping
from typing import Any

from tpuctl.sim.core.call import Call, Handler, Json, last_segment, omit_empty, timestamp
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.paging import page
from tpuctl.sim.core.resources import Table
from tpuctl.sim.core.zones import REGIONS, ZONES, zone_of

PAGE_SIZE = 500


def link(cloud: Cloud, resource: str) -> str:
    return f"{cloud.base_url}/compute/v1/{resource}"


def standard_fields(cloud: Cloud, kind: str, resource: str, id: str) -> Json:
    """The fields that Google gives every new resource."""
    return {
        "kind": f"compute#{kind}",
        "id": id,
        "name": last_segment(resource),
        "creationTimestamp": timestamp(cloud.now),
        "selfLink": link(cloud, resource),
    }


def read_handlers(table: Table[Any], kind: str, scopes: Collection[str]) -> dict[str, Handler]:
    """`scopes` are `zones`, `regions` or both. A global kind has neither, and no aggregatedList."""

    def list_scope(call: Call) -> Json:
        visible, prefix = table.list(call), f"{call.resource}/"
        here = {name: body for name, body in visible.items() if name.startswith(prefix)}
        return list_response(table.cloud, call, kind, here)

    def list_all(call: Call) -> Json:
        return aggregated_response(table.cloud, call, kind, table.list(call), scopes)

    handlers: dict[str, Handler] = {
        f"{_plural(kind)}.get": table.get,
        f"{_plural(kind)}.list": list_scope,
    }
    return handlers | ({f"{_plural(kind)}.aggregatedList": list_all} if scopes else {})


def list_response(cloud: Cloud, call: Call, kind: str, items: Mapping[str, Json]) -> Json:
    names, token = _page(cloud, call, items)
    return _envelope(cloud, call, f"{kind}List", [items[name] for name in names], token)


def aggregated_response(
    cloud: Cloud, call: Call, kind: str, items: Mapping[str, Json], scopes: Collection[str]
) -> Json:
    unreachable = cloud.faults.unreachable_zones(call) if "zones" in scopes else []
    # Google no longer documents this parameter, so we assume that partial success is the default.
    if unreachable and call.query.get("returnPartialSuccess") is False:
        raise ApiError(503, f"The zone '{unreachable[0]}' is currently unavailable.")
    reached = {name: item for name, item in items.items() if zone_of(name) not in unreachable}
    names, token = _page(cloud, call, reached)
    found: dict[str, list[Json]] = {}
    for name in names:
        found.setdefault(zone_of(name), []).append(items[name])
    places = {f"regions/{region}": region for region in sorted(REGIONS) if "regions" in scopes}
    places |= {f"zones/{zone}": zone for zone in ZONES if "zones" in scopes}
    by_scope = {
        scope: {_plural(kind): found[place]}
        if place in found
        else _warning(scope, unreachable=place in unreachable)
        for scope, place in places.items()
    }
    body = _envelope(cloud, call, f"{kind}AggregatedList", by_scope, token)
    return body | omit_empty({"unreachables": [f"zones/{zone}" for zone in unreachable]})


def _plural(kind: str) -> str:
    return f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"


def _envelope(cloud: Cloud, call: Call, kind: str, items: Any, token: str | None) -> Json:
    body = {"kind": f"compute#{kind}", "id": call.resource, "items": items, "nextPageToken": token}
    return omit_empty(body) | {"selfLink": link(cloud, call.resource)}


def _warning(scope: str, *, unreachable: bool) -> Json:
    code, message = "NO_RESULTS_ON_PAGE", f"There are no results for scope '{scope}' on this page."
    if unreachable:
        code, message = "UNREACHABLE", f"The scope '{scope}' could not be reached."
    data = [{"key": "scope", "value": scope}]
    return {"warning": {"code": code, "message": message, "data": data}}


def _page(cloud: Cloud, call: Call, items: Mapping[str, Json]) -> tuple[list[str], str | None]:
    if call.query.get("orderBy", "name") != "name":
        raise not_simulated("ordering by anything but name")
    wanted = parse_filter(call.query.get("filter", ""))
    return page(cloud, call, (name for name, item in items.items() if wanted(item)), PAGE_SIZE)
