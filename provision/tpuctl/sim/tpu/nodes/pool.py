"""All nodes, direct or queued, with the quota, reservations and disks that they use.

Guesses: reserved slices also use the on-demand quota, nodes and queued resources share one rate
limit, and a bad data disk fails the call but a forbidden external IP only the operation.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from tpuctl.sim.core.errors import ApiError, already_exists
from tpuctl.sim.core.ids import PROJECT_NUMBER
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.core.quotas import Demand, regional
from tpuctl.sim.core.stale_reads import StaleReads
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.errors import bad_request
from tpuctl.sim.tpu.nodes import data_disks
from tpuctl.sim.tpu.nodes.node import Node
from tpuctl.sim.tpu.nodes.spec import NodeSpec
from tpuctl.sim.tpu.operations import Operation

_NO_RESERVATION = Failure(
    9, "Insufficient reserved capacity. Contact customer support to increase your reservation."
)
_NO_ADDRESSES = Failure(8, "You have reached IN_USE_ADDRESSES limit.")
_NO_EXTERNAL_IPS = Failure(
    9, f"Constraint constraints/compute.vmExternalIpAccess violated for project {PROJECT_NUMBER}."
)


class Pool:
    def __init__(self, fleet: Fleet) -> None:
        self.nodes: dict[str, Node] = {}
        self.reads = StaleReads(fleet.cloud)
        self.closed_zones: set[str] = set()
        self.creates_per_minute = math.inf
        self._fleet = fleet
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
        if problem := self._fleet.memory_problem(spec.size.hosts):
            raise ApiError(400, problem, grpc="FAILED_PRECONDITION")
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
        if not self._cloud.quotas.allows(_addresses(spec)):
            return _NO_ADDRESSES
        if spec.scheduled("reserved") and not self._fleet.reservations.hold(
            spec.name, spec.zone, spec.size.name, spec.reservation
        ):
            return _NO_RESERVATION
        return None

    def create(
        self,
        spec: NodeSpec,
        operation: Operation,
        *,
        demands: Sequence[Demand] = (),
        after_deletion: Callable[[], None] = lambda: None,
    ) -> Node:
        cloud = self._cloud
        node = Node(
            self._fleet, spec, operation, partial(self._on_deleted, spec.name, after_deletion)
        )
        self.nodes[node.name] = node
        cloud.quotas.hold(node.name, demands if operation.failure else [*demands, _addresses(spec)])
        for disk in spec.body.get("dataDisks", ()):
            self._fleet.disks.attach(disk["sourceDisk"], node.name, disk["mode"])
        latency = cloud.latencies["nodes.create"]
        self.reads.record_change(node.name, before=None, latency=latency)
        cloud.after(latency, node.finish_creation)
        operation.record("creating")
        return node

    def delete(self, node: Node, operation: Operation) -> None:
        latency = self._cloud.latencies["nodes.delete"]
        self.reads.record_change(node.name, before=node.body(), latency=latency)
        node.begin_deletion()
        self._cloud.after(latency, partial(node.finish_deletion, operation))
        operation.record("deleting")

    def _on_deleted(self, name: str, after_deletion: Callable[[], None]) -> None:
        del self.nodes[name]
        self._cloud.quotas.release(name)
        self._fleet.reservations.release(name)
        self._fleet.disks.detach(name)
        after_deletion()

    def _disk_problem(self, spec: NodeSpec) -> str | None:
        return data_disks.problem(self._fleet.disks, spec.body.get("dataDisks", []), spec.size)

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


def _addresses(spec: NodeSpec) -> Demand:
    return regional("IN_USE_ADDRESSES", spec.zone, spec.size.hosts * spec.external_ips)
