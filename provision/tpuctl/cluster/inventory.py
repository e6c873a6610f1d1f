"""Lists everything in the project that bills or holds quota, and what could not be listed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

from tpuctl import errors
from tpuctl.cloud.project import Cloud
from tpuctl.cloud.values import BucketInfo, Disk, Group, Listing, Machine, QueuedResource
from tpuctl.parallel import side_by_side
from tpuctl.protocol.cluster import PARTS, Part

T = TypeVar("T")

Kind = Literal["tpu", "queued", "vm", "group", "disk", "bucket"]

PLURALS: dict[Kind, str] = {
    "tpu": "TPUs",
    "queued": "queued resources",
    "vm": "VMs",
    "group": "instance groups",
    "disk": "disks",
    "bucket": "buckets",
}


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
    machines: list[tuple[Part, Machine]] = field(default_factory=list)
    queued: list[QueuedResource] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    disks: list[Disk] = field(default_factory=list)
    buckets: list[BucketInfo] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def has_every_machine(self) -> bool:
        return not any(gap.kind in PARTS for gap in self.gaps)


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

    def machines(part: Part, call: Callable[[], Listing]) -> None:
        listing = listed(part, lambda: ((answer := call()).machines, answer.unreachable))
        found.machines.extend([(part, machine) for machine in listing])

    def queued_in(zone: str) -> list[QueuedResource]:
        return listed("queued", partial(cloud.tpu.queued, zone), zone)

    def of_tpu() -> None:
        machines("tpu", cloud.tpu.list)
        zones = listed("queued", lambda: (cloud.tpu.zones(), ()))
        found.queued = [request for some in side_by_side(queued_in, zones) for request in some]

    def of_compute() -> None:
        machines("vm", cloud.compute.list)
        found.groups = listed("group", cloud.compute.groups)
        found.disks = listed("disk", cloud.compute.disks)

    def of_storage() -> None:
        found.buckets = listed("bucket", lambda: (cloud.storage.list(), ()))

    # Each client is imported here, since imports that race in threads can deadlock.
    _ = cloud.tpu, cloud.compute, cloud.storage
    side_by_side(lambda lister: lister(), (of_tpu, of_compute, of_storage))
    found.gaps.sort(key=lambda gap: (list(PLURALS).index(gap.kind), gap.zone or ""))
    return found
