"""Deletes old snapshots, and then the objects that no remaining snapshot refers to."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator

from tpuctl.agent.gcp.storage import STREAMS, Bucket
from tpuctl.agent.sync.index import open_database
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.listings import FILE
from tpuctl.protocol.snapshots.manifests import Manifest
from tpuctl.protocol.snapshots.saved_run import SavedRun

_KEPT = 3
"""How many restorable snapshots are kept, besides the newest."""
_BATCH = 100
_LEADER_SECONDS = 10.0
# Other hosts only check whether worker 0 has finished and left the pruning to them.
_FOLLOWER_SECONDS = 600.0


class Pruner:
    """Prunes a batch at a time, so that no snapshot waits for it."""

    def __init__(self, bucket: Bucket, run: int, start: Manifest, clock: Clock) -> None:
        self._bucket, self._run, self._start, self._clock = bucket, run, start, clock
        self._interval = _FOLLOWER_SECONDS if start.rank else _LEADER_SECONDS
        self._due = clock.time() + self._interval if start.rank else 0.0
        self._pruned_before = start.number
        self._batches: Iterator[None] | None = None

    def step(self, number: int, hurried: bool = False) -> bool:
        """`number` is the next snapshot's. Return whether there is more to do."""
        start, now = self._start, self._clock.time()
        # Only later attempts can find leftovers of earlier ones.
        enough = number > _KEPT + 1 or start.attempt > 1
        due = enough and number > self._pruned_before and now >= self._due
        if self._batches is None and due and not hurried:
            self._pruned_before = number
            self._batches = _prune(self._bucket, self._run, start.attempt, start.rank)
        if batches := self._batches:
            began, self._batches = time.thread_time(), None
            self._batches = batches if next(batches, "done") is None else None
            # Pruning may use 1% of a core.
            self._due = max(self._due, now + self._interval) + 100 * (time.thread_time() - began)
        return self._batches is not None

    def keep_up(self, number: int, stop: Callable[[], bool]) -> None:
        """Call after each snapshot, since the next may follow with no pause for `step`.

        It finishes a pass that began before that snapshot, or else begins one.
        """
        behind = self._batches is not None
        while not stop() and self.step(number) and behind:
            pass

    def finish(self, number: int) -> None:
        """Prune once more after the final snapshot, for a limited time."""
        # A pass that is under way does not know of the latest snapshots.
        self._batches = None
        deadline, self._due, self._pruned_before = self._clock.time() + _LEADER_SECONDS, 0.0, 0
        while self._start.rank == 0 and self._clock.time() < deadline and self.step(number):
            pass


def _prune(bucket: Bucket, run: int, attempt: int, rank: int) -> Iterator[None]:
    """Yields between batches. Manifests are deleted first, so it can stop at any point."""
    saved = SavedRun(bucket, run)
    if not saved.newest or any(each.attempt > attempt for each in saved.manifests.values()):
        return
    ended = {m.rank for m in saved.manifests.values() if m.final and m.attempt == attempt}
    if not ended.issuperset(range(rank)):
        return
    # One for each save, or snapshots that only append to a log would push out the earlier ones.
    restorable = {each.written: each for each in reversed(saved.snapshots) if not each.mid_save}
    latest = sorted(restorable.values(), key=lambda each: (each.attempt, each.number))
    snapshots = [saved.newest, *latest[-_KEPT:]]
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
    # Final manifests last, since one may be the only record that an earlier snapshot is torn.
    for final in (False, True):
        yield from _delete(bucket, (path for kind, path in dropped if kind == final))
    folders = {path.rpartition("/")[0] for _, path in dropped}
    requests = (e.path for e in saved.entries if e.path.removesuffix("/request.json") in folders)
    yield from _delete(bucket, requests)
    yield from _delete_unreferenced(bucket, saved, kept, attempt)


def _delete_unreferenced(
    bucket: Bucket, saved: SavedRun, kept: list[Manifest], attempt: int
) -> Iterator[None]:
    last_whole: dict[int, int] = {}
    for manifest in (manifest for manifest in kept if manifest.attempt == attempt):
        last_whole[manifest.rank] = max(last_whole.get(manifest.rank, 0), manifest.whole)
    with contextlib.closing(open_database()) as referenced:
        referenced.execute("CREATE TABLE named (source PRIMARY KEY) WITHOUT ROWID")
        listings = iter({each for manifest in kept for each in manifest.listings.values()})
        while batch := list(itertools.islice(listings, STREAMS)):
            for listing, items in zip(batch, list(bucket.map(saved.items, batch)), strict=True):
                sources = (item.source for item in items if item.kind == FILE)
                rows = ((source,) for source in itertools.chain([listing.source], sources))
                referenced.executemany("INSERT OR IGNORE INTO named VALUES (?)", rows)
                yield

        def is_garbage(path: str) -> bool:
            source = path.removeprefix(saved.prefix)
            if (place := paths.snapshot_object_place(source)) is None:
                return False
            made_in, rank, number = place
            # A host may be about to list what it has uploaded since its last whole snapshot.
            if made_in > attempt or (made_in == attempt and number > last_whole.get(rank, 0)):
                return False
            return not referenced.execute(
                "SELECT 1 FROM named WHERE source = ?", (source,)
            ).fetchone()

        stored = (entry.path for entry in bucket.scan(saved.prefix + paths.SNAPSHOT_OBJECTS))
        while page := list(itertools.islice(stored, 10 * _BATCH)):
            yield from _delete(bucket, filter(is_garbage, page))
            yield


def _delete(bucket: Bucket, names: Iterable[str]) -> Iterator[None]:
    names = iter(names)
    while batch := list(itertools.islice(names, _BATCH)):
        bucket.each(bucket.delete, batch)
        yield
