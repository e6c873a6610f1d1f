"""The hourly price that a run is charged, and how far below the on-demand price that is."""

from tpuctl.catalog import prices
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec, Rate


def current_rate(record: ClusterRecord, spec: MachineSpec) -> Rate:
    rates = (Rate(tpu.zone, tpu.hourly, tpu.price_note) for tpu in record.current_tpus)
    return next(rates, None) or spec.rate(spec.zones[0])


def spot_discount(spec: MachineSpec, zone: str) -> float:
    """Zero where the Spot price is unknown, since the on-demand price then stands in for it."""
    if spec.capacity not in ("spot", "preemptible") or zone in spec.grant_zones:
        return 0.0
    size, region = size_named(spec.machine), region_of(zone)
    spot = prices.tpu_price(size, region, spot=True)
    return round(prices.tpu_price(size, region).hourly - spot.hourly, 4)
