"""What the APIs answer, without their client libraries' types."""

from collections.abc import Mapping
from dataclasses import dataclass

from tpuctl.errors import TpuctlError

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@dataclass(frozen=True)
class Machine:
    """A TPU node or a Compute instance."""

    name: str
    zone: str
    state: str
    type: str
    labels: Mapping[str, str]
    metadata: Mapping[str, str]
    created_at: float
    addresses: tuple[str, ...] = ()
    spot: bool = False


@dataclass(frozen=True)
class Listing:
    machines: tuple[Machine, ...]
    unreachable: tuple[str, ...] = ()
    """Zones that did not answer. They may hold more."""


@dataclass(frozen=True)
class QueuedResource:
    name: str
    zone: str
    state: str
    types: tuple[str, ...]
    """The size of each node that it asks for."""
    created_at: float
    spot: bool = False


@dataclass(frozen=True)
class Group:
    """A managed instance group."""

    name: str
    zone: str
    """Or its region, if it is regional."""
    size: int
    stable: bool
    created_at: float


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
class MachineSpec:
    name: str
    zone: str
    type: str
    image: str
    capacity: str
    service_account: str
    labels: Mapping[str, str]
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class BucketInfo:
    name: str
    location: str
    """In lower case: a region, or a dual- or multi-region such as "us"."""
    labels: Mapping[str, str]
    created_at: float
    regions: tuple[str, ...] = ()
    """The regions that read it free of network charges."""
