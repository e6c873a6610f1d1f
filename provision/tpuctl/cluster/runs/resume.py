"""Finds the earlier run that `run --resume` names, in this cluster's bucket or in a kept one."""

from tpuctl import errors
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.manifests import FOLDERS
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.runs.info import describe
from tpuctl.session import Session


def find_request(session: Session, ref: ClusterRef, which: str) -> RunRequest | None:
    """By number or id."""
    head = which.partition("-")[0]
    book = RunStore(session.store(ref.location))
    request = book.request(int(head)) if head.isdecimal() and len(head) < 20 else None
    return request if request and which in (head, request.id) else None


def find(
    session: Session, home: ClusterRef | None, name: str, given: str
) -> tuple[ClusterRef, RunRequest]:
    """`given` is RUN or CLUSTER/RUN. A whole id is looked for in all the user's buckets."""
    cluster, _, which = given.rpartition("/")
    request = find_request(session, home, which) if home and not cluster else None
    found = [(home, request)] if home and request else []
    if not found:
        refs = discovery.discover(session, thorough=False).refs
        anywhere = not cluster and "-" in which
        for ref in refs:
            fits = ref.owner == session.owner if anywhere else ref.name == (cluster or name)
            if fits and (request := find_request(session, ref, which)):
                found.append((ref, request))
    if len(found) != 1:
        ids = " and ".join(request.id for _, request in found)
        raise errors.BadInput(
            f"Cannot resume run {given}.",
            cause=f"It could be {ids}." if found else "No bucket that is left has such a run.",
            remedy="Give its whole id, or CLUSTER/NUMBER. `tpuctl runs -n CLUSTER` lists them.",
        )
    _require_resumable(session, *found[0])
    return found[0]


def _require_resumable(session: Session, ref: ClusterRef, request: RunRequest) -> None:
    store, number = session.store(ref.location), request.number
    record = discovery.with_record(session, ref).record
    if not describe(request, RunStore(store).state(number), record, session.clock.time()).finished:
        raise errors.BadInput(
            f"Cannot resume run {request.id}.",
            cause="It has not ended, so its checkpoints are still changing.",
            remedy=f"Wait for it, or `tpuctl cancel {number} -n {ref.name}`.",
        )
    best = SavedRun(store, number).restorable
    if not (best and best.files(*FOLDERS)) and not store.entries(paths.shared_checkpoints(number)):
        raise errors.BadInput(
            f"Cannot resume run {request.id}.",
            cause="It stored no checkpoint.",
            remedy="Run the job afresh, and have it save as it goes.",
        )
