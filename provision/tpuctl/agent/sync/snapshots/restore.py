"""Restores a snapshot's files on a host, before an attempt starts."""

import collections
import contextlib
import itertools
import json
import operator
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.folder import Folder
from tpuctl.agent.sync.index import Index, Row, ScanEntry, open_database
from tpuctl.agent.sync.snapshots import prefetch
from tpuctl.agent.sync.snapshots.personal_files import PersonalFiles
from tpuctl.agent.sync.tree import Tree, stamp_of
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record, write_record_once
from tpuctl.protocol.snapshots import listings, packs
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item
from tpuctl.protocol.snapshots.manifests import (
    FOLDERS,
    HOME,
    NAMED,
    WORKDIR,
    BaseSnapshot,
    Snapshot,
)
from tpuctl.protocol.snapshots.saved_run import SavedRun

_MAX_OVERRIDDEN = 1000
_STOPPED = "the job was stopped while its files were being restored"
Chosen = tuple[Item, bool]
"""This host's version of a path, and whether it stays in this host's listing."""


def agree_on_base(bucket: Bucket, saved: SavedRun, run: int, attempt: int) -> BaseSnapshot:
    """The first host to ask chooses, since a host of an abandoned slice may still add snapshots."""
    best, path = saved.restorable, paths.snapshot_base(run, attempt)
    numbers = [each.number for each in saved.manifests.values()]
    first = 1 + max([0, *numbers, *(each.number for each in saved.snapshots)])
    base = BaseSnapshot(best.attempt, best.number, first) if best else BaseSnapshot(0, 0, first)
    if attempt == 1:
        return base
    write_record_once(bucket, path, base)
    return read_record(bucket, BaseSnapshot, path) or base


