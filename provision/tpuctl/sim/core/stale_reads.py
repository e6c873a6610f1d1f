"""The `stale-read` fault: get and list return the state before a recent create or delete."""

from collections.abc import Mapping
from dataclasses import dataclass

from tpuctl.sim.core.call import Call, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import not_found
from tpuctl.sim.core.zones import zone_of


@dataclass(frozen=True)
class _Change:
    before: Json | None
    done_at: float


class StaleReads:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._changes: dict[str, _Change] = {}

    def record_change(self, resource: str, *, before: Json | None, latency: float) -> None:
        self._changes[resource] = _Change(before, self._cloud.now + latency)

    def get(self, call: Call, current: Json | None) -> Json:
        body = self._changes[call.resource].before if self._lags(call, call.resource) else current
        if body is None:
            raise not_found(call.api, call.resource)
        return body

    def list(self, call: Call, current: Mapping[str, Json]) -> dict[str, Json]:
        """The resources by full name, in the call's zone if it has one."""
        seen = {name: body for name, body in current.items() if call.zone in ("", zone_of(name))}
        for name, change in self._changes.items():
            if call.zone in ("", zone_of(name)) and self._lags(call, name):
                seen.pop(name, None)
                if change.before:
                    seen[name] = change.before
        return seen

    def _lags(self, call: Call, resource: str) -> bool:
        change = self._changes.get(resource)
        return change is not None and any(
            self._cloud.now <= change.done_at + fault.delay
            and fault.fires_on(call, resource=resource, zone=zone_of(resource))
            for fault in self._cloud.faults.armed("stale-read")
        )
