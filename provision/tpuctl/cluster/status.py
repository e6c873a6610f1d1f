"""Builds a cluster's status from its record, Google's APIs and its hosts' heartbeats."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypeVar

from tpuctl.cluster import cost
from tpuctl.cluster.cost import LimitStatus, Spend
from tpuctl.cluster.limits import IdleChecker
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.runs.readiness import as_stranded
from tpuctl.errors import TpuctlError
from tpuctl.parallel import Once, parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Entry, Store, Stored
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord, Role
from tpuctl.protocol.hosts import HEARTBEAT_TIMEOUT_SECONDS, HostRecord, read_hosts
from tpuctl.protocol.limits import Activity, expired, read_activity
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.manifests import FOLDERS
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.protocol.work_summary import WorkSummary
from tpuctl.resources.machines import ResourceClient
from tpuctl.runs.info import RunInfo, checkpoint_warning, describe
from tpuctl.session import Session

T = TypeVar("T")


class _CachedStore:
    """A read-only `Store` that caches its results and its errors."""

    def __init__(self, store: Store) -> None:
        self._store, self._once = store, Once()
        self.location = store.location

    def read(self, path: str) -> Stored | None:
        return self._once(path, lambda: self._store.read(path))

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        return self._once((prefix, start), lambda: self._store.entries(prefix, start=start))

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        raise TypeError("a cached store would not see its own write")

    def delete(self, path: str, *, expect: int | None = None) -> None:
        raise TypeError("a cached store would not see its own delete")


def _with_prefetch(tasks: Sequence[Callable[[], T]], *prefetches: Callable[[], object]) -> list[T]:
    """Return the results of `tasks`, and run `prefetches` in parallel to fill a cache."""
    calls: list[Callable[[], Any]] = [*tasks, *(partial(_quietly, each) for each in prefetches)]
    return parallel_map(lambda call: call(), calls)[: len(tasks)]


def _quietly(prefetch: Callable[[], object]) -> None:
    """The cache raises the error again when the result is used."""
    with contextlib.suppress(TpuctlError, BadRecord):
        prefetch()


State = Literal[
    "starting", "ready", "degraded", "recovering", "lost", "stopping", "ended", "unknown"
]

_UNBILLED = ("ABSENT", "ACCEPTED", "WAITING_FOR_RESOURCES", "PENDING")
_MAX_WARNINGS = 4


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


@dataclass(frozen=True)
class ClusterStatus:
    name: str
    project: str
    state: State
    owner: str
    bucket: str
    url: str
    simulated: bool
    region: str | None = None
    zone: str | None = None
    size: str | None = None
    capacity: str | None = None
    created_at: float | None = None
    hourly_price: float = 0.0
    hosts: tuple[HostStatus, ...] = ()
    """The slice's, in worker order."""
    tpu: MachineStatus | None = None
    vm: MachineStatus | None = None
    run: RunInfo | None = None
    """The one in progress, else the latest."""
    spend: Spend = field(default_factory=Spend)
    limits: tuple[LimitStatus, ...] = ()
    ended_at: float | None = None
    reason: str = ""
    """Why it ended, lost its slice, or is in an unknown state."""
    warnings: tuple[str, ...] = ()
    api: str | None = None
    snapshot_at: float | None = None
    """The time of the snapshot that the run would resume from."""
    wait_ends_at: float | None = None
    """When the wait for its first TPU ends."""


