"""Lists everything in the project that bills or holds quota, and what could not be listed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

from tpuctl import errors
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import BucketInfo, Disk, Listing, Machine
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster.secrets import store
from tpuctl.parallel import parallel_map
from tpuctl.resources.kinds import ResourceKind
from tpuctl.resources.machines import cluster_id

T = TypeVar("T")

Kind = Literal["tpu", "queued", "vm", "group", "policy", "template", "disk", "secret", "bucket"]

PLURALS: dict[Kind, str] = {
    "tpu": "TPUs",
    "queued": "queued resources",
    "vm": "VMs",
    "group": "instance groups",
    "policy": "workload policies",
    "template": "instance templates",
    "disk": "disks",
    "secret": "secrets",
    "bucket": "buckets",
}
KINDS: dict[Kind, ResourceKind] = {
    "tpu": "node",
    "queued": "queued",
    "vm": "instance",
    "group": "group",
    "policy": "policy",
    "template": "template",
}
"""The kinds that a slice or a VM is made of."""


@dataclass(frozen=True)
class Gap:
    """A listing that failed. There may be more behind it."""

    kind: Kind
    zone: str | None
    """None if no zone could be listed."""
    cause: str
    _error: errors.TpuctlError = field(repr=False, compare=False)

    @property
    def error(self) -> errors.TpuctlError:
        return self._error


@dataclass
class Inventory:
    machines: list[tuple[Kind, Machine]] = field(default_factory=list)
    disks: list[Disk] = field(default_factory=list)
    secrets: list[Secret] = field(default_factory=list)
    """Only those that tpuctl stored."""
    buckets: list[BucketInfo] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def has_every_machine(self) -> bool:
        return not any(gap.kind in KINDS for gap in self.gaps)


def take_inventory(cloud: Cloud) -> Inventory:
    """Raises only NoCredentials, with which nothing at all can be listed."""
    found = Inventory()

    def listed(
        kind: Kind, call: Callable[[], tuple[Iterable[T], Iterable[str]]], zone: str | None = None
    ) -> list[T]:
        try:
            items, unreachable = call()
        except errors.NoCredentials:
            raise
        except errors.TpuctlError as error:
            found.gaps.append(Gap(kind, zone, error.cause, error))
            return []
        silence = errors.Unavailable("", cause="Google could not reach it.", remedy="")
        found.gaps.extend(Gap(kind, place, silence.cause, silence) for place in unreachable)
        return list(items)

    def machines(kind: Kind, call: Callable[[], Listing], zone: str | None = None) -> None:
        listing = listed(kind, lambda: ((answer := call()).machines, answer.unreachable), zone)
        # Templates and policies are free, so only those that tpuctl made are of interest.
        free = kind in ("policy", "template")
        found.machines.extend([(kind, m) for m in listing if not free or cluster_id(m)])

    def of_tpu() -> None:
        machines("tpu", cloud.tpu.list)
        zones = listed("queued", lambda: (cloud.tpu.zones(), ()))
        parallel_map(lambda zone: machines("queued", partial(cloud.queue.list, zone), zone), zones)

    def of_compute() -> None:
        machines("vm", cloud.compute.list)
        machines("group", cloud.groups.list)
        machines("policy", cloud.groups.policies.list)
        machines("template", cloud.groups.templates.list)
        found.disks = listed("disk", cloud.compute.disks)

    def of_storage() -> None:
        found.buckets = listed("bucket", lambda: (cloud.storage.list(), ()))

    def of_secrets() -> None:
        found.secrets = listed("secret", lambda: (store.ours(cloud), ()))

    # Each client is imported here, since imports that race in threads can deadlock.
    _ = cloud.tpu, cloud.queue, cloud.groups, cloud.storage, cloud.setup
    parallel_map(lambda lister: lister(), (of_tpu, of_compute, of_storage, of_secrets))
    found.gaps.sort(key=lambda gap: (list(PLURALS).index(gap.kind), gap.zone or ""))
    return found
