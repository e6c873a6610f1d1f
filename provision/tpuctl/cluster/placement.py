"""Chooses the region and the zones. A named zone is binding if it offers the size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tpuctl.cluster.catalogue import FORMER_ZONES, Size, region_of
from tpuctl.cluster.prices import tpu_price
from tpuctl.errors import BadInput, NotOffered, ZoneHidden
from tpuctl.parallel import side_by_side


class Offers(Protocol):
    def zones(self) -> list[str]: ...
    def sizes(self, zone: str) -> set[str]: ...


@dataclass(frozen=True)
class Placement:
    zones: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    @property
    def region(self) -> str:
        return region_of(self.zones[0])


def place_slice(
    api: Offers, size: Size, *, zones: Sequence[str], region: str | None, exact: bool, spot: bool
) -> Placement:
    if zones:
        return _in_named_zones(api, size, zones, exact=exact)
    everywhere = api.zones()
    for candidate in [region] if region else _regions_by_price(size, everywhere, spot=spot):
        if found := _offering(api, size, [z for z in everywhere if region_of(z) == candidate]):
            return Placement(found)
    raise _not_offered(size, f"region {region}" if region else "any zone open to this project")


def controller_zones(
    everywhere: Sequence[str], region: str, near: Sequence[str]
) -> tuple[str, ...]:
    """Beside the slice if it can be. It only talks to APIs, so any zone of the region will do."""
    # AI zones have accelerators but no small machines.
    usable = [z for z in everywhere if region_of(z) == region and len(z.rpartition("-")[2]) == 1]
    if not usable:
        raise BadInput(
            f"There is no region {region}.",
            cause="Compute Engine lists no zone in it for this project.",
            remedy="Check the spelling: `gcloud compute zones list`.",
        )
    return tuple(sorted(usable, key=lambda z: (near.index(z) if z in near else len(near), z)))


def _in_named_zones(api: Offers, size: Size, zones: Sequence[str], *, exact: bool) -> Placement:
    found = _offering(api, size, zones, named=True)
    lacking = " or ".join(zone for zone in zones if zone not in found)
    if found:
        skipped = f"There is no {size.name} in {lacking}, so it will not be tried."
        return Placement(found, (skipped,) if lacking else ())
    region = region_of(zones[0])
    nearby = _offering(api, size, [z for z in api.zones() if region_of(z) == region])
    if exact:
        hint = f"Leave out --exact-zone to use {nearby[0]}." if nearby else ""
        raise _not_offered(size, lacking, hint)
    if not nearby:
        raise _not_offered(size, f"{lacking}, or elsewhere in {region}")
    moved = (
        f"There is no {size.name} in {lacking}, so it goes to {nearby[0]}, in the same region. "
        f"A research grant for {lacking} does not follow it; --exact-zone refuses to move."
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

    # Being listed says nothing of stock, so the zones that Google documents come first.
    ordered = zones if named else sorted(zones, key=lambda zone: (zone not in size.zones, zone))
    return tuple(z for z, yes in zip(ordered, side_by_side(offers, ordered), strict=True) if yes)


def _regions_by_price(size: Size, zones: Sequence[str], *, spot: bool) -> list[str]:
    documented = [region_of(zone) for zone in size.zones]
    visible = {region_of(zone) for zone in zones}
    regions = [
        region for region in dict.fromkeys(documented + sorted(visible)) if region in visible
    ]
    return sorted(
        regions, key=lambda r: (r not in documented, tpu_price(size, r, spot=spot).hourly)
    )


def _not_offered(size: Size, where: str, hint: str = "") -> NotOffered:
    return NotOffered(
        f"There is no {size.name} in {where}.",
        cause="The Cloud TPU API does not list that size there.",
        remedy=hint or f"Google documents it in {', '.join(size.zones)}. Name one with --zone.",
    )
