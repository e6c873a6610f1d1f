"""The cluster record: what is wanted, every create that may have been sent, and how it ended."""

from dataclasses import dataclass, field, replace
from typing import Literal

Role = Literal["tpu", "vm"]
Capacity = Literal["on-demand", "spot", "preemptible", "reserved", "flex-start"]
Provisioner = Literal["node", "queued", "instance", "group"]
"""How a machine is asked for: the first two from the Cloud TPU API, the others from Compute."""

ROLES: tuple[Role, ...] = ("tpu", "vm")
"""In the order of creation: the TPU takes longest."""


@dataclass(frozen=True)
class DataDisk:
    """One of the user's. It is attached, and never made or deleted."""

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
class MachineSpec:
    """One part of the cluster, as the user asked for it."""

    part: Role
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
    established: bool = False
    """Every agent has become ready at least once. Until then a failure takes the wish back."""
    strikes: int = 0
    """Tries in a row that cost money for nothing, or failed for a reason other than capacity."""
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
    wait: float = 0.0
    wait_until: float = 0.0
    """Until when it is tried for, round after round."""
    detached: bool = False
    """No command waits for the first slice. If that cannot be had, the cluster ends."""
    follows: bool = False
    """A controller that is made only once the slice is there, as the cluster may yet move."""

    @property
    def way(self) -> Provisioner:
        if self.part == "vm" or self.api == "compute":
            return "group" if self.hosts > 1 else "instance"
        return "queued" if self.queue else "node"

    def awaited(self, now: float) -> bool:
        """Whether it has yet to come, and is still being waited for."""
        return not self.established and now < self.wait_until

    def rate(self, zone: str) -> Rate:
        usual = Rate(zone, self.hourly, self.price_note)
        return next((rate for rate in self.rates if rate.zone == zone), usual)


@dataclass(frozen=True)
class ResourceRecord:
    """A resource that exists or may come to. Recorded before its create, dropped once seen gone."""

    part: Role
    name: str
    zone: str
    machine: str
    hourly: float
    recorded_at: float
    sent_at: float
    """When the latest create was about to be sent."""
    answered: bool = False
    """That create is known to have been accepted or refused."""
    straggler_until: float = 0.0
    """Until when an earlier create, which never got an answer, might still land."""
    doubt_until: float = 0.0
    """Until when "not found" may be a stale read of something just made."""
    operation: str | None = None
    """The create operation, until it is seen to have ended."""
    ready_at: float | None = None
    """When it began to bill."""
    ended_at: float | None = None
    """When it stopped."""
    price_note: str = ""
    reported_at: float | None = None
    """When all its agents had become ready."""
    may_delete: bool | None = None
    """Whether its agent may delete it, if that is known."""
    retired: str | None = None
    """Why it is to be deleted."""
    spare_until: float = 0.0
    """Until when a job on it may still save its work."""
    via: Provisioner = "node"
    """Read it as `way`."""
    stage: int = 0
    """Which of its pieces the latest create was for. Only a group has more than one."""
    expires_at: float = 0.0
    """Until when it may wait in Google's queue."""

    @property
    def way(self) -> Provisioner:
        return "instance" if self.part == "vm" else self.via

    @property
    def reported(self) -> bool:
        return self.reported_at is not None


@dataclass(frozen=True)
class CreateFailure:
    """Why a try to get a part failed."""

    part: Role
    zone: str
    error: str
    """The name of a class in `tpuctl.errors`."""
    cause: str
    remedy: str
    at: float


@dataclass(frozen=True)
class Tombstone:
    reason: str
    at: float
    failure: bool = False
    """tpuctl gave up on it, so its unfinished runs have failed."""


@dataclass(frozen=True)
class Limits:
    idle: float | None = None
    ttl: float | None = None
    ends_at: float | None = None
    budget: float | None = None
    asked: bool = False
    """The user set one of them, and would rather have no cluster than one without it."""
    renewed_at: float = 0.0
    """Idleness counts from here at the earliest."""
    revision: int = 0


@dataclass(frozen=True)
class Charge:
    part: Role
    machine: str
    hourly: float
    seconds: float
    cost: float
    price_note: str = ""


@dataclass(frozen=True)
class ClusterRecord:
    name: str
    id: str
    """New at every `up` that starts from nothing. It is in each resource's name and labels."""
    project: str
    owner: str
    region: str
    created_at: float
    service_account: str
    first_run: int = 1
    """Runs before this one belong to earlier clusters that used the bucket."""
    incarnation: int = 0
    """Goes up for each new resource and is in its name, so no name is ever used twice."""
    wishes: tuple[MachineSpec, ...] = ()
    intents: tuple[ResourceRecord, ...] = ()
    refusals: tuple[CreateFailure, ...] = ()
    limits: Limits = Limits()
    charges: tuple[Charge, ...] = ()
    """For the machines that are gone."""
    notify: str | None = None
    lost: str = ""
    """What became of the last slice, until there is another."""
    tombstone: Tombstone | None = None
    fittings: MachineSettings = field(default_factory=MachineSettings)
    former: MachineSpec | None = None
    """The last slice that came up, which an `up` that names no size asks for again."""
    parked: bool = False
    """It has no machines, and only holds the name while `up` tries other regions."""
    has_secrets: bool = False
    """Secret Manager may hold secrets with this cluster's labels. Recorded before the first."""
    ssh_keys: tuple[str, ...] = ()
    """Public keys that every new machine is given."""

    @property
    def can_delete_itself(self) -> bool:
        return all(intent.may_delete is not False for intent in self.intents)

    def wish(self, part: Role) -> MachineSpec | None:
        return next((wish for wish in self.wishes if wish.part == part), None)

    def intent(self, part: Role) -> ResourceRecord | None:
        return next((intent for intent in self.intents if intent.part == part), None)

    def wants(self, resource: str) -> bool:
        return self.tombstone is None and any(
            intent.name == resource and intent.retired is None for intent in self.intents
        )

    def with_wish(self, wish: MachineSpec) -> "ClusterRecord":
        wishes = {old.part: old for old in self.wishes} | {wish.part: wish}
        return replace(self, wishes=tuple(wishes[part] for part in ROLES if part in wishes))

    def with_intent(self, intent: ResourceRecord) -> "ClusterRecord":
        intents = {old.name: old for old in self.intents} | {intent.name: intent}
        return replace(self, intents=tuple(intents.values()))

    def without(self, part: Role) -> "ClusterRecord":
        return replace(
            self,
            wishes=tuple(wish for wish in self.wishes if wish.part != part),
            refusals=tuple(refusal for refusal in self.refusals if refusal.part != part),
        )

    def ended(self, reason: str, now: float, *, failure: bool = False) -> "ClusterRecord":
        """The first reason stands, and nothing takes a tombstone back."""
        return self if self.tombstone else replace(self, tombstone=Tombstone(reason, now, failure))


@dataclass(frozen=True)
class LeaseRecord:
    holder: str
    """Unique to one process."""
    who: str
    expires_at: float
