"""Lists everything in the project that bills or holds quota, and what could not be listed."""

from dataclasses import dataclass, field

from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import BucketInfo, Disk, Machine
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster.listing import Gap, Kind, Lister
from tpuctl.cluster.secrets import store
from tpuctl.parallel import parallel_map
from tpuctl.resources.kinds import ResourceKind
from tpuctl.resources.machines import cluster_id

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
    found, lister = Inventory(), Lister(cloud)

    def add(kind: Kind, machines: list[Machine]) -> None:
        # Templates and policies are free, so only those that tpuctl created are of interest.
        free = kind in ("policy", "template")
        found.machines.extend([(kind, m) for m in machines if not free or cluster_id(m)])

    def of_tpu() -> None:
        add("tpu", lister.machines("tpu", cloud.tpu.list))
        add("queued", lister.queued_resources())

    def of_compute() -> None:
        add("vm", lister.machines("vm", cloud.compute.list))
        add("group", lister.machines("group", cloud.groups.list))
        add("policy", lister.machines("policy", cloud.groups.policies.list))
        add("template", lister.machines("template", cloud.groups.templates.list))
        found.disks = lister.items("disk", cloud.compute.disks)

    def of_storage() -> None:
        found.buckets = lister.buckets()

    def of_secrets() -> None:
        found.secrets = lister.items("secret", lambda: (store.list_all(cloud), ()))

    # Imported here, since imports that race in threads can deadlock.
    _ = cloud.setup
    parallel_map(lambda task: task(), (of_tpu, of_compute, of_storage, of_secrets))
    found.gaps = lister.failed + lister.unreachable
    found.gaps.sort(key=lambda gap: (list(PLURALS).index(gap.kind), gap.zone or ""))
    return found
