"""The cluster record: what is wanted, every create that may have been sent, and how it ended."""

from dataclasses import dataclass, replace
from typing import Literal

Part = Literal["tpu", "vm"]
Capacity = Literal["on-demand", "spot", "preemptible"]

PARTS: tuple[Part, ...] = ("tpu", "vm")
"""In the order of creation: the TPU takes longest."""


@dataclass(frozen=True)
class Wish:
    """One part of the cluster, as the user asked for it."""

    part: Part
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
    """Every agent has reported in at least once. Until then a failure takes the wish back."""


@dataclass(frozen=True)
class Intent:
    """A resource that exists or may come to. Recorded before its create, dropped once seen gone."""

    part: Part
    name: str
    zone: str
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
    reported: bool = False
    """All its agents have reported in."""
    retired: str | None = None
    """Why it is to be deleted."""
    spare_until: float = 0.0
    """Until when a job on it may still save its work."""


@dataclass(frozen=True)
class Refusal:
    """Why a try to get a part failed."""

    part: Part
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
    wishes: tuple[Wish, ...] = ()
    intents: tuple[Intent, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    tombstone: Tombstone | None = None

    def wish(self, part: Part) -> Wish | None:
        return next((wish for wish in self.wishes if wish.part == part), None)

    def intent(self, part: Part) -> Intent | None:
        return next((intent for intent in self.intents if intent.part == part), None)

    def wants(self, resource: str) -> bool:
        return self.tombstone is None and any(
            intent.name == resource and intent.retired is None for intent in self.intents
        )

    def with_wish(self, wish: Wish) -> "ClusterRecord":
        wishes = {old.part: old for old in self.wishes} | {wish.part: wish}
        return replace(self, wishes=tuple(wishes[part] for part in PARTS if part in wishes))

    def without(self, part: Part) -> "ClusterRecord":
        return replace(
            self,
            wishes=tuple(wish for wish in self.wishes if wish.part != part),
            refusals=tuple(refusal for refusal in self.refusals if refusal.part != part),
        )

    def ended(self, reason: str, now: float) -> "ClusterRecord":
        """The first reason stands, and nothing takes a tombstone back."""
        return self if self.tombstone else replace(self, tombstone=Tombstone(reason, now))


@dataclass(frozen=True)
class LeaseRecord:
    holder: str
    """Unique to one process."""
    who: str
    expires_at: float
