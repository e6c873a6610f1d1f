"""The machine types in each zone, and the slices that the TPU types can form."""

from dataclasses import dataclass

from tpuctl.sim.core.capacity import TPU_FAMILY_METRIC, Demand
from tpuctl.sim.core.topology import chips_in, is_made_of_cubes
from tpuctl.sim.core.zones import V5P_ZONES, V6E_ZONES, is_ai_zone, region_of

_PERSISTENT = ("pd-standard", "pd-balanced", "pd-ssd")
_TOPOLOGIES_2D = ("2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_SMALL_3D = ("2x2x2", "2x2x4", "2x4x4")


@dataclass(frozen=True)
class Generation:
    name: str
    zones: tuple[str, ...]
    image_family: str
    is_3d: bool
    """Has a 3D topology. These are also the generations whose sizes count cores, not chips."""
    max_chips: int
    limits: tuple[int, int]
    """A guess at the default quota in chips: on demand, and for spot and flex-start together."""

    def size(self, chips: int) -> str:
        return f"{self.name}-{chips * 2 if self.is_3d else chips}"

    def has_size(self, size: str) -> bool:
        counts = (*range(4, self.max_chips + 1, 4), *([] if self.is_3d else [1]))
        return any(self.size(chips) == size for chips in counts)

    def supports_topology(self, topology: str) -> bool:
        """Whether several 4-chip VMs can form this topology."""
        if not self.is_3d:
            return topology in _TOPOLOGIES_2D
        cubes = is_made_of_cubes(topology) and chips_in(topology) <= self.max_chips
        return cubes or topology in _SMALL_3D

    def metric(self, *, spot: bool) -> str:
        """The quota's name and, after a slash, the TPU family."""
        name = f"PREEMPTIBLE_TPU_{self.name.upper()}" if spot else TPU_FAMILY_METRIC
        return f"{name}/{self.name}"

    def demand(self, zone: str, chips: int, *, spot: bool) -> Demand:
        return Demand(self.metric(spot=spot), region_of(zone), chips, self.limits[spot])


@dataclass(frozen=True)
class MachineType:
    name: str
    cpus: int
    gigabytes: float
    boot_disks: tuple[str, ...] = _PERSISTENT
    """The first is the default."""
    architecture: str = "X86_64"
    tpu: Generation | None = None
    chips: int = 0

    @property
    def data_disks(self) -> tuple[str, ...]:
        return (*self.boot_disks, "hyperdisk-ml") if self.tpu else self.boot_disks

    @property
    def topology(self) -> str:
        """The topology of a single VM."""
        return (
            "2x2x1" if self.tpu and self.tpu.is_3d else {1: "1x1", 4: "2x2", 8: "2x4"}[self.chips]
        )

    def is_offered(self, zone: str) -> bool:
        if self.tpu:
            return zone in self.tpu.zones
        return zone in _ARM_ZONES if self.architecture == "ARM64" else not is_ai_zone(zone)


UBUNTU_22 = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
UBUNTU_24 = "ubuntu-accel-2404-amd64-tpu-tpu7x"
_ARM_ZONES = ("us-central1-a", "us-central1-b", "us-central1-f", "europe-west4-a", "europe-west4-b")
_V5P = Generation("v5p", V5P_ZONES, UBUNTU_22, True, 6144, (128, 768))
_V6E = Generation("v6e", V6E_ZONES, UBUNTU_22, False, 256, (512, 1536))
# Google offers TPU7x as spot or flex-start only to allowlisted projects.
_TPU7X = Generation("tpu7x", ("us-central1-c", "us-central1-ai1a"), UBUNTU_24, True, 9216, (128, 0))
GENERATIONS = (_V5P, _V6E, _TPU7X)

_HYPERDISK = ("hyperdisk-balanced",)
_ALL = (
    MachineType("e2-micro", 2, 1),
    MachineType("e2-small", 2, 2),
    MachineType("e2-medium", 2, 4),
    MachineType("e2-standard-2", 2, 8),
    MachineType("e2-standard-4", 4, 16),
    MachineType("e2-standard-8", 8, 32),
    MachineType("n1-standard-1", 1, 3.75),
    MachineType("n1-standard-2", 2, 7.5),
    MachineType("n2-standard-2", 2, 8),
    MachineType("n2-standard-4", 4, 16),
    MachineType("n2d-standard-2", 2, 8),
    MachineType("t2a-standard-1", 1, 4, architecture="ARM64"),
    MachineType("t2d-standard-1", 1, 4),
    MachineType("ct5p-hightpu-4t", 208, 448, ("pd-balanced",), tpu=_V5P, chips=4),
    MachineType("ct6e-standard-1t", 44, 176, _HYPERDISK, tpu=_V6E, chips=1),
    MachineType("ct6e-standard-4t", 180, 720, _HYPERDISK, tpu=_V6E, chips=4),
    MachineType("ct6e-standard-8t", 360, 1440, _HYPERDISK, tpu=_V6E, chips=8),
    MachineType("tpu7x-standard-4t", 224, 960, _HYPERDISK, tpu=_TPU7X, chips=4),
)
MACHINE_TYPES = {kind.name: kind for kind in _ALL}