class Restore:
    def __init__(
        self,
        bucket: Bucket,
        saved: SavedRun,
        snapshot: Snapshot,
        place: tuple[int, int],
        roots: dict[str, Path],
        personal: PersonalFiles,
        stopped: Callable[[], bool],
    ) -> None:
        """`place` is this host's rank, and the number of hosts."""
        self._bucket, self._saved, self.snapshot = bucket, saved, snapshot
        self._versions = partial(saved.versions, at_once=bucket.map)
        self._rank, self._hosts = place
        self._roots, self._personal, self._stopped = roots, personal, stopped
        # Threads that make many short system calls at once spend their time on Python's lock.
        self._writing = threading.Lock()
        self._prefetched = prefetch.Prefetched()
        self.overridden: list[str] = []
        """Some of the saved files that a resumed run's own code has replaced."""
        self.own_only = not self._union_fits()
        if self.own_only and len(snapshot.manifests) != self._hosts:
            raise OSError(
                f"the files saved by {len(snapshot.manifests)} hosts do not fit on one disk, so "
                "each host must restore its own. Use a TPU with the same number of hosts"
            )

    def note_edits_in_home(self) -> None:
        found = (item.path for item, *_ in self._versions(self.snapshot, HOME))
        self._personal.note_edits(filter(listings.is_safe_path, found))

    def prefetch(self, names: Sequence[str], folder: Path) -> None:
        """Download the large files of these folders, for `into` to move from `folder`."""
        if sum(listing.bytes for listing in self.snapshot.listings(*names)) >= prefetch.MIN_BYTES:
            versions = self._versions
            mine = (self._choose(n, each) for n in names for each in versions(self.snapshot, n))
            items = (item for item, _ in filter(None, mine) if item.kind == FILE)
            self._prefetched.fetch(self._bucket, items, folder, self._stopped)

    def into(self, name: str, folder: Folder) -> None:
        """Restore one folder. Safe to retry after an error."""
        # A directory in one host's listing may be a symlink in another's.
        tree, index = folder.tree if name == NAMED else folder.tree.without_links(), folder.index
        if name == HOME:
            self._undo_later_writes()
        mine = (self._choose(name, each) for each in self._versions(self.snapshot, name))
        new = (each for each in mine if each and not index.get(each[0].path))
        due = (each for each in new if self._make_room(name, tree, each[0]))
        done = collections.deque[Row]()
        try:
            transfers = self._bucket.map(partial(self._put_all, tree, done), _by_object(due))
            with contextlib.closing(transfers):  # type: ignore[type-var]
                for _ in transfers:
                    if self._stopped():
                        raise InterruptedError(_STOPPED)
                    _drain(done, index)
        finally:
            # Or a retry would take the files that did arrive for a resumed run's own code.
            _drain(done, index)
        # Last, since every file that is put into a folder changes its time.
        for row in index.rows():
            if row.item.kind == FOLDER:
                status = tree.put_folder(row.item.path, row.item.mode, row.item.mtime_ns)
                index.put(row._replace(stamp=stamp_of(status)))
            path = row.item.path
            # Shipped folders that the job deleted were not yet empty at their turn.
            while path and (each := index.get(path)) and each.item.kind == DELETED:
                tree.remove(path)
                path = path.rpartition("/")[0]
        self._personal.restore_groups()

    def _undo_later_writes(self) -> None:
        """Remove the partial save that a surviving host still has in its home directory."""
        newest = self._saved.newest
        if newest is None or newest == self.snapshot:
            return
        known = {hash(item.path) for item, *_ in self._versions(self.snapshot, HOME)}
        for item, *_ in self._versions(newest, HOME):
            # Only inside the job's own folders, since people keep files in that home too.
            later = hash(item.path.rpartition("/")[0]) in known and hash(item.path) not in known
            if later and listings.is_safe_path(item.path):
                self._personal.remove_if_jobs(item.path)

    def _choose(self, name: str, versions: Sequence[Item]) -> Chosen | None:
        item = listings.version_for(self._rank, versions)
        listed = item.rank % self._hosts == self._rank
        if not listings.is_safe_path(item.path) or (
            self.own_only and not listed and item.kind == FILE
        ):
            return None
        if item.kind == DELETED:
            # A deletion is listed only while there is a file for it to override.
            listed = listed and (name == WORKDIR or versions[0].kind != DELETED)
        elif item.kind == FILE:
            item = item._replace(source=self._saved.prefix + item.source)
        return item, listed

    def _make_room(self, name: str, tree: Tree, item: Item) -> bool:
        """Remove what is at the item's path, or return False if that takes precedence."""
        present = tree.status(item.path)
        if name == HOME and present and self._personal.make_room(item, present):
            return True
        if present is None or item.kind == ScanEntry.of(item.path, present).kind == FOLDER:
            return True
        # A named output may be part of the code.
        if name == NAMED:
            return False
        # After `--resume` the new code wins.
        if name == WORKDIR and item.attempt < 0:
            if item.kind == FILE and len(self.overridden) < _MAX_OVERRIDDEN:
                self.overridden.append(item.path)
            return False
        tree.remove(item.path, recursive=item.kind != DELETED)
        return True

    def _put_all(self, tree: Tree, done: collections.deque[Row], group: list[Chosen]) -> None:
        first = group[0][0]
        if not first.is_packed:
            fill = partial(self._bucket.download_to, first.source, size=first.size)
            done.extend(self._put(tree, *group[0], fill))
            return
        contents = packs.read(self._bucket, first.source, [item for item, _ in group])
        with self._writing:
            for chosen, content in zip(group, contents, strict=True):
                done.extend(self._put(tree, *chosen, operator.methodcaller("write", content)))

    def _put(
        self, tree: Tree, item: Item, listed: bool, fill: Callable[[BinaryIO], None]
    ) -> Iterator[Row]:
        status = None
        # Two hosts may have used the same name, one for a file and one for a folder.
        with contextlib.suppress(NotADirectoryError, IsADirectoryError, FileExistsError):
            if item.kind == FOLDER:
                status = tree.put_folder(item.path)
            elif item.kind == LINK:
                status = tree.put_link(item.path, self._target(item), item.mtime_ns)
            elif item.kind == FILE:
                status = self._prefetched.put(tree, item)
                status = status or tree.put_file(item.path, fill, item.mode, item.mtime_ns)
        if status or (item.kind == DELETED and listed):
            row = Row.on_disk(item, status) if status else Row(item)
            yield row._replace(listed=listed, inherited=True)

    def _target(self, link: Item) -> str:
        """A saved folder need not be at the same place on the next host."""
        name, _, path = link.alias.partition("/")
        moved = link.source.startswith("/") and name in self._roots
        return str(self._roots[name] / path) if moved else link.source

    def _union_fits(self) -> bool:
        snapshot, room = self.snapshot, 0.98 * shutil.disk_usage(self._roots[WORKDIR]).free
        upper_bound = sum(listing.bytes for listing in snapshot.listings(*FOLDERS))
        if len(snapshot.manifests) == 1 or upper_bound <= room:
            return True
        every_path = (each for name in FOLDERS for each in self._versions(snapshot, name))
        return sum(listings.version_for(self._rank, each).size for each in every_path) <= room


def _by_object(chosen: Iterable[Chosen]) -> Iterator[list[Chosen]]:
    """What takes one request. Packs come last, since their files are all over the listing."""
    with contextlib.closing(open_database()) as packed:
        packed.execute("CREATE TABLE files (source, listed, item)")
        above: list[str] = []
        for item, listed in chosen:
            # This host's file keeps its name, even if another host has a folder of that name.
            above = [path for path in above if item.path.startswith(path)]
            if item.kind != DELETED and any(item.path.startswith(f"{path}/") for path in above):
                continue
            above += [item.path] * (item.kind == FILE)
            if item.is_packed:
                row = (ascii(item.source), listed, json.dumps(item))
                packed.execute("INSERT INTO files VALUES (?,?,?)", row)
            else:
                yield [(item, listed)]
        rows = packed.execute("SELECT * FROM files ORDER BY source")
        for _, group in itertools.groupby(rows, key=operator.itemgetter(0)):
            yield [(Item(*json.loads(item)), bool(listed)) for _, listed, item in group]


def _drain(done: collections.deque[Row], index: Index) -> None:
    while done:
        index.put(done.popleft())
