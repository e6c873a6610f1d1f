"""All nodes, direct or queued, and whether the project has room for another.

Guesses: reserved slices also use the on-demand quota, nodes and queued resources share one rate
limit, and a bad data disk fails the call but a forbidden external IP only the operation.
"""

import math
from collections import deque
from collections.abc import Callable

from tpuctl.sim.core.call import last_segment
from tpuctl.sim.core.capacity import Demand
from tpuctl.sim.core.errors import ApiError, already_exists, bad_request
from tpuctl.sim.core.ids import PROJECT_NUMBER
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.core.resources import Table
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.catalog import Size
from tpuctl.sim.tpu.nodes.node import Node
from tpuctl.sim.tpu.nodes.spec import NodeSpec

_NO_RESERVATION = Failure(
    9, "Insufficient reserved capacity. Contact customer support to increase your reservation."
)
_NO_ADDRESSES = Failure(8, "You have reached IN_USE_ADDRESSES limit.")
_NO_EXTERNAL_IPS = Failure(
    9, f"Constraint constraints/compute.vmExternalIpAccess violated for project {PROJECT_NUMBER}."
)


class Pool:
    def __init__(self, fleet: Fleet) -> None:
        self.nodes = Table[Node](fleet.cloud)
        self.closed_zones: set[str] = set()
        self.creates_per_minute = math.inf
        self.fleet = fleet
        self._cloud = fleet.cloud
        self._creates: deque[float] = deque()

    def count_create(self) -> None:
        while self._creates and self._creates[0] <= self._cloud.now - 60:
            self._creates.popleft()
        if len(self._creates) >= self.creates_per_minute:
            raise ApiError(
                429,
                "Quota exceeded for quota metric 'tpu.googleapis.com/qps/create' and limit "
                "'Maximum number of CreateNode requests per minute' of service "
                f"'tpu.googleapis.com' for consumer 'project_number:{PROJECT_NUMBER}'.",
            )
        self._creates.append(self._cloud.now)

    def check_available(
        self, spec: NodeSpec, cores: Demand, check_names: Callable[[], None]
    ) -> None:
        """Raise unless the name, the quota, the disks and this computer's memory are available."""
        self._check_project(spec, cores, check_names)
        self.fleet.check_memory(spec.size.hosts)
        # Check again, because checking the hosts released the lock.
        self._check_project(spec, cores, check_names)

    def zone_failure(self, spec: NodeSpec) -> Failure | None:
        if spec.zone not in self.closed_zones:
            return None
        return Failure(
            7,
            "User does not have permission to submit requests for accelerator type "
            f'"{spec.size.name}" in location "{spec.zone}".',
        )

    def try_reserve(self, spec: NodeSpec) -> Failure | None:
        """Return why the node cannot be created, or else claim its reservation."""
        if problem := self._disk_problem(spec):
            return Failure(3, bad_request(problem).message)
        if spec.external_ips and not self._cloud.networks.external_ips_allowed:
            return _NO_EXTERNAL_IPS
        if not self._cloud.quotas.allows(spec.addresses):
            return _NO_ADDRESSES
        if spec.scheduled("reserved") and not self._cloud.reservations.hold(
            spec.name, spec.zone, spec.size.name, spec.reservation
        ):
            return _NO_RESERVATION
        return None

    def _disk_problem(self, spec: NodeSpec) -> str | None:
        """Return why the node's data disks cannot be attached now, if so."""
        disks, size = self.fleet.disks, spec.size
        for disk in spec.body.get("dataDisks", ()):
            name = disk["sourceDisk"]
            if name not in disks.by_name:
                return f'The field "SourceDisk" cannot be "{name}": requested resource not found'
            kind = last_segment(disks.by_name[name].get("type", ""))
            if not _supports(size, kind):
                return f'A disk of type "{kind}" cannot be attached to "{size.name}".'
            if conflict := disks.conflict(name, disk["mode"], machines=size.hosts):
                return conflict
        return None

    def _check_project(
        self, spec: NodeSpec, cores: Demand, check_names: Callable[[], None]
    ) -> None:
        check_names()
        if spec.name in self.nodes:
            raise already_exists("tpu", spec.name)
        if problem := self._disk_problem(spec):
            raise bad_request(problem)
        if self._cloud.quotas.allows(cores):
            return
        limit = f"{self._cloud.quotas.limit(cores)} in zone {cores.place}"
        violation = {
            "subject": f"project:{PROJECT_NUMBER}",
            "description": f"Quota '{cores.metric}' exhausted. Limit {limit}",
        }
        detail = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}
        message = f"Quota limit '{cores.metric}' has been exceeded. Limit: {limit}."
        raise ApiError(429, message, details=[detail])


def _supports(size: Size, kind: str) -> bool:
    """Google names only pd-balanced; we accept any Persistent Disk."""
    if size.family.type == "V6E":
        return kind in ("hyperdisk-balanced", "hyperdisk-ml")
    if kind == "hyperdisk-ml":
        return size.family.type in ("V5LITE_POD", "V5P")
    return kind.startswith("pd-")
