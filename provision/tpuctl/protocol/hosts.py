"""What a machine is told when it is created, and what it says of itself."""

from dataclasses import dataclass
from typing import Literal

from tpuctl.protocol import paths
from tpuctl.protocol.cluster import Part
from tpuctl.protocol.store import Location, Store, noted

CONFIG_KEY = "tpuctl-config"
AGENT_KEY = "tpuctl-agent"
GUEST_NAMESPACE = "tpuctl"
GUEST_PROBLEM_KEY = "problem"

HEARTBEAT_SECONDS = 20.0
SILENT_SECONDS = 120.0


@dataclass(frozen=True)
class HostConfig:
    """Travels in the create request's metadata, so it outlives a wiped disk."""

    cluster: str
    cluster_id: str
    project: str
    zone: str
    resource: str
    part: Part
    machine: str
    hosts: int
    location: Location


@dataclass(frozen=True)
class HostRecord:
    worker: int
    state: Literal["installing", "ready", "failed"]
    at: float
    address: str = ""
    problem: str = ""
    rehearsal: bool = False


def read_hosts(store: Store, resource: str) -> tuple[HostRecord, ...]:
    return tuple(noted(store, HostRecord, entry) for entry in store.entries(paths.hosts(resource)))
