"""Finds the address and SSH port of each host of a slice, or of the controller."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.models import Attributes, HostAddress, Machine
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.parallel import in_background
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.hosts import (
    CONFIG_KEY,
    GUEST_NAMESPACE,
    GUEST_SSH_PORT_KEY,
    ID_LABEL,
    SSH_PORT,
    HostRecord,
    read_hosts,
)
from tpuctl.protocol.machine_spec import SliceId, role_of_slice, slice_index
from tpuctl.resources.machines import NOUNS
from tpuctl.session import Session

_STOPPED = ("PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "SUSPENDED", "DELETING")


@dataclass(frozen=True)
class Host:
    machine: Machine
    index: int
    """Which of the machine's hosts it is. A VM has only one."""
    port: int
    instance: str
    """Its VM's name, if that is known."""
    guessed: bool = False
    """No agent has reported which worker this VM is."""

    @property
    def address(self) -> HostAddress:
        return self.machine.addresses[self.index]

    @property
    def id(self) -> str:
        return host_id(self.machine, self.index)


@dataclass(frozen=True)
class HostMap:
    record: ClusterRecord
    resource: ResourceRecord
    count: int
    hosts: Mapping[int, Host]
    """By worker, for those that have an address."""
    key_comment: str = ""
    """For an SSH key that a login adds, in place of the user's name."""


def host_id(machine: Machine, index: int) -> str:
    return f"{machine.id}/{index}"


def locate(session: Session, ref: ClusterRef, slice_id: SliceId) -> HostMap:
    """The record in `ref` is tried first, and read again only if its machine is no longer there."""
    try:
        return locate_as_recorded(session, ref, slice_id)
    except errors.NoCluster:
        return locate_as_recorded(session, lookup.with_record(session, ref), slice_id)


def of_adopted(session: Session, cluster: str, node: Machine) -> HostMap:
    """The hosts of a TPU that may have no agent, for a cluster that may have no record."""
    published: Attributes = []
    with contextlib.suppress(errors.PermissionDenied, errors.Rejected):
        published = session.cloud.tpu.guest_attributes(node.zone, node.name, GUEST_NAMESPACE)
    texts = (attributes.get(GUEST_SSH_PORT_KEY, "") for attributes in published)
    ports = {n: int(text) for n, text in enumerate(texts) if re.fullmatch(r"[0-9]{1,5}", text)}
    hosts = {n: Host(node, n, ports.get(n, SSH_PORT), "") for n in range(len(node.addresses))}
    record = ClusterRecord(cluster, "", session.cloud.project, "", "", 0.0, "")
    resource = ResourceRecord("tpu", f"{node.name}-{node.id}", node.zone, node.type, 0.0, 0.0, 0.0)
    return HostMap(record, resource, len(hosts), hosts, claims.key_comment(session, cluster))


def reread(session: Session, machine: Machine) -> Machine | None:
    return session.cloud.hosts_api(machine.provisioner).get(machine.zone, machine.name)


def stopped_error(
    record: ClusterRecord, slice_id: SliceId, machine: Machine | None
) -> errors.NoCluster | None:
    if machine and machine.state not in _STOPPED:
        return None
    spec = record.spec(slice_id)
    spot = spec is not None and spec.capacity in ("spot", "preemptible")
    cause = (
        f"Google reports {machine.name} as {machine.state}." if machine else "It no longer exists."
    )
    if spot and not (machine and machine.state == "PREEMPTED"):
        cause += " It was probably preempted."
    return errors.NoCluster(
        f"{_title(record, slice_id)} of cluster {record.name} is not running.",
        cause=cause,
        remedy=f"`tpuctl status -n {record.name}` shows whether it is being replaced. "
        "If not, run `tpuctl up` again.",
    )


def locate_as_recorded(session: Session, ref: ClusterRef, slice_id: SliceId) -> HostMap:
    record = ref.require_record()
    spec, resource = record.spec(slice_id), record.resource(slice_id)
    if record.tombstone or not spec or not resource or record.status(slice_id).released:
        raise _no_machine(record, slice_id)
    if record.external:
        # Nothing on the TPU shows that it is the cluster's, and a job could name another.
        Integrity.of(session, ref).require(record)
    pending = in_background(lambda: _heartbeats(session, ref, resource))
    machines = _machines(session, record, resource)
    if all(stopped_error(record, slice_id, machine) for machine in machines):
        error = stopped_error(record, slice_id, next(iter(machines), None))
        raise error if error and (machines or resource.ready_at) else _no_machine(record, slice_id)
    heartbeats = pending.result()
    if resource.provisioner == "group":
        hosts = _group_hosts(machines, heartbeats, spec.hosts)
    else:
        (machine,) = machines
        hosts = {n: _host(machine, n, heartbeats.get(n)) for n in range(len(machine.addresses))}
    hosts = {worker: host for worker, host in hosts.items() if host.address.internal}
    if not hosts:
        raise _no_machine(record, slice_id)
    return HostMap(record, resource, spec.hosts, hosts)


