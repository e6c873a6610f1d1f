"""The status of one slice's machine, or of the controller VM, and of its hosts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from tpuctl.cluster.cost import with_end_times
from tpuctl.errors import TpuctlError
from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import HEARTBEAT_TIMEOUT_SECONDS, HostRecord, read_hosts
from tpuctl.protocol.work_summary import WorkSummary
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session

State = Literal[
    "starting", "ready", "degraded", "recovering", "lost", "stopping", "ended", "unknown"
]

_UNBILLED = ("ABSENT", "ACCEPTED", "WAITING_FOR_RESOURCES", "PENDING")


@dataclass(frozen=True)
class HostStatus:
    worker: int
    state: str
    """"waiting", "booting", "installing", "ready", "failed", "silent" or "gone"."""
    address: str = ""
    heard_at: float | None = None
    problem: str = ""
    use: str = ""
    """What makes it active outside a run, such as typing in a terminal."""
    work: WorkSummary = field(default_factory=WorkSummary)
    """What is saved of its `~/work`, and what is not."""
    used_at: float | None = None
    """When it was last active, in a run or not."""


@dataclass(frozen=True)
class MachineStatus:
    name: str
    zone: str
    type: str
    state: str
    """As Google reports it; "ABSENT" if it is not there, "UNKNOWN" if Google did not answer."""
    health: State
    hourly_price: float
    price_note: str
    hosts: tuple[HostStatus, ...]
    problem: str = ""
    adopted: bool = False

    @property
    def bills(self) -> bool:
        return self.health != "lost" and self.state not in _UNBILLED


def observe(
    session: Session, store: Store, record: ClusterRecord, resource: ResourceRecord
) -> MachineStatus:
    spec, client = record.spec(resource.slice_id), ResourceClient(session.cloud, record, resource)
    kind, note = (spec.machine, resource.price_note) if spec else ("", "")
    base = MachineStatus(
        resource.name, resource.zone, kind, "UNKNOWN", "unknown", resource.hourly, note, ()
    )
    try:
        seen = client.observe()
        heartbeats = {host.worker: host for host in read_hosts(store, resource.name)}
    except TpuctlError as error:
        return replace(base, problem=error.cause)
    gone = resource.ready_at is not None and (seen is None or seen.phase in ("lost", "deleting"))
    now = session.clock.time()
    hosts = tuple(
        _host(w, heartbeats.get(w), now, gone=gone) for w in range(spec.hosts if spec else 0)
    )
    if resource.ready_at is None and (seen is None or seen.phase in ("waiting", "prepared")):
        hosts = tuple(replace(host, state="waiting") for host in hosts)
    healthy = seen is not None and seen.phase == "ready" and all(h.state == "ready" for h in hosts)
    if seen and seen.phase == "ready" and not healthy:
        hosts = _with_boot_errors(client, hosts)
    health: State = "ready" if healthy else "degraded" if resource.reported else "starting"
    if gone or resource.retired:
        stopped = seen is None or seen.stopped_billing or (gone and resource.ended_at)
        health = "lost" if stopped else "stopping"
    state = seen.state if seen else "ABSENT"
    return replace(base, state=state, health=health, hosts=hosts, problem=resource.retired or "")


def as_billed(
    record: ClusterRecord, machines: Iterable[MachineStatus], now: float
) -> ClusterRecord:
    """With the end times of the machines that were lost while nothing was there to record it."""
    lost = (machine for machine in machines if machine.health == "lost")
    beats = {m.name: [host.heard_at for host in m.hosts if host.heard_at] for m in lost}
    return with_end_times(record, beats, now)


def _host(worker: int, heartbeat: HostRecord | None, now: float, *, gone: bool) -> HostStatus:
    if heartbeat is None:
        return HostStatus(worker, "gone" if gone else "booting")
    state = (
        "gone"
        if gone
        else "silent"
        if now > heartbeat.at + HEARTBEAT_TIMEOUT_SECONDS
        else heartbeat.state
    )
    use = "" if state in ("gone", "silent") else heartbeat.use
    status = HostStatus(worker, state, heartbeat.address, heartbeat.at, heartbeat.problem, use)
    return replace(status, work=heartbeat.work, used_at=heartbeat.used_at or None)


def _with_boot_errors(
    client: ResourceClient, hosts: tuple[HostStatus, ...]
) -> tuple[HostStatus, ...]:
    try:
        problems = client.boot_errors()
    except TpuctlError:
        return hosts
    return tuple(replace(host, problem=problems.get(host.worker, host.problem)) for host in hosts)
