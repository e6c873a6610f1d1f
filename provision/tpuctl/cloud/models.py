"""What the APIs answer, without their client libraries' types."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuctl.errors import TpuctlError
from tpuctl.protocol.cluster import DataDisk, MachineSettings, Provisioner

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@dataclass(frozen=True)
class Machine:
    """A node or an instance; or a queued resource, template, policy or group that leads to them."""

    name: str
    zone: str
    state: str
    type: str
    labels: Mapping[str, str]
    metadata: Mapping[str, str]
    created_at: float
    addresses: tuple[str, ...] = ()
    spot: bool = False
    provisioner: Provisioner = "node"
    """How the slice or VM that it belongs to was asked for."""
    parent: str = ""
    """The queued resource or the group that made it."""
    count: int = 1
    """How many nodes or VMs it stands for."""
    error: TpuctlError | None = field(default=None, compare=False)
    """Why it failed, or is still waiting."""

    @property
    def root(self) -> str:
        """The name that the whole slice or VM goes by."""
        return self.parent or self.name


@dataclass(frozen=True)
class Listing:
    machines: tuple[Machine, ...]
    unreachable: tuple[str, ...] = ()
    """Zones that did not answer. They may hold more."""


@dataclass(frozen=True)
class Disk:
    name: str
    zone: str
    """Or its region, if it is regional."""
    regional: bool
    state: str
    type: str
    gigabytes: int
    labels: Mapping[str, str]
    users: tuple[str, ...]
    """The names of the machines that it is attached to."""
    created_at: float


@dataclass(frozen=True)
class Operation:
    done: bool
    error: TpuctlError | None = None


@dataclass(frozen=True)
class CreateRequest:
    name: str
    zone: str
    type: str
    image: str
    capacity: str
    service_account: str
    labels: Mapping[str, str]
    metadata: Mapping[str, str]
    settings: MachineSettings = field(default_factory=MachineSettings)
    """Its labels and metadata are in the two fields above."""
    is_tpu: bool = False
    hosts: int = 1
    topology: str = ""
    reservation: str = ""
    disks: tuple[DataDisk, ...] = ()
    wait_seconds: float = 0.0
    run_seconds: float = 0.0
    mark: str = ""
    """Says whose it is, in the description of an object that can have no labels."""


@dataclass(frozen=True)
class MachineType:
    cpus: int
    gigabytes: float
    arm: bool


@dataclass(frozen=True)
class BucketInfo:
    name: str
    location: str
    """In lower case: a region, or a dual- or multi-region such as "us"."""
    labels: Mapping[str, str]
    created_at: float
    regions: tuple[str, ...] = ()
    """The regions that read it free of network charges."""
    project_number: str = ""
