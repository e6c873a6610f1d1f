"""Reads how busy every host of a cluster is, from their heartbeats. It needs no SSH."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.status.cached_store import CachedStore, with_prefetch
from tpuctl.cluster.top.hosts import HostUsage, with_figures, without_figures
from tpuctl.cluster.top.outliers import with_differences
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, listed_record
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs.records import Attempt
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.utilization import idle_tpu_warning
from tpuctl.session import Session

_FIRST_SAMPLE_SECONDS = 4.0
"""From a job's start until its hosts have reported on it."""
_RETRY_SECONDS = 0.5

_Heartbeats = Mapping[tuple[str, int], HostRecord | None]
"""By resource and worker. None is one that cannot be read."""


@dataclass(frozen=True)
class ClusterUsage:
    """What `top` shows."""

    name: str
    size: str
    at: float
    hosts: tuple[HostUsage, ...]
    """Of every slice that exists, in order of slice and worker."""
    runs: dict[int, str]
    """For each run that has a slice: "preparing", "running" or "stopping"."""
    warnings: tuple[str, ...] = ()


def read_usage(session: Session, ref: lookup.ClusterRef) -> ClusterUsage:
    record, clock = ref.require_record(), session.clock
    spec = record.spec("tpu")
    if record.tombstone or spec is None:
        raise errors.NoCluster(
            f"Cluster {ref.name} has {'ended' if record.tombstone else 'no TPU'}.",
            cause="`top` shows what the hosts of a TPU are doing now.",
            remedy=f"`tpuctl runs -n {ref.name}` lists what it ran. `tpuctl up` creates a TPU.",
        )
    store = session.store(ref.location)
    cached = CachedStore(store)
    queue = partial(RunStore(cached).unfinished, record.first_run)
    (states,) = with_prefetch([queue], partial(cached.entries, paths.HOSTS))
    heartbeats = _heartbeats(cached, record)
    live = {state.number: state.live_attempt for state in states if state.live_attempt}
    deadline = clock.time() + _FIRST_SAMPLE_SECONDS
    while clock.time() < deadline and _first_sample_is_due(live, heartbeats, clock.time()):
        clock.sleep(_RETRY_SECONDS)
        heartbeats = _heartbeats(store, record)
    now = clock.time()
    slices = sorted(record.current_tpus, key=lambda tpu: slice_index(tpu.slice_id))
    hosts = [
        _host(tpu, worker, live, heartbeats, now) for tpu in slices for worker in range(spec.hosts)
    ]
    return ClusterUsage(
        ref.name,
        spec.machine,
        now,
        tuple(with_differences(hosts)),
        {state.number: state.phase for state in states if state.live_attempt},
        tuple(_warnings(record, live, heartbeats, now)),
    )


def _heartbeats(store: Store, record: ClusterRecord) -> _Heartbeats:
    """One listing has every slice's."""
    found: dict[tuple[str, int], HostRecord | None] = {}
    slices = {tpu.name for tpu in record.tpus}
    for entry in store.entries(paths.HOSTS):
        path = PurePosixPath(entry.path)
        if path.parent.name in slices and path.stem.isdecimal():
            try:
                found[path.parent.name, int(path.stem)] = listed_record(store, HostRecord, entry)
            except BadRecord:
                found[path.parent.name, int(path.stem)] = None
    return found


def _first_sample_is_due(live: Mapping[int, Attempt], heartbeats: _Heartbeats, now: float) -> bool:
    """Whether a host, or a job on it, has started too recently to have been measured."""
    since = now - _FIRST_SAMPLE_SECONDS
    new = {
        run: each.assignment for run, each in live.items() if each.start and each.start.at > since
    }

    def due(place: tuple[str, int], heartbeat: HostRecord) -> bool:
        if not (sample := heartbeat.utilization):
            return heartbeat.booted_at > since
        measured = sample.run if sample.started else None
        return any(run != measured and each.runs_on(*place) for run, each in new.items())

    return any(due(place, each) for place, each in heartbeats.items() if each)


def _host(
    tpu: ResourceRecord,
    worker: int,
    live: Mapping[int, Attempt],
    heartbeats: _Heartbeats,
    now: float,
) -> HostUsage:
    place = tpu.name, worker
    run = next((run for run, attempt in live.items() if attempt.assignment.runs_on(*place)), None)
    host = HostUsage(slice_index(tpu.slice_id), worker, run)
    if tpu.retired is not None or tpu.ended_at:
        return without_figures(host, "the slice is lost, or is being deleted")
    if place in heartbeats and heartbeats[place] is None:
        return without_figures(host, "its report in the bucket is damaged")
    return with_figures(host, heartbeats.get(place), now)


def _warnings(
    record: ClusterRecord, live: Mapping[int, Attempt], heartbeats: _Heartbeats, now: float
) -> Iterator[str]:
    samples = [(*place, each.utilization) for place, each in heartbeats.items() if each]
    for run, attempt in live.items():
        if warning := idle_tpu_warning(record, run, attempt.assignment, samples, now):
            yield f"Run {run}: {warning}"
