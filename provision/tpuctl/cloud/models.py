"""What the APIs take and return, without their client libraries' types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuctl.errors import TpuctlError
from tpuctl.protocol.machine_spec import Capacity, MachineSettings, MachineSpec, Provisioner

SCOPE = "https://www.googleapis.com/auth/cloud-platform"

Attributes = Sequence[Mapping[str, str]]
"""The guest attributes of each host of a machine, by key."""

FAILING = "FAILING"
"""The state of a group whose slice has failed while some of its VMs still run."""


@dataclass(frozen=True)
class HostAddress:
    internal: str
    external: str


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
    addresses: tuple[HostAddress, ...] = ()
    """One for each host."""
    spot: bool = False
    provisioner: Provisioner = "node"
    """How the slice or VM that it belongs to was asked for."""
    parent: str = ""
    """The queued resource or the group that made it."""
    count: int = 1
    """How many nodes or VMs it stands for."""
    id: str = ""
    """Google's number for a node or an instance, which is never reused."""
    fingerprint: str = ""
    """The version of an instance's metadata."""
    error: TpuctlError | None = field(default=None, compare=False)
    """Why it failed, or is still waiting."""

    @property
    def is_node(self) -> bool:
        return self.provisioner in ("node", "queued")

    @property
    def root(self) -> str:
        """The name that the whole slice or VM goes by."""
        return self.parent or self.name


@dataclass(frozen=True)
class NodeDetails:
    """How a node was set up, which matters only for one that tpuctl did not create."""

    machine: Machine
    runtime: str
    capacity: Capacity
    service_account: str
    scopes: tuple[str, ...]
    network: str
    subnetwork: str
    multislice: bool


@dataclass(frozen=True)
class Listing:
    machines: tuple[Machine, ...]
    unreachable: tuple[str, ...] = ()
    """Zones that did not respond, and may have more machines."""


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
    spec: MachineSpec
    service_account: str
    labels: Mapping[str, str]
    metadata: Mapping[str, str]
    settings: MachineSettings = field(default_factory=MachineSettings)
    """Its labels and metadata are already in the two fields above."""
    wait_seconds: float = 0.0
    description: str = ""
    """In place of labels, on the resources that cannot have any."""

    @property
    def machine_type(self) -> str:
        return self.spec.host_type or self.spec.machine

    @property
    def is_tpu(self) -> bool:
        return self.spec.role == "tpu"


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
