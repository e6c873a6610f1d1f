"""Deletes the snapshots that are no longer needed, and the objects that only they named."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.index import open_database
from tpuctl.agent.sync.uploader import map_lazily
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.snapshots.listings import FILE
from tpuctl.protocol.snapshots.manifests import Manifest
from tpuctl.protocol.snapshots.saved_run import SavedRun

KEPT = 3
"""Of those that can be restored. The newest stays in any case."""
_BATCH = 100


def prune(
    bucket: Bucket, run: int, attempt: int, rank: int, pool: Executor | None
) -> Iterator[None]:
    """It yields between batches. Manifests go first, so it can be given up at any point."""
    saved = SavedRun(bucket, run)
    if not saved.newest or any(each.attempt > attempt for each in saved.manifests.values()):
        return
    ended = {m.rank for m in saved.manifests.values() if m.final and m.attempt == attempt}
    if not ended.issuperset(range(rank)):
        return
    # One for each save, or those that only add to a log would push out all the earlier ones.
    restorable = {each.written: each for each in reversed(saved.snapshots) if not each.mid_save}
    latest = sorted(restorable.values(), key=lambda each: (each.attempt, each.number))
    snapshots = [saved.newest, *latest[-KEPT:]]
    wanted = {(m.attempt, m.number, m.final) for s in snapshots for m in s.manifests}
    # Hosts look at the last numbered one to see whether the next is due.
    floor = saved.newest.number if saved.newest.attempt == attempt else 0
    attempts = {attempt, *(snapshot.attempt for snapshot in snapshots)}

    def stays(manifest: Manifest) -> bool:
        if manifest.final:
            return manifest.attempt in attempts
        coming = manifest.attempt == attempt and manifest.number >= floor
        return coming or (manifest.attempt, manifest.number, False) in wanted

    kept = [manifest for manifest in saved.manifests.values() if stays(manifest)]
    dropped = [(m.final, path) for path, m in saved.manifests.items() if not stays(m)]
    # Final manifests last, since one may be all that says that another is void.
    for final in (False, True):
        yield from _delete(bucket, (path for kind, path in dropped if kind == final), pool)
    folders = {path.rpartition("/")[0] for _, path in dropped}
    requests = (e.path for e in saved.entries if e.path.removesuffix("/request.json") in folders)
    yield from _delete(bucket, requests, pool)
    yield from _sweep(bucket, saved, kept, attempt, pool)


def _sweep(
    bucket: Bucket, saved: SavedRun, kept: list[Manifest], attempt: int, pool: Executor | None
) -> Iterator[None]:
    settled: dict[int, int] = {}
    for manifest in (manifest for manifest in kept if manifest.attempt == attempt):
        settled[manifest.rank] = max(settled.get(manifest.rank, 0), manifest.whole)
    with contextlib.closing(open_database()) as named:
        named.execute("CREATE TABLE named (source PRIMARY KEY) WITHOUT ROWID")
        for listing in {each for manifest in kept for each in manifest.listings.values()}:
            sources = (item.source for item in saved.items(listing) if item.kind == FILE)
            rows = ((source,) for source in itertools.chain([listing.source], sources))
            named.executemany("INSERT OR IGNORE INTO named VALUES (?)", rows)
            yield

        def is_garbage(path: str) -> bool:
            source = path.removeprefix(saved.prefix)
            if (place := paths.snapshot_object_place(source)) is None:
                return False
            made_in, rank, number = place
            # What a host has uploaded since its last whole snapshot, it may be about to list.
            if made_in > attempt or (made_in == attempt and number > settled.get(rank, 0)):
                return False
            return not named.execute("SELECT 1 FROM named WHERE source = ?", (source,)).fetchone()

        stored = (entry.path for entry in bucket.scan(saved.prefix + paths.SNAPSHOT_OBJECTS))
        while page := list(itertools.islice(stored, 10 * _BATCH)):
            yield from _delete(bucket, filter(is_garbage, page), pool)
            yield


def _delete(bucket: Bucket, names: Iterable[str], pool: Executor | None) -> Iterator[None]:
    names = iter(names)
    while batch := list(itertools.islice(names, _BATCH)):
        list(map_lazily(pool, bucket.delete, batch))
        yield
