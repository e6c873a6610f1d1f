"""Compute's lists: filters, pages, and the aggregated form."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from tpuctl.sim.call import Call, Json, sparse
from tpuctl.sim.errors import ApiError, invalid_field, not_simulated
from tpuctl.sim.geography import REGIONS, ZONES, zone_of
from tpuctl.sim.paging import page
from tpuctl.sim.world import World

_PAGE_SIZE = 500
_COMPARISON = re.compile(
    r"""([\w.-]+)\s*(!=|=|:|\beq\b|\bne\b)\s*("[^"]*"|'[^']*'|[^\s()"']+)|(AND|OR)\b|([()])|(\S)"""
)

_Test = Callable[[Json], bool]


def link(world: World, resource: str) -> str:
    return f"{world.base_url}/compute/v1/{resource}"


def listed(world: World, call: Call, kind: str, items: Mapping[str, Json]) -> Json:
    names, token = _page(world, call, items)
    return _envelope(world, call, f"{kind}List", [items[name] for name in names], token)


def aggregated(
    world: World, call: Call, kind: str, items: Mapping[str, Json], *, regional: bool = False
) -> Json:
    """With `regional`, the kind also comes in a regional form, which the same list holds."""
    unreachable = world.faults.unreachable_zones(call)
    # The documents no longer list this parameter, so a client may be unable to ask for it.
    if unreachable and call.query.get("returnPartialSuccess") is False:
        raise ApiError(503, f"The zone '{unreachable[0]}' is currently unavailable.")
    reached = {name: item for name, item in items.items() if zone_of(name) not in unreachable}
    names, token = _page(world, call, reached)
    found: dict[str, list[Json]] = {}
    for name in names:
        found.setdefault(zone_of(name), []).append(items[name])
    places = {f"regions/{region}": region for region in sorted(REGIONS) if regional}
    places |= {f"zones/{zone}": zone for zone in ZONES}
    scopes = {
        scope: {f"{kind}s": found[place]}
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
    wanted = _parse_filter(call.query.get("filter", ""))
    return page(world, call, (name for name, item in items.items() if wanted(item)), _PAGE_SIZE)


def _parse_filter(text: str) -> _Test:
    """Comparisons side by side, or joined by AND and OR, of which OR binds tighter."""
    tokens = _COMPARISON.findall(text)[::-1]
    malformed = invalid_field("filter", text, "Invalid list filter expression.")
    if len({operator in ("eq", "ne") for _, operator, *_ in tokens if operator}) > 1:
        raise malformed

    def accept(word: str) -> bool:
        return bool(tokens and word in tokens[-1][3:5] and tokens.pop())

    def conjunction() -> _Test:
        tests = [disjunction()]
        while tokens and tokens[-1][4] != ")":
            accept("AND")
            tests.append(disjunction())
        return lambda item: all(test(item) for test in tests)

    def disjunction() -> _Test:
        tests = [term()]
        while accept("OR"):
            tests.append(term())
        return lambda item: any(test(item) for test in tests)

    def term() -> _Test:
        if accept("("):
            test = conjunction()
            if accept(")"):
                return test
        elif tokens and tokens[-1][0]:
            field, operator, value = tokens.pop()[:3]
            return _comparison(field, operator, value.strip("\"'"))
        raise malformed

    if not tokens:
        return lambda _: True
    try:
        test = conjunction()
    except re.error as error:
        raise malformed from error
    if tokens:
        raise malformed
    return test


def _comparison(field: str, operator: str, wanted: str) -> _Test:
    pattern = re.compile(wanted) if operator in ("eq", "ne") else None

    def test(item: Json) -> bool:
        value: Any = item
        for name in field.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        text = str(value).lower() if isinstance(value, bool) else str(value)
        fits = pattern.fullmatch(text) if pattern else fnmatchcase(text, wanted)
        return (value is not None and bool(fits)) != (operator in ("!=", "ne"))

    return test
