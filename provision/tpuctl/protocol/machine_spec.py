"""What the user asked for: each slice, the controller VM, and the settings that they share."""

from dataclasses import dataclass, field
from typing import Literal

Role = Literal["tpu", "vm"]
Capacity = Literal["on-demand", "spot", "preemptible", "reserved", "flex-start"]
Provisioner = Literal["node", "queued", "instance", "group", "adopted"]
"""How a machine is asked for: the first two from the Cloud TPU API, the next two from Compute.

An adopted one is not asked for at all. It can only be observed.
"""

ROLES: tuple[Role, ...] = ("tpu", "vm")
"""In the order of creation: the TPU takes longest."""

MAX_SLICES = 64
"""Every host reads the record every few seconds, and it grows with each slice."""
MAX_POOL_HOSTS = 1024
"""A busy host reads the bucket about twice a second, and a new bucket allows 5,000 reads."""

SliceId = str
"""Identifies a slice across replacements, each of which is a new resource with a new name.

The first slice is "tpu", and further ones are "tpu1", "tpu2". The controller VM, which is made and
replaced as a slice is, is "vm". So a role is also the id of its first slice.
"""


def role_of_slice(slice_id: SliceId) -> Role:
    return "vm" if slice_id == "vm" else "tpu"


def slice_id_of(index: int) -> SliceId:
    """From the number by which users know a slice of a pool, which counts from 0."""
    return f"tpu{index or ''}"


def slice_index(slice_id: SliceId) -> int:
    return int(slice_id.removeprefix("tpu") or 0)


@dataclass(frozen=True)
class DataDisk:
    """A user's own disk. tpuctl attaches it, but never creates or deletes it."""

    name: str
    read_only: bool


@dataclass(frozen=True)
class MachineSettings:
    """What every machine of the cluster is given."""

    network: str = ""
    """projects/P/global/networks/N, or "" for this project's default network."""
    subnetwork: str = ""
    """projects/P/regions/R/subnetworks/S, or "" where the network has one by itself."""
    internal_ips: bool = False
    pip_index_url: str = ""
    secure_boot: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rate:
    zone: str
    hourly: float
    note: str = ""


@dataclass(frozen=True)
class ExternalTpu:
    """A node that something else made. Its `ResourceRecord` has a name that Google never sees."""

    name: str
    id: str
    """Google's number, which tells it from a later node of the same name."""
    queued_resource: str = ""


@dataclass(frozen=True)
class MachineSpec:
    """A slice or the controller VM, as the user asked for it. The reconciler only reads it."""

    slice_id: SliceId
    machine: str
    """A TPU size or a machine type."""
    image: str
    """A TPU runtime version or a boot image."""
    hosts: int
    zones: tuple[str, ...]
    """Where it may be placed, best first."""
    hourly: float
    capacity: Capacity = "on-demand"
    price_note: str = ""
    boot_timeout: float = 600.0
    api: Literal["tpu", "compute"] = "tpu"
    queue: bool = False
    """It waits in Google's queue, where it would otherwise be refused."""
    reservation: str = ""
    topology: str = ""
    """With the Cloud TPU API, "" leaves the shape to Google."""
    host_type: str = ""
    """The machine type of a slice from Compute Engine."""
    run_seconds: float = 0.0
    """How long a flex-start slice is asked for."""
    disks: tuple[DataDisk, ...] = ()
    rates: tuple[Rate, ...] = ()
    """For the zones where the price is not `hourly`."""
    grant_zones: tuple[str, ...] = ()
    """The zones where a grant pays for it."""
    wait: float = 0.0
    detached: bool = False
    """No command waits for the first slice. If that is unavailable, the cluster ends."""
    follows: bool = False
    """A controller created only after the slice, since the cluster may still change zone."""
    external: ExternalTpu | None = None
    """Set by `up --adopt`. Such a cluster has no other spec, and ends if the TPU is lost."""

    @property
    def role(self) -> Role:
        return role_of_slice(self.slice_id)

    @property
    def provisioner(self) -> Provisioner:
        if self.external:
            return "adopted"
        if self.role == "vm" or self.api == "compute":
            return "group" if self.hosts > 1 else "instance"
        return "queued" if self.queue else "node"

    def rate(self, zone: str) -> Rate:
        usual = Rate(zone, self.hourly, self.price_note)
        return next((rate for rate in self.rates if rate.zone == zone), usual)
