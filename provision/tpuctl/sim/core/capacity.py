"""Quotas and reservations, which both the TPU and Compute APIs use."""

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


@dataclass(frozen=True)
class Reservation:
    zone: str
    name: str
    size: str
    """A TPU size, such as `v6e-16`."""
    count: int
    """How many slices of that size it has room for."""
    calendar: bool = False
    """Booked in calendar mode, so it serves only requests that are bound to it."""


class Reservations:
    def __init__(self) -> None:
        self._all: dict[tuple[str, str], Reservation] = {}
        self._held: dict[str, Reservation] = {}

    def add(self, zone: str, name: str, size: str, count: int, *, calendar: bool = False) -> None:
        if (zone, name) in self._all:
            raise ValueError(f"{zone} already has a reservation named {name}.")
        if count < 1:
            raise ValueError("A reservation holds at least one slice.")
        self._all[zone, name] = Reservation(zone, name, size, count, calendar)

    def find(self, zone: str, name: str) -> Reservation | None:
        return self._all.get((zone, name))

    def hold(self, holder: str, zone: str, size: str, name: str | None = None) -> bool:
        """Claim one slice, from the named reservation or else any. False if none has room."""
        used = [held for other, held in self._held.items() if other != holder]
        for reservation in self._all.values():
            fits = (reservation.zone, reservation.size) == (zone, size)
            named = name == reservation.name or (name is None and not reservation.calendar)
            if fits and named and used.count(reservation) < reservation.count:
                self._held[holder] = reservation
                return True
        return False

    def release(self, holder: str) -> None:
        self._held.pop(holder, None)
