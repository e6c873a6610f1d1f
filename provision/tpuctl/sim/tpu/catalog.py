"""The TPU API's sizes, runtimes and default quotas, by zone.

Guesses: which runtimes fit which size, and most quota names.
"""

import re
from dataclasses import dataclass

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.capacity import Demand
from tpuctl.sim.core.topology import chips_in, is_made_of_cubes
from tpuctl.sim.core.zones import V5P_ZONES, V6E_ZONES

_TOPOLOGIES_2D = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16", "16x32", "32x32")
_TOPOLOGIES_3D = (
    *("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8"),
    *("8x8x8", "8x8x16", "8x16x16", "16x16x16", "16x16x24"),
)
_TYPES_3D = ("V4", "V5P")
_CUBOID = re.compile(r"[1-9][0-9]?x[1-9][0-9]?x[1-9][0-9]?")
_BASE_RUNTIMES = ("tpu-ubuntu2204-base", "tpu-vm-base")
_RUNTIMES = {
    "v5litepod": ("v2-alpha-tpuv5-lite", "tpu-ubuntu2204-base"),
    "v5p": ("v2-alpha-tpuv5",),
    "v6e": ("v2-alpha-tpuv6e",),
}
_TENSORFLOW_VERSIONS = ("2.15.0", "2.16.1", "2.17.0", "2.18.0", "2.19.0")
_SPLIT_BY_GENERATION = ("2.18.0",)


@dataclass(frozen=True)
class Family:
    """Sizes of one generation that share their zones and their quota."""

    prefix: str
    numbers: tuple[int, ...]
    zones: tuple[str, ...]
    metric: str
    """The quota's name. The spot quota has `Preemptible` in place of the braces."""
    limits: tuple[int, int]
    """On demand, and spot."""

    @property
    def type(self) -> str:
        return self.prefix.upper().replace("LITEPOD", "LITE_POD")


@dataclass(frozen=True)
class Size:
    family: Family
    number: int
    shape: str | None = None
    """A requested topology that replaces the default one."""

    @property
    def name(self) -> str:
        return f"{self.family.prefix}-{self.number}"

    @property
    def chips(self) -> int:
        return self.number if self._counts_chips else self.number // 2

    @property
    def hosts(self) -> int:
        return 1 if self._counts_chips and self.chips <= 8 else self.chips // 4

    @property
    def topology(self) -> str:
        defaults = _TOPOLOGIES_3D if self.family.type in _TYPES_3D else _TOPOLOGIES_2D
        return self.shape or next(shape for shape in defaults if chips_in(shape) == self.chips)

    @property
    def config(self) -> Json:
        return {"type": self.family.type, "topology": self.topology}

    @property
    def runtimes(self) -> tuple[str, ...]:
        pod = "-pod" if self.hosts > 1 else ""
        suffix = "-v5e-and-v6" if self._counts_chips else "-v5p-and-below"
        tensorflow = (
            f"tpu-vm-tf-{version}{pod}-pjrt{suffix * (version in _SPLIT_BY_GENERATION)}"
            for version in _TENSORFLOW_VERSIONS
        )
        return (*_RUNTIMES.get(self.family.prefix, _BASE_RUNTIMES), *tensorflow)

    def metric(self, *, spot: bool) -> str:
        name = self.family.metric.format("Preemptible" if spot else "")
        return f"{name}PerProjectPerZoneForTPUAPI"

    def demand(self, zone: str, *, spot: bool) -> Demand:
        return Demand(self.metric(spot=spot), zone, self.number, self.family.limits[spot])

    @property
    def _counts_chips(self) -> bool:
        return self.family.type in ("V5LITE_POD", "V6E")


def _doubling(first: int, last: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(first.bit_length() - 1, last.bit_length()))


_V2_8 = ("us-central1-b", "us-central1-c", "us-central1-f", "europe-west4-a", "asia-east1-c")
_V2_POD = ("us-central1-a", "europe-west4-a")
_V3_8 = ("us-central1-a", "us-central1-b", "europe-west4-a")
_V5E = ("us-central1-a", "us-south1-a", "us-west1-c", "us-west4-a", "europe-west4-b")
_FAMILIES = (
    Family("v2", (8,), _V2_8, "TPUV2s{}", (40, 120)),
    Family("v2", (32, 128, 256, 512), _V2_POD, "TPUV2s{}Pod", (32, 32)),
    Family("v3", (8,), _V3_8, "TPUV3s{}", (40, 120)),
    Family("v3", _doubling(32, 2048), ("europe-west4-a",), "TPUV3s{}Pod", (32, 32)),
    Family("v4", _doubling(8, 8192), ("us-central2-b",), "TPUV4s{}Pod", (0, 0)),
    # These are the documented defaults. For single-host v5e, real projects have reported 4.
    Family("v5litepod", (1, 4, 8), _V5E, "TPUV5s{}LitepodServing", (512, 1536)),
    Family("v5litepod", _doubling(16, 256), _V5E, "TPUV5s{}Litepod", (512, 1536)),
    Family("v5p", (*_doubling(8, 8192), 12288), V5P_ZONES, "TPUV5P{}", (128, 768)),
    Family("v6e", (1, *_doubling(4, 256)), V6E_ZONES, "TPUV6E{}", (512, 1536)),
)
_ALL = tuple(Size(family, number) for family in _FAMILIES for number in family.numbers)
SIZES = {size.name: size for size in _ALL}
OFFERED = {
    zone: tuple(size for size in _ALL if zone in size.family.zones)
    for family in _FAMILIES
    for zone in family.zones
}
FLEX_START_ZONES = {
    "V5LITE_POD": ("us-west4-a",),
    "V5P": ("us-east5-a",),
    "V6E": ("asia-northeast1-b", "us-east5-a", "us-south1-ai1b"),
}


def size_for_config(config: Json) -> Size | None:
    """The size that an `acceleratorConfig` describes.

    From one cube of 4x4x4 up, v4 and v5p take any ascending multiples of four that fit a pod.
    """
    if default := next((size for size in _ALL if size.config == config), None):
        return default
    kind, topology = config.get("type"), config.get("topology", "")
    if kind not in _TYPES_3D or not _CUBOID.fullmatch(topology):
        return None
    family = next(family for family in _FAMILIES if family.type == kind)
    cores = 2 * chips_in(topology)
    if not is_made_of_cubes(topology) or cores > max(family.numbers):
        return None
    return Size(family, cores, topology)
