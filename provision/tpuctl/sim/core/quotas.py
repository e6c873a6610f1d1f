"""Quota limits and usage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl.sim.core.zones import region_of

COMPUTE_METRICS = ("CPUS", "IN_USE_ADDRESSES")
TPU_FAMILY_METRIC = "TPUS_PER_TPU_FAMILY"


@dataclass(frozen=True)
class Demand:
    metric: str
    place: str
    """A zone or a region, depending on the metric."""
    amount: int
    default_limit: float = math.inf


def regional(metric: str, zone: str, amount: int) -> Demand:
    return Demand(metric, region_of(zone), amount)


class Quotas:
    def __init__(self) -> None:
        self._limits: dict[tuple[str, str | None], int] = {}
        self._held: dict[str, Sequence[Demand]] = {}

    def set(self, metric: str, place: str | None, limit: int) -> None:
        self._limits[metric, place] = limit

    def limit(self, demand: Demand) -> float:
        everywhere = self._limits.get((demand.metric, None), demand.default_limit)
        return self._limits.get((demand.metric, demand.place), everywhere)

    def usage(self, demand: Demand) -> int:
        return sum(
            held.amount
            for demands in self._held.values()
            for held in demands
            if (held.metric, held.place) == (demand.metric, demand.place)
        )

    def allows(self, demand: Demand) -> bool:
        return not demand.amount or self.usage(demand) + demand.amount <= self.limit(demand)

    def hold(self, resource: str, demands: Sequence[Demand]) -> None:
        self._held[resource] = demands

    def release(self, resource: str) -> None:
        self._held.pop(resource, None)
