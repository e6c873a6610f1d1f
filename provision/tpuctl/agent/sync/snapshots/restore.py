"""Puts a snapshot's files back on a host, before the job's next attempt."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import BinaryIO

from tpuctl.agent.gcp.http import BLOCK_BYTES, Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.folder import Folder
from tpuctl.agent.sync.index import Row, Seen
from tpuctl.agent.sync.tree import Tree
from tpuctl.agent.sync.uploader import map_lazily
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record, write_record_once
from tpuctl.protocol.snapshots.listings import (
    DELETED,
    FILE,
    FOLDER,
    LINK,
    Item,
    is_safe_path,
    version_for,
)
from tpuctl.protocol.snapshots.manifests import (
    FOLDERS,
    HOME,
    NAMED,
    WORKDIR,
    BaseSnapshot,
    Snapshot,
)
from tpuctl.protocol.snapshots.saved_run import SavedRun

_MAX_NAMED = 1000


def agree_on_base(bucket: Bucket, saved: SavedRun, run: int, attempt: int) -> BaseSnapshot:
    """The first host chooses, since one of a slice that was given up may still add a snapshot."""
    best, path = saved.restorable, paths.snapshot_base(run, attempt)
    numbers = [each.number for each in saved.manifests.values()]
    first = 1 + max([0, *numbers, *(each.number for each in saved.snapshots)])
    base = BaseSnapshot(best.attempt, best.number, first) if best else BaseSnapshot(0, 0, first)
    if attempt == 1:
        return base
    write_record_once(bucket, path, base)
    return read_record(bucket, BaseSnapshot, path) or base


def fetch_into(bucket: Bucket, path: str, size: int, file: BinaryIO) -> None:
    if size > BLOCK_BYTES:
        bucket.download_to(path, file)
    elif stored := bucket.read(path):
        file.write(stored.data)
    else:
        raise Unreachable(f"{bucket.location.url(path)} is missing", 404)


class Restore:
    def __init__(
        self,
        bucket: Bucket,
        saved: SavedRun,
        snapshot: Snapshot,
        place: tuple[int, int],
        roots: dict[str, Path],
        pool: Executor | None,
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        """`place` is this host's rank, and the number of hosts."""
        self._bucket, self._saved, self.snapshot, self._pool = bucket, saved, snapshot, pool
        self._rank, self._hosts = place
        self._roots, self._stopped = roots, stopped
        self.outweighed: list[str] = []
        """Some of the saved files that a resumed run's own code has replaced."""
        self.own_only = not self._union_fits()
        if self.own_only and len(snapshot.manifests) != self._hosts:
            raise OSError(
                f"the files that {len(snapshot.manifests)} hosts saved do not fit one host's disk, "
                "so each must get its own back. Run it on a slice with as many hosts"
            )

    def into(self, name: str, folder: Folder) -> None:
        """One that raises can be repeated."""
        # A path of the snapshot may lead through what is a link in another host's part of it.
        tree, index = folder.tree if name == NAMED else folder.tree.without_links(), folder.index
        if name == HOME:
            self._undo_later_writes(tree)
        mine = (self._choose(name, each) for each in self._saved.versions(self.snapshot, name))
        new = (each for each in mine if each and not index.get(each[0].path))
        due = (each for each in new if self._clear_way(name, tree, each[0]))
        for item, listed, status in map_lazily(self._pool, lambda e: self._put(tree, *e), due):
            if self._stopped():
                raise InterruptedError("stopped while its files were being restored")
            if status or (item.kind == DELETED and listed):
                seen = Seen.of(item.path, status) if status else Seen(item.path, DELETED, *[0] * 5)
                index.put(Row(item, seen.stamp, seen.inode, listed, True))
        # Last, since every file that is put into a folder changes its time.
        for row in index.rows():
            if row.item.kind == FOLDER:
                status = tree.put_folder(row.item.path, row.item.mode, row.item.mtime_ns)
                index.put(row._replace(stamp=Seen.of(row.item.path, status).stamp))
            path = row.item.path
            # Shipped folders that the job deleted were not yet empty at their turn.
            while path and (each := index.get(path)) and each.item.kind == DELETED:
                tree.remove(path)
                path = path.rpartition("/")[0]

    def _undo_later_writes(self, home: Tree) -> None:
        """A host that stays keeps its home, with the half of a save that this snapshot lacks."""
        newest = self._saved.newest
        if newest is None or newest == self.snapshot:
            return
        known = {hash(item.path) for item, *_ in self._saved.versions(self.snapshot, HOME)}
        for item, *_ in self._saved.versions(newest, HOME):
            # Only inside the job's own folders, since people keep files in that home too.
            inside = hash(item.path.rpartition("/")[0]) in known
            if inside and hash(item.path) not in known and is_safe_path(item.path):
                home.remove(item.path, whole=True)

    def _choose(self, name: str, versions: Sequence[Item]) -> tuple[Item, bool] | None:
        """This host's version, and whether it is this host's to go on listing."""
        item = version_for(self._rank, versions)
        listed = item.rank % self._hosts == self._rank
        if not is_safe_path(item.path) or (self.own_only and not listed and item.kind == FILE):
            return None
        if item.kind == DELETED:
            # It needs listing only while there is something for it to outweigh.
            listed = listed and (name == WORKDIR or versions[0].kind != DELETED)
        elif item.kind == FILE:
            item = item._replace(source=self._saved.prefix + item.source)
        return item, listed

    def _clear_way(self, name: str, tree: Tree, item: Item) -> bool:
        """Make room for it, or say that what is there stands."""
        present = tree.status(item.path)
        if present is None or item.kind == Seen.of(item.path, present).kind == FOLDER:
            return True
        # A named output may be part of the code.
        if name == NAMED:
            return False
        # After `--resume` the new code wins.
        if name == WORKDIR and item.attempt < 0:
            if item.kind == FILE and len(self.outweighed) < _MAX_NAMED:
                self.outweighed.append(item.path)
            return False
        tree.remove(item.path, whole=item.kind != DELETED)
        return True

    def _put(
        self, tree: Tree, item: Item, listed: bool
    ) -> tuple[Item, bool, os.stat_result | None]:
        status = None
        try:
            if item.kind == FOLDER:
                status = tree.put_folder(item.path)
            elif item.kind == LINK:
                status = tree.put_link(item.path, self._target(item), item.mtime_ns)
            elif item.kind == FILE:

                def fill(file: BinaryIO) -> None:
                    fetch_into(self._bucket, item.source, item.size, file)

                status = tree.put_file(item.path, fill, item.mode, item.mtime_ns)
        except (NotADirectoryError, IsADirectoryError, FileExistsError):
            # Two hosts used the name, one for a file and one for a folder.
            status = None
        return item, listed, status

    def _target(self, link: Item) -> str:
        """A saved folder need not be at the same place on the next host."""
        name, _, path = link.alias.partition("/")
        moved = link.source.startswith("/") and name in self._roots
        return str(self._roots[name] / path) if moved else link.source

    def _union_fits(self) -> bool:
        room = 0.98 * shutil.disk_usage(self._roots[WORKDIR]).free
        if len(self.snapshot.manifests) == 1:
            return True
        if sum(listing.bytes for listing in self.snapshot.listings(*FOLDERS)) <= room:
            return True
        return sum(version_for(self._rank, each).size for each in self._every_path()) <= room

    def _every_path(self) -> Iterator[list[Item]]:
        for name in FOLDERS:
            yield from self._saved.versions(self.snapshot, name)
