"""Presents the checkpoints and outputs of format 1, which had no snapshots, as snapshots."""

from dataclasses import dataclass

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record
from tpuctl.protocol.snapshots.listings import FILE, FOLDER, Item, path_key
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS, OUTPUTS, Listing, Manifest, Snapshot


@dataclass(frozen=True)
class _File:
    path: str
    size: int


@dataclass(frozen=True)
class _Checkpoint:
    """One version of a file or folder directly inside the checkpoint folder."""

    entry: str
    version: str
    files: tuple[_File, ...]
    folders: tuple[str, ...]
    at: float


def upgrade(store: Store, run: int) -> tuple[list[Snapshot], dict[str, list[Item]]]:
    """The snapshots, newest first, and the contents of their listings."""
    prefix = paths.run_files(run)
    items = {CHECKPOINTS: _checkpoints(store, prefix), OUTPUTS: _outputs(store, prefix)}
    listings = {
        name: Listing(name, sum(item.kind == FILE for item in each), sum(i.size for i in each))
        for name, each in items.items()
        if each
    }
    at = max((item.mtime_ns for item in items[CHECKPOINTS]), default=0) / 1e9
    snapshots = []
    if OUTPUTS in listings:
        manifest = Manifest(0, 2, 0, 1, at, listings)
        snapshots.append(Snapshot(0, 2, (manifest,), "format 1 restored no outputs"))
    if CHECKPOINTS in listings:
        manifest = Manifest(0, 1, 0, 1, at, {CHECKPOINTS: listings[CHECKPOINTS]}, written=1)
        snapshots.append(Snapshot(0, 1, (manifest,)))
    return snapshots, {name: sorted(each, key=path_key) for name, each in items.items()}


def _checkpoints(store: Store, prefix: str) -> list[Item]:
    listed = store.entries(f"{prefix}checkpoints/manifests/")
    loaded = filter(None, (read_record(store, _Checkpoint, entry.path) for entry in listed))
    items: list[Item] = []
    for each in {c.entry: c for c in sorted(loaded, key=lambda c: c.at)}.values():
        at, files = int(each.at * 1e9), f"checkpoints/files/{each.version}/"
        items += (Item(path, FOLDER, 0, at, 0o755) for path in each.folders)
        items += (Item(f.path, FILE, f.size, at, source=files + f.path) for f in each.files)
    return items


def _outputs(store: Store, prefix: str) -> list[Item]:
    items = []
    for entry in store.entries(f"{prefix}outputs/"):
        source = entry.path.removeprefix(prefix)
        worker, _, path = source.removeprefix("outputs/").partition("/")
        if not (worker.isascii() and worker.isdigit() and path):
            worker, path = "0", source
        # The console makes an empty object for each new folder.
        if entry.size or not source.endswith("/"):
            items.append(Item(path, FILE, entry.size, source=source, rank=int(worker)))
    return items
