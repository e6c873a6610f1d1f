"""The `locations`, `acceleratorTypes` and `runtimeVersions` methods."""

from collections.abc import Callable, Mapping
from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, last_segment
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import not_found, not_simulated
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.paging import paged
from tpuctl.sim.tpu.catalog import OFFERED

PAGE_SIZE = 100

_Table = Callable[[str], Mapping[str, Json]]


def handlers(cloud: Cloud) -> dict[str, Handler]:
    tables = {"locations": _locations, "acceleratorTypes": _sizes, "runtimeVersions": _runtimes}
    found: dict[str, Handler] = {}
    for collection, table in tables.items():
        found[f"{collection}.get"] = partial(_get, table)
        found[f"{collection}.list"] = partial(_list, cloud, collection, table)
    return found


def _get(table: _Table, call: Call) -> Json:
    item = table(call.zone).get(last_segment(call.resource))
    if item is None:
        raise not_found("tpu", call.resource)
    return {"name": call.resource, **item}


def _list(cloud: Cloud, collection: str, table: _Table, call: Call) -> Json:
    if call.query.get("filter") or call.query.get("orderBy"):
        raise not_simulated(f"filtering and ordering in {call.name}")
    items = {key: {"name": f"{call.resource}/{key}", **it} for key, it in table(call.zone).items()}
    return paged(cloud, call, collection, items, PAGE_SIZE)


def _locations(_: str) -> dict[str, Json]:
    return {
        zone: {"name": f"projects/{PROJECT}/locations/{zone}", "locationId": zone}
        for zone in OFFERED
    }


def _sizes(zone: str) -> dict[str, Json]:
    return {
        size.name: {"type": size.name, "acceleratorConfigs": [size.config]}
        for size in OFFERED.get(zone, ())
    }


def _runtimes(zone: str) -> dict[str, Json]:
    return {name: {"version": name} for size in OFFERED.get(zone, ()) for name in size.runtimes}
