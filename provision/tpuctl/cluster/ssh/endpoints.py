"""Where each host of a slice, or the controller, can be reached, however it was made."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.ssh.access import Addresses, Server
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.parallel import aside
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord, Role
from tpuctl.protocol.hosts import CONFIG_KEY, ID_LABEL, SSH_PORT, HostRecord, read_hosts
from tpuctl.resources.machines import NOUNS
from tpuctl.session import Session

_STOPPED = ("PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "SUSPENDED", "DELETING")


@dataclass(frozen=True)
class Seat:
    server: Server
    index: int
    """Which of the server's hosts it is."""
    port: int
    instance: str
    """Its VM's name, if that is known."""
    guessed: bool = False
    """No agent has said which worker this VM is."""

    @property
    def addresses(self) -> Addresses:
        return self.server.hosts[self.index]

    @property
    def machine(self) -> str:
        return f"{self.server.id}/{self.index}"


@dataclass(frozen=True)
class Whereabouts:
    record: ClusterRecord
    resource: ResourceRecord
    count: int
    seats: Mapping[int, Seat]
    """By worker, for those that Google gives an address."""


def locate(session: Session, ref: ClusterRef, role: Role) -> Whereabouts:
    """The record in `ref` is tried first, and read again only if its machine is no longer there."""
    try:
        return _locate(session, ref, role)
    except errors.NoCluster:
        return _locate(session, discovery.with_record(session, ref), role)


def stopped(record: ClusterRecord, role: Role, server: Server | None) -> errors.NoCluster | None:
    if server and server.state not in _STOPPED:
        return None
    spec = record.spec(role)
    spot = spec is not None and spec.capacity in ("spot", "preemptible")
    cause = f"Google reports {server.name} as {server.state}." if server else "It is gone."
    if spot and not (server and server.state == "PREEMPTED"):
        cause += " It has most likely been preempted."
    return errors.NoCluster(
        f"The {NOUNS[role]} of cluster {record.name} is not running.",
        cause=cause,
        remedy=f"`tpuctl status -n {record.name}` shows whether another is on its way. "
        "If not, run your `tpuctl up` again.",
    )


def _locate(session: Session, ref: ClusterRef, role: Role) -> Whereabouts:
    record = ref.require_record()
    spec, resource = record.spec(role), record.resource(role)
    if record.tombstone or not spec or not resource:
        raise _lacking(record, role)
    reports = aside(lambda: _reports(session, ref, resource))
    servers = _servers(session, record, resource)
    if all(stopped(record, role, server) for server in servers):
        loss = stopped(record, role, next(iter(servers), None))
        raise loss if loss and (servers or resource.ready_at) else _lacking(record, role)
    heard = reports.result()
    if resource.provisioner == "group":
        seats = _group_seats(servers, heard, spec.hosts)
    else:
        seats = {n: _seat(servers[0], n, heard.get(n)) for n in range(len(servers[0].hosts))}
    seats = {worker: seat for worker, seat in seats.items() if seat.addresses.internal}
    if not seats:
        raise _lacking(record, role)
    return Whereabouts(record, resource, spec.hosts, seats)


def _servers(session: Session, record: ClusterRecord, resource: ResourceRecord) -> list[Server]:
    api = session.cloud.access
    if resource.provisioner == "group":
        labelled = api.instances(resource.zone, ID_LABEL, record.id)
        return [vm for vm in labelled if re.fullmatch(rf"{resource.name}-[a-z0-9]+", vm.name)]
    found = api.get(
        "instance" if resource.provisioner == "instance" else "node", resource.zone, resource.name
    )
    # A key may be added to it, and nothing is changed on a name match alone.
    ours = found and (
        found.labels.get(ID_LABEL) == record.id
        or record.id in (found.metadata or {}).get(CONFIG_KEY, "")
    )
    return [found] if found and ours else []


def _reports(session: Session, ref: ClusterRef, resource: ResourceRecord) -> dict[int, HostRecord]:
    """SSH is how people find out why agents are silent, so it must do without them."""
    try:
        return {
            host.worker: host for host in read_hosts(session.store(ref.location), resource.name)
        }
    except (errors.TpuctlError, BadRecord):
        return {}


def _seat(server: Server, index: int, heard: HostRecord | None, *, guessed: bool = False) -> Seat:
    instance = server.name if server.kind == "instance" else heard.instance if heard else ""
    return Seat(server, index, heard.ssh_port if heard else SSH_PORT, instance, guessed)


def _group_seats(
    servers: Sequence[Server], heard: Mapping[int, HostRecord], count: int
) -> dict[int, Seat]:
    unclaimed = {vm.name: vm for vm in sorted(servers, key=lambda vm: vm.name) if vm.hosts}
    seats = {
        worker: _seat(unclaimed.pop(host.instance), 0, host)
        for worker, host in heard.items()
        if host.instance in unclaimed
    }
    # A worker whose VM is known, and gone, must not be given another's.
    free = (n for n in range(count) if n not in heard or not heard[n].instance)
    rest = zip(free, unclaimed.values(), strict=False)
    return seats | {n: _seat(vm, 0, None, guessed=True) for n, vm in rest}


def _lacking(record: ClusterRecord, role: Role) -> errors.NoCluster:
    name, noun = record.name, "TPU" if role == "tpu" else "controller"
    if record.tombstone:
        cause = f"It has ended: {record.tombstone.reason.rstrip('.')}."
        remedy = "Make another with `tpuctl up`."
    elif record.spec(role):
        cause = (role == "tpu" and record.lost) or "It is not up yet."
        remedy = f"`tpuctl status -n {name}` shows how far it is."
    else:
        cause = (role == "tpu" and record.lost) or "It was not asked for, or has been deleted."
        remedy = f"Add one with `tpuctl create-{role} -n {name}`."
    return errors.NoCluster(f"Cluster {name} has no {noun}.", cause=cause, remedy=remedy)
