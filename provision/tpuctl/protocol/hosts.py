"""The config that a machine gets when it is created, and the heartbeat that it writes."""

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tpuctl.protocol.bucket import format1, paths
from tpuctl.protocol.bucket.store import Location, Store, listed_record
from tpuctl.protocol.machine_spec import Provisioner, Role, SliceId, role_of_slice
from tpuctl.protocol.utilization import Utilization
from tpuctl.protocol.work_summary import WorkSummary

ID_LABEL = "tpuctl-id"
CONFIG_KEY = "tpuctl-config"
AGENT_KEY = "tpuctl-agent"
GUEST_NAMESPACE = "tpuctl"
GUEST_PROBLEM_KEY = "problem"
GUEST_USE_KEY = "used-until"
GUEST_SSH_PORT_KEY = "ssh-port"
"""Set by the owner of a TPU to be adopted, if its sshd is not on the usual port."""

HEARTBEAT_SECONDS = 20.0
HEARTBEAT_TIMEOUT_SECONDS = 90.0
SSH_PORT = 22


@dataclass(frozen=True)
class HostConfig:
    """Stored in the machine's metadata, so it survives a wiped disk."""

    FORMAT: ClassVar[int] = 2

    cluster: str
    cluster_id: str
    project: str
    zone: str
    resource: str
    slice_id: SliceId
    machine: str
    hosts: int
    location: Location
    deadline: float | None = None
    """When the time limit or the budget would expire, as of the create request."""
    idle: float | None = None
    boot_timeout: float = 0.0
    provisioner: Provisioner = "node"
    pip_index_url: str = ""

    @staticmethod
    def upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
        return format1.upgrade_machine(fields)

    @property
    def role(self) -> Role:
        return role_of_slice(self.slice_id)


@dataclass(frozen=True)
class Uploads:
    """How far a host is with saving its runs' files and `~/work`."""

    pending_bytes: int = 0
    """Found changed on the disk, and not yet in the bucket."""
    sent_bytes: int = 0
    """Since its agent started. It grows for as long as bytes are moving."""
    bytes_per_second: float = 0.0
    """The rate of its latest uploads, or zero until there is enough data."""
    moved_at: float = 0.0
    """When `sent_bytes` last grew."""


@dataclass(frozen=True)
class HostRecord:
    FORMAT: ClassVar[int] = 2

    worker: int
    state: Literal["installing", "ready", "failed"]
    at: float
    booted_at: float
    """When this agent started."""
    address: str = ""
    problem: str = ""
    may_delete: bool | None = None
    """Whether the machine has permission to delete itself. Only worker 0 checks."""
    limits_heard: int = 0
    """The revision of the limits that it is enforcing."""
    instance: str = ""
    """The VM's own name, which in a slice is not the resource's."""
    ssh_port: int = SSH_PORT
    use: str = ""
    """What makes it active outside a run, such as "typing in a terminal"."""
    used_at: float = 0.0
    """When it was last active, in a run or not."""
    holds_tpu: bool = False
    """Its job is quiet, and the TPU is held."""
    transferring: bool = False
    """Its attempt is waiting for the agent, which restores or saves files."""
    work: WorkSummary = field(default_factory=WorkSummary)
    uploads: Uploads = field(default_factory=Uploads)
    saved_for: str = ""
    """The id of the `SaveRequest` that it has carried out."""
    drained: bool = False
    """It has finished a save that began after it learned that it will be deleted."""
    utilization: Utilization | None = None
    notice_at: float = 0.0
    """When it learned that it is being preempted or shut down."""

    @staticmethod
    def upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
        return format1.upgrade_heartbeat(fields)


@dataclass(frozen=True)
class BootError:
    """A guest attribute. It names its worker, since a group's VMs are listed in no order."""

    at: float
    worker: int
    problem: str

    def __str__(self) -> str:
        return f"{self.at:.0f} {self.worker} {self.problem}"

    @classmethod
    def parse(cls, text: str) -> "BootError | None":
        match = re.fullmatch(r"(\d+) (\d+) ?(.*)", text, re.DOTALL)
        return cls(float(match[1]), int(match[2]), match[3]) if match else None


def read_hosts(store: Store, resource: str) -> tuple[HostRecord, ...]:
    return tuple(
        listed_record(store, HostRecord, entry) for entry in store.entries(paths.hosts(resource))
    )
