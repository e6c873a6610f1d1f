"""Chooses the regions and zones to try. A zone that the user names is used if it has the size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from tpuctl.catalog.sizes import FORMER_ZONES, Size, region_of
from tpuctl.catalog.topology import host_type
from tpuctl.cloud.client import Cloud
from tpuctl.errors import BadInput, NotOffered, ZoneHidden
from tpuctl.parallel import parallel_map


class Offers(Protocol):
    def zones(self) -> list[str]: ...
    def sizes(self, zone: str) -> set[str]: ...


@dataclass(frozen=True)
class ComputeOffers:
    """Compute Engine lists machine types, so this answers for one size only."""

    cloud: Cloud
    size: Size

    def zones(self) -> list[str]:
        return self._known[0]

    def sizes(self, zone: str) -> set[str]:
        if zone not in self.zones():
            raise no_such_zone(zone)
        return {self.size.name} if zone in self._known[1] else set()

    @cached_property
    def _known(self) -> tuple[list[str], set[str]]:
        return self.cloud.compute.zones(), self.cloud.compute.zones_with(host_type(self.size))


@dataclass(frozen=True)
class Placement:
    zones: tuple[str, ...]
    """Best first. They may be of several regions."""
    warnings: tuple[str, ...] = ()
    unexplored: tuple[str, ...] = ()
    """More regions, cheapest first, to be asked what they offer only if these zones all fail."""

    @property
    def region(self) -> str:
        return region_of(self.zones[0])


def place_slice(
    api: Offers,
    size: Size,
    *,
    zones: Sequence[str],
    region: str | None,
    exact: bool,
    price: Callable[[str], float],
    at_once: bool = False,
) -> Placement:
    """`price` gives the hourly price of the size in a zone."""
    if zones:
        return _in_named_zones(api, size, zones, exact=exact)
    # A listed size may have no capacity, so the zones that Google documents come first.
    all_zones = sorted(
        api.zones(), key=lambda z: (price(z) > 0, z not in size.zones, price(z), _rank(size, z), z)
    )
    if region and region not in map(region_of, all_zones):
        raise NotOffered(
            f"{size.name} is not offered in region {region}.",
            cause="Google lists no TPU region with that name. Check the spelling.",
            remedy=f"Google's documentation lists it in {', '.join(size.zones)}.",
        )
    documented = sorted(size.zones, key=price)
    best = [z for z in all_zones if not price(z)] + [z for z in documented if z in all_zones]
    regions = [region] if region else list(dict.fromkeys(map(region_of, best + all_zones)))
    for index, some in enumerate([regions] if at_once else [[each] for each in regions]):
        if found := _offering(api, size, [z for r in some for z in all_zones if region_of(z) == r]):
            return Placement(found, unexplored=tuple(regions[index + len(some) :]))
    raise _not_offered(size, f"region {region}" if region else "any zone that this project can use")


def controller_zones(all_zones: Sequence[str], region: str, near: Sequence[str]) -> tuple[str, ...]:
    """The TPU's zones first. It only talks to APIs, so any zone of the region will do."""
    # AI zones have accelerators but no small machines.
    usable = [z for z in all_zones if region_of(z) == region and len(z.rpartition("-")[2]) == 1]
    if not usable:
        raise BadInput(
            f"There is no region {region}.",
            cause="Compute Engine lists no zone in it for this project.",
            remedy="Check the spelling: `gcloud compute zones list`.",
        )
    return tuple(sorted(usable, key=lambda z: (near.index(z) if z in near else len(near), z)))


def no_such_zone(zone: str) -> ZoneHidden:
    return ZoneHidden(
        f"There is no zone {zone}.",
        cause="Compute Engine does not list it for this project.",
        remedy="Check the spelling: `gcloud compute zones list`.",
    )


def _in_named_zones(api: Offers, size: Size, zones: Sequence[str], *, exact: bool) -> Placement:
    found = _offering(api, size, zones, named=True)
    missing = " or ".join(zone for zone in zones if zone not in found)
    if found:
        skipped = f"Skipping {missing}, where {size.name} is not offered."
        return Placement(found, (skipped,) if missing else ())
    regions = list(dict.fromkeys(map(region_of, zones)))
    near = (zone for zone in api.zones() if region_of(zone) in regions)
    order = sorted(near, key=lambda z: (regions.index(region_of(z)), _rank(size, z), z))
    nearby = _offering(api, size, order)
    if exact:
        hint = f"Leave out --exact-zone to use {nearby[0]}." if nearby else ""
        raise _not_offered(size, missing, hint)
    if not nearby:
        raise _not_offered(size, f"{missing}, or elsewhere in {' or '.join(regions)}")
    moved = (
        f"{size.name} is not offered in {missing}, so {nearby[0]} in the same region is used. "
        f"A research grant for {missing} does not apply there. Add --exact-zone to fail instead."
    )
    return Placement(nearby[:1], (moved,))


def _offering(
    api: Offers, size: Size, zones: Sequence[str], *, named: bool = False
) -> tuple[str, ...]:
    def offers(zone: str) -> bool:
        try:
            return size.name in api.sizes(zone)
        except NotOffered as error:
            # The API answers alike for a typo and for a zone that no longer has TPUs.
            if named and isinstance(error, ZoneHidden) and zone not in FORMER_ZONES:
                raise
            return False

    return tuple(z for z, yes in zip(zones, parallel_map(offers, zones), strict=True) if yes)


def _rank(size: Size, zone: str) -> int:
    return size.zones.index(zone) if zone in size.zones else len(size.zones)


def _not_offered(size: Size, where: str, hint: str = "") -> NotOffered:
    return NotOffered(
        f"{size.name} is not offered in {where}.",
        cause="Google's API does not list that size there.",
        remedy=hint or f"Use --zone with one of these: {', '.join(size.zones)}.",
    )
