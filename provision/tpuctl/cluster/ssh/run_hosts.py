"""Finds the hosts of a run, for `exec --run` and `ssh --run`."""

from tpuctl import errors
from tpuctl.cluster.lookup import ClusterRef, require_current, with_record
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.session import Session
from tpuctl.ssh.target import Workers, is_all, select_workers

_MOST_WORKERS = 100_000


def hosts_of(
    session: Session, ref: ClusterRef, run: RunRequest, workers: Workers | None, *, only_one: bool
) -> set[tuple[int, int]]:
    """The slice and worker of each. `workers` are numbered as in the run's logs and stacks."""
    record = with_record(session, ref).require_record()
    require_current(record, "use --run there")
    state = RunStore(session.store(ref.location)).state(run.number)
    slices = state.attempts[-1].assignment.slices if state.attempts else ()
    if state.waiting:
        raise errors.BadInput(
            f"Run {run.id} is on no host{'' if slices else ' yet'}.",
            cause=f"{'It lost its TPU. ' * bool(slices)}It is waiting for a TPU.",
            remedy=f"Try again when `tpuctl logs -f {run.number}` shows that it has started.",
        )
    if not (slices and all(record.wants(each.resource) for each in slices)):
        raise errors.BadInput(
            f"No host has run {run.id}.",
            cause="The TPU that ran it is gone." if slices else "It ended before it got a TPU.",
            remedy=f"`tpuctl fetch {run.number}` downloads what it saved.",
        )
    places = [(slice_index(e.slice_id), e.first + n) for e in slices for n in range(e.hosts)]
    by_worker = dict(enumerate(places, run.worker or 0))
    if workers is None or is_all(workers):
        # TensorFlow drives a whole slice from its first host.
        first_only = only_one or (workers is None and run.framework == "tensorflow")
        return set(places[:1] if first_only else places)
    chosen = select_workers(workers, len(places) if run.worker is None else _MOST_WORKERS)
    if absent := set(chosen) - by_worker.keys():
        raise errors.BadInput(
            f"Run {run.id} has no {numbered('worker', absent)}.",
            cause=f"It has {numbered('worker', by_worker)}.",
            remedy="Select from those, or leave out --worker.",
        )
    return {by_worker[worker] for worker in chosen}
