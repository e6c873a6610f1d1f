"""For `run --resume`: copies an earlier run's snapshot into this run, and keeps the original."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tpuctl.agent.gcp.storage import STREAMS, Bucket
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import write_record, write_record_once
from tpuctl.protocol.runs.records import Marker, RunRequest
from tpuctl.protocol.snapshots.listings import FILE, Item, encode_listing
from tpuctl.protocol.snapshots.manifests import FOLDERS, Listing, Manifest
from tpuctl.protocol.snapshots.saved_run import SavedRun


def copy_resumed_run(bucket: Bucket, request: RunRequest, *, leads: bool, now: float) -> bool:
    """Return whether the copy exists, as attempt 0. The leader makes it; other hosts poll."""
    earlier, marker = request.resumes, paths.inherited(request.number)
    if earlier is None or bucket.read(marker):
        return True
    if not leads:
        return False
    source = replace(bucket, location=earlier.location)
    saved = SavedRun(source, earlier.run)
    old, new = paths.shared_checkpoints(earlier.run), paths.shared_checkpoints(request.number)
    shared = source.each(
        lambda entry: source.copy(entry.path, bucket, new + entry.path.removeprefix(old)),
        source.scan(old),
    )
    if not (shared or saved.restorable):
        url = earlier.location.url(saved.prefix)
        raise OSError(f"there is nothing to resume: {url} has no complete snapshot")
    # A pool of their own, since each waits for its files' copies in the bucket's pool.
    with ThreadPoolExecutor(STREAMS) as hosts:
        replace(bucket, pool=bucket.pool and hosts).each(
            lambda manifest: _copy_manifest(manifest, saved, source, bucket, request.number),
            saved.restorable.manifests if saved.restorable else (),
        )
    write_record_once(bucket, marker, Marker(now))
    return True


def _copy_manifest(
    manifest: Manifest, saved: SavedRun, source: Bucket, target: Bucket, run: int
) -> None:
    prefix, serials = paths.run_files(run), itertools.count()

    def new_name(old: str) -> str:
        name = old.rpartition("/")[2][-200:] or "file"
        return paths.snapshot_object(0, manifest.rank, 1, next(serials), name)

    def copy_listing(listing: Listing) -> Listing:
        if not listing.source:
            return listing
        files = (item.source for item in saved.items(listing) if item.kind == FILE)
        # A pack is copied once, for all its files.
        names = {old: new_name(old) for old in dict.fromkeys(files)}
        source.each(lambda old: source.copy(saved.prefix + old, target, prefix + names[old]), names)

        def copied(item: Item) -> Item:
            name = names[item.source] if item.kind == FILE else item.source
            # Attempts keep their order, and all come before this run's first.
            return item._replace(source=name, attempt=item.attempt - manifest.attempt - 1)

        data = encode_listing(map(copied, saved.items(listing)))
        name = new_name(listing.source)
        target.write(prefix + name, data)
        return replace(listing, source=name)

    listings = {n: copy_listing(each) for n, each in manifest.listings.items() if n in FOLDERS}
    copy = Manifest(0, 1, manifest.rank, manifest.hosts, manifest.at, listings, final=True)
    write_record(target, paths.manifest(run, 0, None, manifest.rank), copy)
