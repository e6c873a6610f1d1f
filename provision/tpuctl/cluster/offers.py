"""The catalogue with its prices, as `tpuctl sizes` shows it."""

from dataclasses import asdict, dataclass

from tpuctl.cluster import prices
from tpuctl.cluster.catalogue import SIZES, Size, generation_named, region_of, size_named


@dataclass(frozen=True)
class Offer(Size):
    hourly_price: float
    """On demand, in the cheapest of its usual regions."""
    prices_as_of: str


def offers(which: str | None = None) -> list[Offer]:
    """Every size, those of one generation, or the one named."""
    generation = generation_named(which) if which else None
    if which and not generation:
        return [_priced(size_named(which))]
    return [_priced(size) for size in SIZES if generation in (None, size.generation)]


def _priced(size: Size) -> Offer:
    hourly = min(prices.tpu_price(size, region_of(zone)).hourly for zone in size.zones)
    return Offer(**asdict(size), hourly_price=hourly, prices_as_of=prices.AS_OF)
