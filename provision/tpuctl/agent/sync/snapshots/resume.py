"""Gives a run its own copy of an earlier run's snapshot, which so stays as it was."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.uploader import map_lazily
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import write_record, write_record_once
from tpuctl.protocol.runs.records import Marker, RunRequest
from tpuctl.protocol.snapshots.listings import FILE, Item, encode_listing
from tpuctl.protocol.snapshots.manifests import FOLDERS, Listing, Manifest
from tpuctl.protocol.snapshots.saved_run import SavedRun


def inherited(
    bucket: Bucket, request: RunRequest, *, leads: bool, now: float, pool: Executor | None = None
) -> bool:
    """Whether the copy is there, as attempt 0. The leader makes it, once; the others ask again."""
    earlier, marker = request.resumes, paths.inherited(request.number)
    if earlier is None or bucket.read(marker):
        return True
    if not leads:
        return False
    source = replace(bucket, location=earlier.location)
    saved = SavedRun(source, earlier.run)
    old, new = paths.shared_checkpoints(earlier.run), paths.shared_checkpoints(request.number)

    def copy_shared(path: str) -> None:
        source.copy(path, bucket, new + path.removeprefix(old))

    shared = sum(1 for _ in map_lazily(pool, copy_shared, (e.path for e in source.scan(old))))
    if not (shared or saved.restorable):
        url = earlier.location.url(saved.prefix)
        raise OSError(f"{url} holds no whole snapshot, so there is nothing to resume")
    for manifest in saved.restorable.manifests if saved.restorable else ():
        copy = _Copy(source, saved, bucket, request.number, manifest, pool)
        listings = {n: copy.of(each) for n, each in manifest.listings.items() if n in FOLDERS}
        part = Manifest(0, 1, manifest.rank, manifest.hosts, manifest.at, listings, final=True)
        write_record(bucket, paths.manifest(request.number, 0, None, manifest.rank), part)
    write_record_once(bucket, marker, Marker(now))
    return True


class _Copy:
    def __init__(
        self,
        source: Bucket,
        saved: SavedRun,
        target: Bucket,
        run: int,
        manifest: Manifest,
        pool: Executor | None,
    ) -> None:
        self._source, self._saved, self._target, self._pool = source, saved, target, pool
        self._prefix, self._manifest = paths.run_files(run), manifest
        self._objects = itertools.count()

    def of(self, listing: Listing) -> Listing:
        if not listing.source:
            return listing
        named = ((item, self._name(item.source)) for item in self._saved.items(listing))
        items: Iterator[Item] = map_lazily(self._pool, lambda each: self._copy(*each), named)
        data, source = encode_listing(items), self._name(listing.source)
        self._target.write(self._prefix + source, data)
        return replace(listing, source=source)

    def _name(self, source: str) -> str:
        name = source.rpartition("/")[2][-200:] or "file"
        return paths.snapshot_object(0, self._manifest.rank, 1, next(self._objects), name)

    def _copy(self, item: Item, source: str) -> Item:
        if item.kind == FILE:
            self._source.copy(self._saved.prefix + item.source, self._target, self._prefix + source)
            item = item._replace(source=source)
        # In the same order, and all before this run's first attempt.
        return item._replace(attempt=item.attempt - self._manifest.attempt - 1)
