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
