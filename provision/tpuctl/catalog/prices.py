"""List prices in US dollars. Where one is unknown, an upper bound stands in and says so."""

import re
from dataclasses import asdict, dataclass, replace

from tpuctl.catalog.sizes import SIZES, TPU_HOSTS, Size, generation_named, region_of, size_named
from tpuctl.protocol.machine_spec import Capacity

AS_OF = "2026-10-14"
"""When https://cloud.google.com/tpu/pricing gave the on-demand figures."""

STORAGE_GB_MONTH = 0.02

# Per chip-hour. v2 and v3 price their single-host size separately.
_ON_DEMAND = {
    "v2-8": {"europe-west4": 1.2375, "asia-east1": 1.305},
    "v2": {"us-central1": 1.50, "europe-west4": 1.50},
    "v3-8": {"europe-west4": 2.20},
    "v3": {"europe-west4": 2.00},
    "v4": {"us-central2": 3.22},
    "v5e": {
        **dict.fromkeys(("us-central1", "us-east5", "us-west1", "us-west4"), 1.20),
        **{"us-south1": 1.416, "europe-west1": 1.32132},
        **dict.fromkeys(("europe-west4", "asia-southeast1"), 1.56),
    },
    "v5p": {"us-east5": 4.20, "us-east1": 4.20},
    "v6e": {"us-east1": 2.70, "us-east5": 2.70, "europe-west4": 2.97, "asia-northeast1": 3.24},
    "tpu7x": {"us-central1": 12.00, "europe-west2": 13.20},
}

# Google does not list spot prices, and may change them monthly. Users reported these in 2026.
_SPOT = {("v5e", "us-west4"): 0.5779, ("v6e", "us-east5"): 1.4033}

_FLEX_START = {"v5e": 0.60, "v5p": 2.10, "v6e": 1.35, "tpu7x": 6.00}

# Per vCPU-hour and GB-hour in us-central1, and not checked on the date above.
_VM_RATES = {
    "e2": (0.0218, 0.0029),
    "n1": (0.0316, 0.0042),
    "n2": (0.0316, 0.0042),
    "n2d": (0.0275, 0.0037),
}
_VM_CEILING = (0.06, 0.008)

# Per GB-month in us-central1, and not checked on the date above. Other types also bill for speed.
_DISKS = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17}
_HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Price:
    hourly: float
    note: str = ""


CONTROLLER = Price(0.023, "approximate, with its disk and IP address")


def tpu_price(size: Size, region: str, *, spot: bool = False) -> Price:
    if spot and (reported := _SPOT.get((size.generation, region))):
        return Price(round(reported * size.chips, 4), "the Spot price that users reported in 2026")
    listed = _ON_DEMAND.get(size.name) or _ON_DEMAND[size.generation]
    notes = ["an upper bound, because Google publishes no Spot price"] if spot else []
    if region not in listed:
        notes.append(
            f"an estimate from the most expensive region, because {region} has no list price"
        )
    return Price(round(listed.get(region, max(listed.values())) * size.chips, 4), "; ".join(notes))


def slice_price(size: Size, region: str, capacity: Capacity) -> Price:
    if capacity == "flex-start":
        return Price(round(_FLEX_START[size.generation] * size.chips, 4))
    price = tpu_price(size, region, spot=capacity in ("spot", "preemptible"))
    if capacity == "reserved":
        return replace(price, note="an upper bound, because a reservation has its own contract")
    return price


def with_boot_disks(price: Price, gigabytes: int) -> Price:
    """Compute Engine bills a slice's boot disks separately, even under a grant."""
    disks = gigabytes * _DISKS["pd-balanced"] / _HOURS_A_MONTH
    note = f"{price.note or 'the list price'}, plus {gigabytes:,} GB of boot disks"
    return Price(round(price.hourly + disks, 4), note)


def controller_price(machine_type: str, cpus: int, gigabytes: float) -> Price:
    family = machine_type.partition("-")[0]
    per_cpu, per_gigabyte = _VM_RATES.get(family, _VM_CEILING)
    hourly = round(cpus * per_cpu + gigabytes * per_gigabyte + 0.006, 4)
    return Price(hourly, CONTROLLER.note if family in _VM_RATES else "a high estimate")


def is_tpu_host(machine_type: str) -> bool:
    return machine_type.partition("-")[0] in TPU_HOSTS


def vm_price(machine_type: str, region: str, *, spot: bool = False) -> Price | None:
    """Known only for the controller's type, and for those that are TPUs."""
    match = re.fullmatch(r"(\w+)-\w+-(\d+)t(-\w+)?", machine_type)
    if match and match[1] in TPU_HOSTS:
        size = replace(size_named(f"{TPU_HOSTS[match[1]]}-8"), chips=int(match[2]))
        return tpu_price(size, region, spot=spot)
    return CONTROLLER if machine_type == "e2-small" else None


def disk_monthly(disk_type: str, gigabytes: int, *, regional: bool = False) -> float | None:
    """An estimate. A regional disk is two copies."""
    rate = _DISKS.get(disk_type)
    return None if rate is None else round(rate * gigabytes * (2 if regional else 1), 4)


def storage_monthly(size: int) -> float:
    return size / 2**30 * STORAGE_GB_MONTH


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
    hourly = min(tpu_price(size, region_of(zone)).hourly for zone in size.zones)
    return Offer(**asdict(size), hourly_price=hourly, prices_as_of=AS_OF)