def status(session: Session, ref: ClusterRef) -> ClusterStatus:
    record, location = ref.record, ref.location
    base = ClusterStatus(
        ref.name,
        session.cloud.project,
        "unknown" if ref.live else "ended",
        ref.owner,
        location.bucket,
        location.url(),
        session.settings.simulated,
    )
    if record is None:
        problem = ref.problem.cause if ref.problem else "The cluster's record is missing."
        return replace(base, reason=f"{problem} `tpuctl down` deletes what is left.")
    store = _CachedStore(session.store(location))
    statuses = _with_prefetch(
        [partial(_machine, session, store, record, resource) for resource in record.resources],
        *(partial(read_hosts, store, resource.name) for resource in record.resources),
        partial(read_activity, store, record.first_run),
        partial(store.entries, paths.HOSTS),
        partial(_latest_snapshots, store, record.first_run),
    )
    machines = dict(zip((resource.role for resource in record.resources), statuses, strict=True))
    tpu, spec = machines.get("tpu"), record.spec("tpu")
    now = session.clock.time()
    lost = (machine for machine in machines.values() if machine.health == "lost")
    beats = {m.name: [host.heard_at for host in m.hosts if host.heard_at] for m in lost}
    billed = cost.with_end_times(record, beats, now)
    # Hosts that could not reach the bucket enforced a hard limit, and could not record it.
    if {m.state for m in machines.values()} == {"ABSENT"} and (due := expired(record, None, now)):
        record, billed = record.ended(due.reason, due.at), billed.ended(due.reason, due.at)
    activity, run, more, warning = Activity(), None, list[str](), ""
    resumable = None
    try:
        activity, runs = read_activity(store, record.first_run), RunStore(store)
        if record.limits.idle and not record.tombstone:
            activity = IdleChecker(session.cloud, store).read(record, activity, now)
        states = runs.tail(record.first_run)
        for state in [state for state in states if not state.finished][:1] or states[-1:]:
            request = runs.request(state.number)
            run = describe(request, state, record, now) if request else None
            resumable = SavedRun(store, state.number).restorable if state.attempts else None
            more = ["down"] if request and request.down else []
            warning = "" if record.tombstone else checkpoint_warning(store, state, record, now)
    except TpuctlError as error:
        # What bills matters more than what runs, so the rest is still shown.
        activity, warning = Activity(busy=True), error.summary
    billing = [m for m in machines.values() if m.health != "lost" and m.state not in _UNBILLED]
    waiting = spec and record.status("tpu").awaited(now) and not record.tombstone
    health = _state(record, machines, busy=activity.busy)
    no_controller = _controller_gone(record, machines.get("vm"))
    if run and health == "lost" and spec and (no_controller or "vm" not in machines):
        run = as_stranded(run, record)
    reason = _reason(record) or (f"The TPU is {tpu.state}." if tpu and tpu.health == "lost" else "")
    return replace(
        base,
        state=health,
        region=record.region,
        zone=next((machine.zone for machine in (tpu, machines.get("vm")) if machine), None),
        size=spec.machine if spec else None,
        capacity=spec.capacity if spec else None,
        created_at=record.created_at,
        hourly_price=round(sum(machine.hourly_price for machine in billing), 4),
        hosts=tpu.hosts if tpu else (),
        tpu=tpu,
        vm=machines.get("vm"),
        run=run,
        snapshot_at=resumable.at if resumable and resumable.files(*FOLDERS) else None,
        spend=cost.spent(billed, now),
        limits=cost.limits(billed, activity, now, more=more),
        ended_at=record.tombstone.at if record.tombstone else None,
        reason="\n".join(filter(None, (reason, no_controller))),
        warnings=tuple(filter(None, (warning, *_unsaved(machines)))),
        api=spec.api if spec else None,
        wait_ends_at=record.status("tpu").wait_until if spec and waiting and spec.wait else None,
    )


def _latest_snapshots(store: Store, first_run: int) -> None:
    """The latest run is nearly always the one that is shown."""
    for run in RunStore(store).numbers(first_run)[-1:]:
        SavedRun(store, run)


def _unsaved(machines: dict[Role, MachineStatus]) -> list[str]:
    warnings = []
    for role, machine in machines.items():
        for host in machine.hosts:
            where = f"worker {host.worker}" if role == "tpu" else "the controller"
            if host.work.left_out:
                warnings.append(f"Not saved from {where}: {host.work.omission}.")
            if keys := ", ".join(host.work.keys):
                warnings.append(f"Credential files on {where} are not saved: {keys}. Use --secret.")
    return warnings[:_MAX_WARNINGS]


def _state(record: ClusterRecord, machines: dict[Role, MachineStatus], *, busy: bool) -> State:
    if record.tombstone:
        return "ended" if all(m.state == "ABSENT" for m in machines.values()) else "stopping"
    if record.parked:
        return "starting"
    if record.lost and not record.spec("tpu"):
        return "lost"
    for spec in record.specs:
        machine, established = machines.get(spec.role), record.status(spec.slice_id).established
        health = machine.health if machine else "lost" if established else "starting"
        if established and health in ("lost", "stopping", "starting"):
            if spec.role == "tpu":
                supervised = "vm" in machines and not _controller_gone(record, machines["vm"])
                return "recovering" if busy and supervised else "lost"
            # Without its controller a slice still works.
            return "degraded" if "tpu" in machines else "lost"
        if health != "ready":
            # A failed attempt is being deleted, and another will follow.
            return "starting" if not established and health in ("lost", "stopping") else health
    return "ready"


def _controller_gone(record: ClusterRecord, vm: MachineStatus | None) -> str:
    if record.tombstone or not record.status("vm").established:
        return ""
    if vm and vm.health not in ("lost", "stopping"):
        return ""
    return "The controller VM is gone, so a preempted TPU will not be replaced."


def _reason(record: ClusterRecord) -> str:
    if record.tombstone:
        return record.tombstone.reason
    tries = (f"{failure.zone}: {failure.cause}" for failure in record.failures)
    return "\n".join(dict.fromkeys(filter(None, (record.lost, *tries))))


def _machine(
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
        health = "stopping" if seen and seen.phase != "lost" else "lost"
    state = seen.state if seen else "ABSENT"
    return replace(base, state=state, health=health, hosts=hosts, problem=resource.retired or "")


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
    return HostStatus(
        worker, state, heartbeat.address, heartbeat.at, heartbeat.problem, use, heartbeat.work
    )


def _with_boot_errors(
    client: ResourceClient, hosts: tuple[HostStatus, ...]
) -> tuple[HostStatus, ...]:
    try:
        problems = client.boot_errors()
    except TpuctlError:
        return hosts
    return tuple(replace(host, problem=problems.get(host.worker, host.problem)) for host in hosts)
