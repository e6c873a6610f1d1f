"""What becomes of the bucket once the hardware is gone."""

from dataclasses import dataclass
from pathlib import Path

from tpuctl import errors
from tpuctl.cluster import prices
from tpuctl.cluster.cache import Cache
from tpuctl.cluster.contents import Contents, appraise
from tpuctl.cluster.directory import Site
from tpuctl.cluster.session import Session
from tpuctl.parallel import side_by_side
from tpuctl.protocol import paths
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import BadRecord, NewerFormat
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.store import Stale, Store, load
from tpuctl.runs.logs import save_logs

_TRIES = 5


@dataclass(frozen=True)
class Kept:
    kind: str
    name: str
    url: str
    bytes: int
    monthly_cost: float
    holds: tuple[str, ...]
    unfetched_runs: tuple[int, ...] = ()


def kept(site: Site, contents: Contents, holds: tuple[str, ...]) -> Kept:
    cost = prices.storage_monthly(contents.size)
    bucket, url = site.location.bucket, site.location.url()
    return Kept("bucket", bucket, url, contents.size, cost, holds, contents.unfetched_runs)


def dispose(session: Session, site: Site, *, purge: bool) -> tuple[Kept | None, Path | None]:
    """Empty the cluster's place, and delete the bucket if tpuctl made it.

    Returns what was kept instead, if anything, and where logs were saved, if any were.
    """
    store, saved = session.store(site.location), None
    for _ in range(_TRIES):
        contents = appraise(store)
        # Read after the listing: what a new cluster wrote cannot be in it without its record.
        if _in_use(store):
            return kept(site, contents, ("a new cluster of the same name",)), saved
        try:
            saved = _save_logs(session, site, store, contents) or saved
        except OSError as error:
            if not purge:
                return kept(site, contents, (f"logs that could not be saved here ({error})",)), None
        if contents.precious and not purge:
            return kept(site, contents, contents.precious), saved
        try:
            _empty(store, contents)
            if site.bucket:
                session.cloud.storage.delete(site.location.bucket)
        except (Stale, errors.Conflict):
            continue
        if site.bucket and session.cloud.storage.get(site.location.bucket):
            continue
        Cache(session).forget(site.location)
        return None, saved
    raise errors.Conflict(
        f"Could not empty {site.location.url()}.",
        cause="Something keeps writing to it.",
        remedy="Stop whatever does, and run `tpuctl down` again.",
    )


def _in_use(store: Store) -> bool:
    try:
        record = load(store, ClusterRecord, paths.CLUSTER)
    except BadRecord as error:
        return isinstance(error, NewerFormat)
    return record is not None and (record.tombstone is None or bool(record.intents))


def _empty(store: Store, contents: Contents) -> None:
    # In this order, a `down` that is killed halfway leaves what the next one will judge the same
    # way: the marks that call a run's files spent outlive the files, and the record goes last.
    def rank(path: str) -> int:
        return 0 if path.startswith(paths.RUNS) else 2 if path == paths.CLUSTER else 1

    for turn in range(3):
        entries = [entry for entry in contents.entries if rank(entry.path) == turn]
        side_by_side(lambda entry: store.delete(entry.path, expect=entry.generation), entries)


def _save_logs(session: Session, site: Site, store: Store, contents: Contents) -> Path | None:
    folder = session.logs_folder / site.name
    for run in contents.runs_with_logs:
        try:
            request = RunBook(store).request(run)
        except BadRecord:
            request = None
        save_logs(store, run, folder / (request.id if request else str(run)))
    return folder if contents.runs_with_logs else None
