"""The cluster record: the specs, every resource that may have been created, limits and charges."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from tpuctl.protocol.bucket import format1
from tpuctl.protocol.machine_spec import (
    ROLES,
    ExternalTpu,
    MachineSettings,
    MachineSpec,
    Provisioner,
    Role,
    SliceId,
    role_of_slice,
    slice_id_of,
)

ResourcePhase = Literal["requested", "creating", "booting", "ready", "retired"]


@dataclass(frozen=True)
class ResourceRecord:
    """A resource that may exist. Recorded before its create, and dropped once confirmed deleted."""

    slice_id: SliceId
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
    """Until when an earlier create, which got no response, might still succeed."""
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
    provisioner: Provisioner = "node"
    stage: int = 0
    """Which of its resource kinds the latest create was for. Only a group has more than one."""
    expires_at: float = 0.0
    """Until when it may wait in Google's queue."""
    early: bool = False
    """It was requested while a slice that had stopped was still being deleted."""

    @property
    def role(self) -> Role:
        return role_of_slice(self.slice_id)

    @property
    def phase(self) -> ResourcePhase:
        """Derived, since billing needs the times anyway and the two must never disagree."""
        if self.retired is not None:
            return "retired"
        if self.ready_at is None:
            return "creating" if self.answered else "requested"
        return "ready" if self.reported else "booting"

    @property
    def reported(self) -> bool:
        return self.reported_at is not None


@dataclass(frozen=True)
class CreateFailure:
    """Why a try to get a slice or the controller VM failed."""

    slice_id: SliceId
    zone: str
    error: str
    """The name of a class in `tpuctl.errors`."""
    cause: str
    remedy: str
    at: float
    topic: str = ""
    """That error's `topic`."""

    @property
    def role(self) -> Role:
        return role_of_slice(self.slice_id)


@dataclass(frozen=True)
class ProvisioningStatus:
    """How getting one slice has gone, over all the resources that have been tried for it."""

    established: bool = False
    """Every agent has become ready at least once. Until then a failure removes the spec.

    The slices of a pool are equal, so the first that is ready establishes them all.
    """
    wait_until: float = 0.0
    """Until when creation is retried."""
    failure_count: int = 0
    """Tries in a row that cost money for nothing, or failed for a reason other than capacity."""
    failures: tuple[CreateFailure, ...] = ()
    lost: str = ""
    """What became of its last resource, until there is another."""
    lost_at: float = 0.0
    """Since when a replacement has been sought."""
    former: MachineSpec | None = None
    """The last spec that came up, which an `up` that names no size asks for again."""
    former_slices: int = 1
    """How many of those the cluster had. Only the first slice's status has these two."""
    released: bool = False
    """A pool's slice that no run needs. It is not created again until one does."""
    requested_at: float = 0.0
    """When `up` asked for it, until it is ready. For an idle period, no run need wait for it."""
    in_turn: bool = False
    """Google refused an early create, so the next one waits for the deletion."""

    def awaited(self, now: float) -> bool:
        """Whether the slice has never been ready, and is still being waited for."""
        return not self.established and now < self.wait_until


@dataclass(frozen=True)
class MultisliceWait:
    """The next attempt needs several slices in one zone, and only some are there."""

    run: int
    attempt: int
    since: float
    zone: str
    """The only zone in which slices are created meanwhile."""
    zone_since: float


@dataclass(frozen=True)
class Tombstone:
    reason: str
    at: float
    failure: bool = False
    """tpuctl gave up on it, so its unfinished runs have failed."""
    by: str = ""
    """The account that ran `down`."""


@dataclass(frozen=True)
class Limits:
    idle: float | None = None
    ttl: float | None = None
    ends_at: float | None = None
    budget: float | None = None
    asked: bool = False
    """Only the controller of a cluster in format 1 reads this."""
    grant_ends_at: float | None = None
    """When the grant that pays for the slice runs out."""
    renewed_at: float = 0.0
    """Idleness counts from here at the earliest."""
    revision: int = 0

    @property
    def any_set(self) -> bool:
        """Whether the cluster is meant to end by itself."""
        return any((self.idle, self.ttl, self.budget))


