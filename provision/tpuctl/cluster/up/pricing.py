"""The hourly price of the requested TPU in a zone, with boot disks and research grants."""

from tpuctl import errors
from tpuctl.catalog import prices
from tpuctl.catalog.sizes import Size, region_of
from tpuctl.cloud.create_requests import TPU_BOOT_DISK_GB
from tpuctl.config import grants
from tpuctl.config.resolved_options import UpOptions
from tpuctl.protocol.machine_spec import Rate


def required_size(options: UpOptions) -> Size:
    if options.slice.size is None:
        raise errors.BadInput(
            "No TPU size was given.",
            cause="There is no default, because prices range from about $1 to over $1,000 an hour.",
            remedy="Add --size, as in --size v2-8. `tpuctl sizes` lists them.",
        )
    return options.slice.size


def rate(options: UpOptions, zone: str) -> Rate:
    size, requested = required_size(options), options.slice
    price = prices.slice_price(size, region_of(zone), requested.capacity or "on-demand")
    if zone in grant_zones(options):
        price = prices.Price(0.0, "free under your grant")
    if requested.api_for(size) == "compute":
        price = prices.with_boot_disks(price, size.hosts * TPU_BOOT_DISK_GB)
    return Rate(zone, price.hourly, price.note)


def grant_zones(options: UpOptions) -> tuple[str, ...]:
    size, requested = required_size(options), options.slice
    kind = requested.capacity or "on-demand"
    return grants.free_zones(options.valid_grants, size, kind, requested.api_for(size))