def _machines(session: Session, record: ClusterRecord, resource: ResourceRecord) -> list[Machine]:
    if external := record.external:
        node = session.cloud.tpu.get(resource.zone, external.name)
        return [node] if node and node.id == external.id else []
    if resource.provisioner == "group":
        labeled = session.cloud.compute.with_label(resource.zone, ID_LABEL, record.id)
        return [vm for vm in labeled if re.fullmatch(rf"{resource.name}-[a-z0-9]+", vm.name)]
    found = session.cloud.hosts_api(resource.provisioner).get(resource.zone, resource.name)
    # An SSH key may be added to it, so a matching name is not enough.
    ours = found and (
        found.labels.get(ID_LABEL) == record.id or record.id in found.metadata.get(CONFIG_KEY, "")
    )
    return [found] if found and ours else []


def _heartbeats(
    session: Session, ref: ClusterRef, resource: ResourceRecord
) -> dict[int, HostRecord]:
    """People use SSH to find out why agents send no heartbeat, so it must work without them."""
    try:
        return {
            host.worker: host for host in read_hosts(session.store(ref.location), resource.name)
        }
    except (errors.TpuctlError, BadRecord):
        return {}


def _host(machine: Machine, index: int, beat: HostRecord | None, *, guessed: bool = False) -> Host:
    instance = (beat.instance if beat else "") if machine.is_node else machine.name
    return Host(machine, index, beat.ssh_port if beat else SSH_PORT, instance, guessed)


def _group_hosts(
    machines: Sequence[Machine], heartbeats: Mapping[int, HostRecord], count: int
) -> dict[int, Host]:
    unassigned = {vm.name: vm for vm in sorted(machines, key=lambda vm: vm.name) if vm.addresses}
    hosts = {
        worker: _host(unassigned.pop(beat.instance), 0, beat)
        for worker, beat in heartbeats.items()
        if beat.instance in unassigned
    }
    # A worker whose VM is known, and gone, must not be given another's.
    free = (n for n in range(count) if n not in heartbeats or not heartbeats[n].instance)
    rest = zip(free, unassigned.values(), strict=False)
    return hosts | {n: _host(vm, 0, None, guessed=True) for n, vm in rest}


def _in_pool(record: ClusterRecord, slice_id: SliceId) -> bool:
    return role_of_slice(slice_id) == "tpu" and len(record.tpu_specs) > 1


def _title(record: ClusterRecord, slice_id: SliceId) -> str:
    if _in_pool(record, slice_id):
        return f"Slice {slice_index(slice_id)}"
    return f"The {NOUNS[role_of_slice(slice_id)]}"


def _no_machine(record: ClusterRecord, slice_id: SliceId) -> errors.NoCluster:
    role = role_of_slice(slice_id)
    name, noun = record.name, "TPU" if role == "tpu" else "controller"
    lost = record.lost if role == "tpu" else ""
    if record.tombstone:
        cause = f"The cluster has ended: {record.tombstone.reason.rstrip('.')}."
        adopt = f" -n {name} --adopt {record.external.name}" if record.external else ""
        remedy = f"Create a new one with `tpuctl up{adopt}`."
    elif _in_pool(record, slice_id):
        return _absent_slice(record, slice_id)
    elif record.spec(role):
        cause = lost or f"The {noun} is not ready yet."
        remedy = f"`tpuctl status -n {name}` shows its progress."
    else:
        cause = lost or f"The {noun} was never created, or has been deleted."
        remedy = f"Add one with `tpuctl create-{role} -n {name}`."
    return errors.NoCluster(f"Cluster {name} has no {noun}.", cause=cause, remedy=remedy)


def _absent_slice(record: ClusterRecord, slice_id: SliceId) -> errors.NoCluster:
    name, number, status = record.name, slice_index(slice_id), record.status(slice_id)
    up = {slice_index(tpu.slice_id) for tpu in record.tpus if tpu.phase == "ready"} - {number}
    remedy = f"Use {numbered('slice', up)} instead. " if up else ""
    if status.released:
        cause = (
            f"{status.lost} It is not replaced".strip()
            if status.lost
            else "It was released, and is not created again"
        )
        cause += " until a run needs it."
        remedy += (
            f"`tpuctl up -n {name}` brings it back now, and `tpuctl fetch -n {name} --work "
            f"--slice {number}` downloads its saved files."
        )
    else:
        cause = status.lost or "It is not ready yet."
        remedy += f"`tpuctl status -n {name}` shows its progress."
    return errors.NoCluster(
        f"Slice {number} of cluster {name} is not up.", cause=cause, remedy=remedy
    )
