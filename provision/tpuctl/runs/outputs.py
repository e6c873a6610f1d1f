"""Lays out a snapshot's files, from every host, as one local folder."""

import hashlib
import os
import posixpath
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry
from tpuctl.protocol.snapshots import packs
from tpuctl.protocol.snapshots.listings import FILE, LINK, Item, is_safe_path, merge
from tpuctl.protocol.snapshots.manifests import (
    CHECKPOINTS,
    CONTAINER,
    FOLDERS,
    HOME,
    NAMED,
    OLD_WORKDIR_PREFIX,
    OUTPUTS,
    WORKDIR,
    Snapshot,
)
from tpuctl.protocol.snapshots.saved_run import SavedRun, SnapshotPruned
from tpuctl.runs.stored_file import StoredFile

LOGS_FOLDER = "tpuctl-logs"
RESULTS = (OUTPUTS, WORKDIR, NAMED, HOME, CONTAINER)
"""In the order in which they get a name that two of them use."""
SHARED = "shared"
"""Stands for TPUCTL_CHECKPOINT_URL among the names of the saved folders."""
_MAX_PATH_BYTES = 800


@dataclass(frozen=True)
class Link:
    item: Item
    """Its source is the link's target, from the local folder."""


Stored = StoredFile | Link
Layout = dict[PurePosixPath, Stored]


def of_outputs(saved: SavedRun) -> Layout:
    """All but the checkpoint folder, from the newest snapshot."""
    return lay_out(_Files(saved, saved.newest).of_results()) if saved.newest else {}


def is_mid_save(saved: SavedRun) -> bool:
    """Whether the newest outputs are from the middle of a save, and earlier ones are complete."""
    newest, whole = saved.newest, saved.restorable
    return bool(newest and whole and newest.listings(*RESULTS) != whole.listings(*RESULTS))


def of_checkpoints(saved: SavedRun) -> Layout:
    """What a resume would use. Its other folders come too, if they may be where the job saves."""
    files = _Files(saved, saved.restorable) if saved.restorable else None
    found = list(files.of(CHECKPOINTS)) if files else []
    found += _shared(saved)
    if files and (not found or is_mid_save(saved)):
        found += files.of_results()
    return lay_out(found)


def every_file(saved: SavedRun) -> Iterator[tuple[str, Stored]]:
    """Each host's files in the newest snapshot, checkpoints too, with the folder that has them."""
    if saved.newest:
        files = _Files(saved, saved.newest)
        yield from files.of_results()
        yield from files.of(CHECKPOINTS)
    yield from _shared(saved)


def _shared(saved: SavedRun) -> Iterator[tuple[str, Stored]]:
    prefix = paths.shared_checkpoints(saved.run)
    for entry in saved.store.entries(prefix):
        # Some clients make such an object for each new folder.
        if entry.size or not entry.path.endswith(("/", "_$folder$")):
            yield SHARED, StoredFile(Item(entry.path.removeprefix(prefix), FILE, entry.size), entry)


def size_of(layout: Layout) -> int:
    return sum(stored.size for stored in layout.values() if isinstance(stored, StoredFile))


class _Files:
    def __init__(self, saved: SavedRun, snapshot: Snapshot) -> None:
        self._store, self._saved, self._snapshot = saved.store, saved, snapshot
        self._objects: dict[str, Entry] | None = None

    def of_results(self) -> Iterator[tuple[str, Stored]]:
        for folder in RESULTS:
            yield from self.of(folder, "home/" if folder == HOME else "")
        for name, listing in (
            each for m in self._snapshot.manifests for each in m.listings.items()
        ):
            if name.startswith(OLD_WORKDIR_PREFIX):
                top = name.partition("/")[0]
                for (item,) in merge([self._saved.items(listing)]):
                    yield from ((top, each) for each in self._stored(item, f"{top}/{item.path}"))

    def of(self, folder: str, top: str = "") -> Iterator[tuple[str, Stored]]:
        for item in self._items(folder):
            name = item.alias if item.kind == FILE and item.alias else top + item.path
            where, _, target = item.alias.partition("/")
            if item.kind != LINK:
                found: Iterable[Stored] = self._stored(item, name)
            elif where == folder and is_safe_path(target or "top"):
                inward = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{item.path}"))
                found = [Link(item._replace(path=name, source=inward))]
            else:
                found = self._link_as_copy(where, target, name)
            yield from ((folder, each) for each in found)

    def _link_as_copy(self, folder: str, target: str, name: str) -> Iterator[Stored]:
        """A link to another saved folder would lead nowhere here, so it becomes a copy."""
        for item in self._items(folder) if folder in FOLDERS else ():
            if not target or f"{item.path}/".startswith(f"{target}/"):
                inner = item.path[len(target) :].lstrip("/")
                yield from self._stored(item, f"{name}/{inner}".rstrip("/"))

    def _items(self, folder: str) -> Iterator[Item]:
        versions = self._saved.versions(self._snapshot, folder, parallel_map)
        return (item for each in versions for item in each)

    def _stored(self, item: Item, name: str) -> Iterator[Stored]:
        if item.kind == FILE:
            source = self._saved.prefix + item.source
            if self._objects is None or source not in self._objects:
                prefix = self._saved.prefix + item.source.partition("/")[0] + "/"
                self._objects = (self._objects or {}) | {
                    e.path: e for e in self._store.entries(prefix)
                }
            if source not in self._objects:
                raise SnapshotPruned(f"{self._store.location.url(source)} is gone")
            entry = self._objects[source]
            if item.is_packed:
                packs.require_inside(item, entry.size, self._store.location.url(source))
            yield StoredFile(item._replace(path=name), entry)


def lay_out(found: Iterable[tuple[str, Stored]]) -> Layout:
    """Where names clash, the later file goes to worker-N/, or under the name of its folder."""
    placed: Layout = {}
    # Nothing may land in the folder of logs either, so it counts as a file.
    files, folders = {PurePosixPath(LOGS_FOLDER)}, set[PurePosixPath]()
    for folder, stored in sorted(found, key=lambda each: each[1].item.rank):
        for path in _choices(folder, stored.item):
            # As macOS compares names.
            key = PurePosixPath(unicodedata.normalize("NFC", str(path)).casefold())
            if path in placed and _same_content(placed[path], stored):
                break
            if key not in files and key not in folders and files.isdisjoint(key.parents):
                placed[path] = stored
                files.add(key)
                folders.update(key.parents)
                break
    return placed


def _choices(folder: str, item: Item) -> Iterator[PurePosixPath]:
    name, worker = os.fsencode(item.path), f"worker-{item.rank}"
    fits = len(name) <= _MAX_PATH_BYTES and all(len(part) <= 255 for part in name.split(b"/"))
    # macOS takes no name that is not UTF-8.
    legal = sys.platform != "darwin" or name.decode(errors="replace") == item.path
    if is_safe_path(item.path) and fits and legal:
        yield PurePosixPath(item.path)
        yield PurePosixPath(worker if item.rank or folder == OUTPUTS else folder, item.path)
        yield PurePosixPath(worker, folder, item.path)
    if item.kind == FILE:
        digest = hashlib.sha256(f"{folder}/{item.rank}/".encode() + name).hexdigest()
        yield PurePosixPath(f"renamed-{digest[:12]}")


def _same_content(one: Stored, other: Stored) -> bool:
    if isinstance(one, StoredFile):
        return isinstance(other, StoredFile) and one.same_as(other)
    return isinstance(other, Link) and one.item.source == other.item.source
