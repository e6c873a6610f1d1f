"""Reads what a run has stored: its snapshots, and the files in them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry, Store, listed_record
from tpuctl.protocol.snapshots import format1
from tpuctl.protocol.snapshots.listings import Item, decode_listing, merge
from tpuctl.protocol.snapshots.manifests import Listing, Manifest, Snapshot, assemble

Map = Callable[[Callable[[Listing], Iterator[Item]], Iterable[Listing]], Iterable[Iterator[Item]]]


class SnapshotPruned(Exception):
    """The snapshot was deleted in favor of a newer one while it was being read."""


class SavedRun:
    def __init__(self, store: Store, run: int, entries: list[Entry] | None = None) -> None:
        """`entries` are those of its snapshots, for a caller that has listed them."""
        self.store, self.run, self.prefix = store, run, paths.run_files(run)
        self.entries = store.entries(paths.snapshots(run)) if entries is None else entries
        self.manifests = {
            entry.path: listed_record(store, Manifest, entry)
            for entry in self.entries
            if PurePosixPath(entry.path).stem.isdigit()
        }
        self.snapshots = assemble(self.manifests.values())
        """Newest first."""
        self._upgraded: dict[str, list[Item]] = {}
        if entries is None and not self.entries:
            self.snapshots, self._upgraded = format1.upgrade(store, run)

    @property
    def newest(self) -> Snapshot | None:
        return next(iter(self.snapshots), None)

    @property
    def restorable(self) -> Snapshot | None:
        return next((snapshot for snapshot in self.snapshots if not snapshot.mid_save), None)

    def find(self, attempt: int, number: int) -> Snapshot | None:
        return next((s for s in self.snapshots if (s.attempt, s.number) == (attempt, number)), None)

    def items(self, listing: Listing) -> Iterator[Item]:
        if not listing.source or listing.source in self._upgraded:
            return iter(self._upgraded.get(listing.source, ()))
        url = self.store.location.url(self.prefix + listing.source)
        if (stored := self.store.read(self.prefix + listing.source)) is None:
            raise SnapshotPruned(f"{url} no longer exists")
        return decode_listing(stored.data, url)

    def versions(self, snapshot: Snapshot, folder: str, at_once: Map = map) -> Iterator[list[Item]]:
        """Each host has a listing, so `at_once` should be a `map` that uses threads."""
        return merge(list(at_once(self.items, snapshot.listings(folder))))
