"""Lists what a cluster's bucket contains, and deletes it unless it has the user's only copies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tpuctl import errors
from tpuctl.catalog import prices
from tpuctl.cluster.history import save as history
from tpuctl.cluster.history.listed_store import ListedStore
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.lookup import Cache, ClusterRef
from tpuctl.events import OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, NewerFormat
from tpuctl.protocol.bucket.store import Entry, PreconditionFailed, Store, read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS, FOLDERS
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.resources.validation import validate
from tpuctl.runs.logs import SavedLog, save_logs
from tpuctl.session import Session
from tpuctl.units import count

_TRIES = 5
_RUN_FILE = re.compile(
    rf"{paths.RUNS}(\d+)/(logs(?=/\d+/\d+/\d+$)|outputs|checkpoints|snapshots|files)/"
)


@dataclass(frozen=True)
class Contents:
    entries: tuple[Entry, ...]
    only_copies: tuple[str, ...]
    """Descriptions of the files that exist nowhere else."""
    runs_with_logs: tuple[int, ...]
    unfetched_runs: tuple[int, ...]
    has_work: bool

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)


def list_contents(store: Store) -> Contents:
    entries = store.entries("")
    runs_with: dict[str, set[int]] = defaultdict(set)
    snapshots: dict[int, list[Entry]] = defaultdict(list)
    unknown, pushed, work = 0, 0, list[Entry]()
    for entry in entries:
        if match := _RUN_FILE.match(entry.path):
            runs_with[match[2]].add(int(match[1]))
            if match[2] == "snapshots":
                snapshots[int(match[1])].append(entry)
        elif paths.WORK_FILE.match(entry.path):
            work.append(entry)
        elif entry.path.startswith(paths.PUSHED):
            pushed += 1
        elif not paths.INTERNAL_OBJECTS.fullmatch(entry.path):
            unknown += 1
    for run in list(runs_with["files"]):
        for kind in _kinds_stored(store, run, snapshots[run]):
            runs_with[kind].add(run)
    present = {entry.path for entry in entries}
    fetched = {run for runs in runs_with.values() for run in runs if paths.fetched(run) in present}
    obsolete = {
        run for run in runs_with["checkpoints"] & fetched if _checkpoints_obsolete(store, run)
    }
    unfetched = runs_with["outputs"] - fetched
    of_work = _of_work(store, work)
    only_copies = (
        _of_runs("unfetched outputs", unfetched),
        _of_runs("checkpoints", runs_with["checkpoints"] - obsolete),
        of_work,
        f"{count(pushed, 'file')} in {store.location.url(paths.PUSHED)}" if pushed else "",
        f"{count(unknown, 'file')} that tpuctl did not put there" if unknown else "",
    )
    return Contents(
        tuple(entries),
        tuple(filter(None, only_copies)),
        tuple(sorted(runs_with["logs"])),
        tuple(sorted(unfetched)),
        bool(of_work),
    )


def _kinds_stored(store: Store, run: int, snapshots: list[Entry]) -> Iterator[str]:
    """Its "outputs" are what `fetch` brings, and its "checkpoints" all else that it stored."""
    try:
        saved = SavedRun(store, run, snapshots)
    except BadRecord:
        yield from ("outputs", "checkpoints")
        return
    newest, best = saved.newest, saved.restorable
    names = {name for manifest in newest.manifests for name in manifest.listings} if newest else ()
    if newest and newest.files(*(name for name in names if name != CHECKPOINTS)):
        yield "outputs"
    if (
        not newest
        or newest.files(CHECKPOINTS)
        or (best and best != newest and best.files(*FOLDERS))
    ):
        yield "checkpoints"


def _checkpoints_obsolete(store: Store, run: int) -> bool:
    runs = RunStore(store)
    try:
        request = runs.request(run)
        return (
            bool(request and not request.keep_checkpoints) and runs.state(run).phase == "succeeded"
        )
    except BadRecord:
        return False


def _of_work(store: Store, entries: list[Entry]) -> str:
    parts = []
    for prefix, what in ((paths.WORK, "~/work"), (paths.HOMES, "home directories")):
        paths_there = (entry.path for entry in entries if entry.path.startswith(prefix))
        if files := [path for path in paths_there if not paths.INTERNAL_OBJECTS.fullmatch(path)]:
            places = filter(None, map(paths.WORK_FILE.match, files))
            slices = {int(place["slice"] or 0) for place in places if place["worker"]}
            which = f" of {numbered('slice', slices)}" if any(slices) else ""
            url = store.location.url(prefix)
            parts.append(f"{count(len(files), 'file')} from {what}{which} (in {url})")
    return ", and ".join(parts)


def _of_runs(what: str, runs: set[int]) -> str:
    if len(runs) > 5:
        return f"{what} of {len(runs)} runs"
    numbers = ", ".join(map(str, sorted(runs)))
    return f"{what} of run{'s' if len(runs) > 1 else ''} {numbers}" if runs else ""


@dataclass(frozen=True)
class Kept:
    kind: str
    name: str
    url: str
    bytes: int
    monthly_cost: float
    holds: tuple[str, ...]
    unfetched_runs: tuple[int, ...] = ()
    has_work: bool = False
    """It has saved copies of `~/work` or of a home directory."""


def kept(ref: ClusterRef, contents: Contents, holds: tuple[str, ...]) -> Kept:
    cost = prices.storage_monthly(contents.size)
    bucket, url = ref.location.bucket, ref.location.url()
    return Kept(
        "bucket",
        bucket,
        url,
        contents.size,
        cost,
        holds,
        contents.unfetched_runs,
        contents.has_work,
    )


def delete_or_keep(
    session: Session, ref: ClusterRef, on_event: OnEvent, *, purge: bool
) -> tuple[Kept | None, Path | None]:
    """Delete the cluster's files, and delete the bucket if tpuctl made it.

    The records of its runs are first copied to this computer.
    Returns what was kept instead, if anything, and where logs were saved, if any were.
    """
    store, saved = session.store(ref.location), None
    for _ in range(_TRIES):
        contents = list_contents(store)
        # Read after the listing: what a new cluster wrote cannot be in it without its record.
        if _in_use(store):
            return kept(ref, contents, ("a new cluster of the same name",)), saved
        if ref.record and (ref.location.prefix or (contents.only_copies and not purge)):
            Integrity.of(session, ref).withdraw(ref.record.id)
        if contents.only_copies and not purge:
            contents = _without_parts(store, contents)
        folder, logs = session.logs_folder / ref.name, list[SavedLog]()
        try:
            logs = _save_logs(folder, store, contents)
            saved = folder if logs else saved
        except OSError as error:
            if not purge:
                return kept(
                    ref, contents, (f"logs that could not be saved to this computer ({error})",)
                ), None
        if contents.only_copies and not purge:
            return kept(ref, contents, contents.only_copies), saved
        history.save(session, ref, contents.entries, logs, on_event)
        try:
            _empty(store, contents)
            if ref.bucket:
                session.cloud.storage.delete(ref.location.bucket)
        except (PreconditionFailed, errors.Conflict):
            continue
        if ref.bucket and session.cloud.storage.get(ref.location.bucket):
            continue
        Cache(session).forget(ref.location)
        return None, saved
    raise errors.Conflict(
        f"Could not empty {ref.location.url()}.",
        cause="Something keeps writing to it.",
        remedy="Stop whatever is writing to it, and run `tpuctl down` again.",
    )


def _without_parts(store: Store, contents: Contents) -> Contents:
    """No agent is left to delete the parts of an upload that was killed."""
    parts = {entry.path for entry in contents.entries if paths.PART.fullmatch(entry.path)}
    parallel_map(store.delete, parts)
    return replace(contents, entries=tuple(e for e in contents.entries if e.path not in parts))


def _in_use(store: Store) -> bool:
    try:
        if record := read_record(store, ClusterRecord, paths.CLUSTER):
            validate(record, store.location)
    except BadRecord as error:
        return isinstance(error, NewerFormat)
    return record is not None and (record.tombstone is None or bool(record.resources))


def _empty(store: Store, contents: Contents) -> None:
    # In this order, a `down` that is killed halfway leaves what the next one will judge the same
    # way: the markers that say a run was fetched outlive its files, and the record goes last.
    def rank(path: str) -> int:
        if match := _RUN_FILE.match(path):
            return int(match[2] == "snapshots")
        return 3 if path == paths.CLUSTER else 2

    for stage in range(4):
        entries = [entry for entry in contents.entries if rank(entry.path) == stage]
        parallel_map(lambda entry: store.delete(entry.path, expect=entry.generation), entries)


def _save_logs(folder: Path, bucket: Store, contents: Contents) -> list[SavedLog]:
    store = ListedStore(bucket, contents.entries)
    runs = RunStore(store)
    listed = runs.listed()

    def folder_of(run: int) -> tuple[int, Path]:
        try:
            return run, folder / (runs.summary(listed[run]).id if run in listed else str(run))
        except BadRecord:
            return run, folder / str(run)

    return save_logs(store, dict(parallel_map(folder_of, contents.runs_with_logs)))