@dataclass(frozen=True)
class Charge:
    part: Role
    """The role, under the name that --json gives it."""
    machine: str
    hourly: float
    seconds: float
    cost: float
    price_note: str = ""


@dataclass(frozen=True)
class ClusterRecord:
    FORMAT: ClassVar[int] = 2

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
    specs: tuple[MachineSpec, ...] = ()
    statuses: dict[SliceId, ProvisioningStatus] = field(default_factory=dict)
    resources: tuple[ResourceRecord, ...] = ()
    multislice_wait: MultisliceWait | None = None
    limits: Limits = Limits()
    charges: tuple[Charge, ...] = ()
    """For the machines that are gone."""
    notify: str | None = None
    tombstone: Tombstone | None = None
    settings: MachineSettings = field(default_factory=MachineSettings)
    parked: bool = False
    """It has no machines, and only holds the name while `up` tries other regions."""
    has_secrets: bool = False
    """Secret Manager may hold secrets with this cluster's labels. Recorded before the first."""
    ssh_keys: tuple[str, ...] = ()
    """Public keys that every new machine is given."""
    owner_account: str = ""
    """The account of which `owner` is the label."""
    stack_requests: dict[str, int] = field(default_factory=dict)
    """For each recent "RUN/ATTEMPT" whose stacks were asked for, the latest request's number."""
    agent_format: int = FORMAT
    """The newest format that its agents read, in which it is therefore written."""

    @staticmethod
    def upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
        return format1.upgrade_cluster(fields)

    def downgrade(self, fields: dict[str, Any]) -> dict[str, Any]:
        return format1.downgrade_cluster(fields) if self.outdated else fields

    @property
    def outdated(self) -> bool:
        """An earlier tpuctl made it, and its agents cannot work with today's."""
        return self.agent_format < self.FORMAT

    @property
    def tpu_specs(self) -> tuple[MachineSpec, ...]:
        """One for each slice that the cluster may have. They differ only in their ids."""
        return tuple(spec for spec in self.specs if spec.role == "tpu")

    @property
    def tpus(self) -> tuple[ResourceRecord, ...]:
        return tuple(resource for resource in self.resources if resource.role == "tpu")

    @property
    def current_tpus(self) -> tuple[ResourceRecord, ...]:
        """Without those that have a replacement already, and are only being deleted."""
        return tuple(tpu for tpu in self.tpus if tpu is self.resource(tpu.slice_id))

    @property
    def external(self) -> ExternalTpu | None:
        """The TPU that it has adopted, if it has."""
        return next((spec.external for spec in self.specs if spec.external), None)

    @property
    def wanted_specs(self) -> tuple[MachineSpec, ...]:
        """Of the machines that should exist now."""
        return tuple(spec for spec in self.specs if not self.status(spec.slice_id).released)

    @property
    def under_grant(self) -> bool:
        """Whether a grant pays for its TPU."""
        if (spec := self.spec("tpu")) is None:
            return False
        zones = [tpu.zone for tpu in self.tpus] or spec.zones[:1]
        return any(zone in spec.grant_zones for zone in zones)

    @property
    def can_delete_itself(self) -> bool:
        return all(resource.may_delete is not False for resource in self.resources)

    @property
    def failures(self) -> tuple[CreateFailure, ...]:
        """Of all its slices, oldest first."""
        found = (failure for status in self.statuses.values() for failure in status.failures)
        return tuple(sorted(found, key=lambda failure: failure.at))

    @property
    def lost(self) -> str:
        """What became of the machines that it has lost."""
        return "\n".join(dict.fromkeys(s.lost for s in self.statuses.values() if s.lost))

    def spec(self, slice_id: SliceId) -> MachineSpec | None:
        return next((spec for spec in self.specs if spec.slice_id == slice_id), None)

    def status(self, slice_id: SliceId) -> ProvisioningStatus:
        return self.statuses.get(slice_id, ProvisioningStatus())

    def resource(self, slice_id: SliceId) -> ResourceRecord | None:
        """The latest. Its predecessor is listed too, for as long as that is being deleted."""
        found = [each for each in self.resources if each.slice_id == slice_id]
        return next((each for each in found if not each.retired), found[-1] if found else None)

    def next_name(self, slice_id: SliceId) -> str:
        """For a new resource. Whoever records it raises `incarnation` in the same write."""
        return f"{self.name}-{self.id}-{slice_id}-{self.incarnation + 1}"

    def wants(self, name: str) -> bool:
        return self.tombstone is None and any(
            resource.name == name and resource.retired is None for resource in self.resources
        )

    def with_spec(self, spec: MachineSpec) -> "ClusterRecord":
        specs = {old.slice_id: old for old in self.specs} | {spec.slice_id: spec}
        # By length first, so that tpu2 comes before tpu10.
        order = sorted(specs, key=lambda key: (ROLES.index(role_of_slice(key)), len(key), key))
        return replace(self, specs=tuple(specs[key] for key in order))

    def with_slices(self, spec: MachineSpec, count: int) -> "ClusterRecord":
        """Asking for exactly `count` slices like this one."""
        ids, record = [slice_id_of(index) for index in range(count)], self
        for surplus in {each.slice_id for each in self.tpu_specs}.difference(ids):
            record = record.without(surplus).with_status(surplus, lost="")
        for slice_id in ids:
            record = record.with_spec(replace(spec, slice_id=slice_id))
        # Only a pool's slices are brought back.
        record = record if count > 1 else record.with_status("tpu", released=False)
        return record.established("tpu") if self.status("tpu").established else record

    def established(self, role: Role) -> "ClusterRecord":
        """Once a machine of this role has become ready."""
        record, specs = self, [spec for spec in self.specs if spec.role == role]
        for spec in specs:
            record = record.with_status(spec.slice_id, established=True)
        return record.with_status(role, former=record.spec(role), former_slices=len(specs))

    def with_status(self, slice_id: SliceId, **changes: Any) -> "ClusterRecord":
        statuses = self.statuses | {slice_id: replace(self.status(slice_id), **changes)}
        blank = ProvisioningStatus()
        return replace(self, statuses={key: s for key, s in statuses.items() if s != blank})

    def with_resource(self, resource: ResourceRecord) -> "ClusterRecord":
        resources = {old.name: old for old in self.resources} | {resource.name: resource}
        return replace(self, resources=tuple(resources.values()))

    def without(self, slice_id: SliceId) -> "ClusterRecord":
        """No longer asking for it. Only `lost` and `former` are remembered."""
        specs = tuple(spec for spec in self.specs if spec.slice_id != slice_id)
        return replace(self, specs=specs).afresh(slice_id).with_status(slice_id, established=False)

    def with_lost(self, name: str, reason: str) -> "ClusterRecord":
        """Mark the named TPU for deletion, unless it has been replaced or marked already."""
        tpu = next((tpu for tpu in self.tpus if tpu.name == name), None)
        if tpu is None or tpu.retired:
            return self
        return self.with_resource(replace(tpu, retired=reason)).with_status(
            tpu.slice_id, lost=reason
        )

    def without_role(self, role: Role) -> "ClusterRecord":
        record = self.without(role)
        for spec in (spec for spec in self.specs if spec.role == role and spec.slice_id != role):
            record = record.without(spec.slice_id).with_status(spec.slice_id, lost="")
        return record

    def afresh(self, slice_id: SliceId) -> "ClusterRecord":
        """Forgetting how the search for this slice has gone."""
        times = dict.fromkeys(("wait_until", "lost_at", "requested_at"), 0.0)
        flags = dict.fromkeys(("released", "in_turn"), False)
        return self.with_status(slice_id, failure_count=0, failures=(), **flags, **times)

    def as_history(self) -> "ClusterRecord":
        """Without the webhook and the settings, which may contain credentials."""
        return replace(self, notify=None, settings=MachineSettings(), ssh_keys=())

    def ended(
        self, reason: str, now: float, *, failure: bool = False, by: str = ""
    ) -> "ClusterRecord":
        """The first reason is kept, and a tombstone is never removed."""
        return replace(self, tombstone=self.tombstone or Tombstone(reason, now, failure, by))


@dataclass(frozen=True)
class ControllerRequest:
    """The controller VM's own create request, for a host to repeat under a new name."""

    name: str
    zone: str
    body: str


@dataclass(frozen=True)
class LeaseRecord:
    holder: str
    """Unique to one process."""
    who: str
    expires_at: float
