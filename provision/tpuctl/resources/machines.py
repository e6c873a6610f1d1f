"""Observes, creates and deletes a TPU or the controller VM, which may be several resources."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import FAILING, Machine, Operation
from tpuctl.errors import TpuctlError
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket.codec import BadRecord, decode
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import (
    CONFIG_KEY,
    GUEST_NAMESPACE,
    GUEST_PROBLEM_KEY,
    BootError,
    HostConfig,
)
from tpuctl.protocol.machine_spec import MachineSpec, Role
from tpuctl.resources import bucket, labels
from tpuctl.resources.kinds import Phase, ResourceKind, api_of, kinds_of, phase_of
from tpuctl.resources.machine_request import create_request

NOUNS: Mapping[str, str] = {"tpu": "TPU", "vm": "VM"}


@dataclass(frozen=True)
class Observed:
    phase: Phase
    state: str
    """As Google reports it."""
    ours: bool
    kind: ResourceKind = "node"
    delete_blocked: bool = False
    """Google is known to refuse a delete in this state."""
    error: TpuctlError | None = field(default=None, compare=False)

    @property
    def stopped_billing(self) -> bool:
        return self.phase == "lost" and self.state != FAILING


@dataclass(frozen=True)
class ResourceClient:
    cloud: Cloud
    record: ClusterRecord
    resource: ResourceRecord

    def observe(self) -> Observed | None:
        """Read the kind that was created last. None only if the API says that it does not exist."""
        if self.resource.provisioner == "adopted":
            return self._get_adopted()
        seen = self._get(self._kind)
        if seen and seen.kind == "queued":
            seen = replace(seen, delete_blocked=seen.state in ("PROVISIONING", "SUSPENDING"))
            if seen.state in ("ACTIVE", "PROVISIONING") and (node := self._get("node")):
                return replace(seen, phase=node.phase, state=node.state)
        return seen

    def remainder(self) -> Observed | None:
        """When that kind does not exist: the next of our resources to delete, if any."""
        found = map(self._get, kinds_of(self.resource)[1:])
        return next((seen for seen in found if seen and seen.ours), None)

    def creation(self, spec: MachineSpec, location: Location) -> Callable[[], str]:
        """Do the slow preparation, and return the function that sends the create."""
        request = create_request(self.record, spec, self.resource, location)
        return api_of(self.cloud, self._kind).creation(request)

    def delete(self, kind: ResourceKind) -> str | None:
        return api_of(self.cloud, kind).delete(self.resource.zone, self.resource.name)

    def operation(self, name: str, verb: Literal["create", "delete"]) -> Operation:
        resource, api = self.resource, self.cloud.hosts_api(self.resource.provisioner)
        action = f"{verb} {NOUNS[resource.role]} {resource.name} in {resource.zone}"
        return api.operation(resource.zone, name, action, creating=verb == "create")

    def boot_errors(self, since: float = 0.0) -> dict[int, str]:
        """Why agents cannot use the bucket, by worker. A living one repeats it every minute."""
        errors = map(BootError.parse, self.guest_attribute(GUEST_PROBLEM_KEY))
        return {c.worker: c.problem for c in errors if c and c.problem and c.at >= since}

    def guest_attribute(self, key: str) -> list[str]:
        """One of our guest attributes, from every host that has set it."""
        provisioner, zone, name = self.resource.provisioner, self.resource.zone, self.resource.name
        if provisioner == "adopted":
            # Its agents leave the owner's guest attributes alone.
            return []
        api = self.cloud.hosts_api(provisioner)
        answers = parallel_map(
            lambda host: api.guest_attributes(zone, host, GUEST_NAMESPACE),
            self.cloud.groups.members(zone, name) if provisioner == "group" else [name],
        )
        return [host[key] for hosts in answers for host in hosts if key in host]

    @property
    def _kind(self) -> ResourceKind:
        return kinds_of(self.resource)[0]

    def _get_adopted(self) -> Observed | None:
        """Never `ours`, which is what every deletion requires."""
        external = self.record.external
        node = self.cloud.tpu.get(self.resource.zone, external.name) if external else None
        if not (node and external and node.id == external.id):
            return None
        stopped = node.state in ("STOPPING", "STOPPED")
        return Observed("lost" if stopped else phase_of("node", node.state), node.state, ours=False)

    def _get(self, kind: ResourceKind) -> Observed | None:
        machine = api_of(self.cloud, kind).get(self.resource.zone, self.resource.name)
        if machine is None:
            return None
        phase, ours = phase_of(kind, machine.state), cluster_id(machine) == self.record.id
        return Observed(phase, machine.state, ours, kind, error=machine.error)


def config_of(machine: Machine) -> HostConfig | None:
    try:
        config = decode(HostConfig, machine.metadata[CONFIG_KEY], machine.name)
    except (KeyError, BadRecord):
        return None
    # A job can make a machine, and `down --purge` empties the folder that its config names.
    return config if bucket.is_place_of(config.location, config.cluster) else None


def cluster_id(machine: Machine) -> str | None:
    """The cluster that made it, by its label or, if someone has replaced the labels, its config."""
    config = config_of(machine)
    if config and config.resource != machine.root:
        # Someone's copy of our machine, as the console's "create similar" makes, labels and all.
        return None
    return machine.labels.get(labels.ID) or (config.cluster_id if config else None)


def role_of(machine: Machine) -> Role:
    """For one of our machines. A single instance can be a TPU or the controller."""
    config = config_of(machine)
    if machine.provisioner != "instance":
        return "tpu"
    return config.role if config else "tpu" if re.search(r"-tpu\d*-[^-]*$", machine.name) else "vm"


def untracked(machine: Machine) -> ResourceRecord:
    """A record for deleting the TPU or VM that this is part of, when none is stored."""
    config, provisioner = config_of(machine), machine.provisioner
    zone = config.zone if config else machine.zone
    blank = ResourceRecord(role_of(machine), machine.root, zone, machine.type, 0.0, 0.0, 0.0)
    # A policy is regional and a template global, so of those alone no group can be looked for.
    stage = 0 if zone == "global" else 1 if zone.count("-") < 2 else 2
    return replace(
        blank, answered=True, provisioner=provisioner, stage=stage if provisioner == "group" else 0
    )
