"""Finds the earlier run that `run --resume` names, in this cluster's bucket or in a kept one."""

from tpuctl import errors
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.protocol import paths
from tpuctl.protocol.run_store import RunStore
from tpuctl.protocol.runs import RunRequest
from tpuctl.protocol.saved_run import SavedRun
from tpuctl.protocol.snapshots import FOLDERS
from tpuctl.runs.info import describe
from tpuctl.session import Session


def find_request(session: Session, site: ClusterRef, which: str) -> RunRequest | None:
    """By number or id."""
    head = which.partition("-")[0]
    book = RunStore(session.store(site.location))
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
        sites = discovery.discover(session, thorough=False).sites
        anywhere = not cluster and "-" in which
        for site in sites:
            fits = site.owner == session.owner if anywhere else site.name == (cluster or name)
            if fits and (request := find_request(session, site, which)):
                found.append((site, request))
    if len(found) != 1:
        ids = " and ".join(request.id for _, request in found)
        raise errors.BadInput(
            f"Cannot resume run {given}.",
            cause=f"It could be {ids}." if found else "No bucket that is left has such a run.",
            remedy="Give its whole id, or CLUSTER/NUMBER. `tpuctl runs -n CLUSTER` lists them.",
        )
    _require_resumable(session, *found[0])
    return found[0]


def _require_resumable(session: Session, site: ClusterRef, request: RunRequest) -> None:
    store, number = session.store(site.location), request.number
    record = discovery.with_record(session, site).record
    if not describe(request, RunStore(store).state(number), record, session.clock.time()).finished:
        raise errors.BadInput(
            f"Cannot resume run {request.id}.",
            cause="It has not ended, so its checkpoints are still changing.",
            remedy=f"Wait for it, or `tpuctl cancel {number} -n {site.name}`.",
        )
    best = SavedRun(store, number).restorable
    if not (best and best.files(*FOLDERS)) and not store.entries(paths.shared_checkpoints(number)):
        raise errors.BadInput(
            f"Cannot resume run {request.id}.",
            cause="It stored no checkpoint.",
            remedy="Run the job afresh, and have it save as it goes.",
        )
