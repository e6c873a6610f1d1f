"""Collects the signs of a save in progress in one folder, and expires them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tpuctl.agent.host.disk import disk_is_full
from tpuctl.agent.sync.folder import Folder
from tpuctl.agent.sync.index import Row
from tpuctl.agent.sync.mid_save.file_history import FileHistory
from tpuctl.agent.sync.mid_save.folder_series import FolderSeries
from tpuctl.agent.sync.mid_save.renames import Inotify, Renames
from tpuctl.agent.sync.mid_save.signs import (
    TEMPORARY,
    Sign,
    is_checkpoint_pattern,
    keep_newest,
    name_pattern,
)
from tpuctl.protocol.snapshots.listings import DELETED, FOLDER
from tpuctl.protocol.snapshots.manifests import MID_SAVE_TIMEOUT_SECONDS

# As when an archive is unpacked. A job that finds half of it would not fetch the rest.
_BULK_FILES, _BULK_SECONDS = 100, 0.3


@dataclass(frozen=True)
class Shrunk:
    """A file that is smaller than its earlier version, or than the one before it in a series."""

    written_at: float
    captured_at: float
    inode: int
    snapshot: int
    """The first snapshot that contains it."""
    on_full_disk: bool


class SaveTracker:
    def __init__(self, folder: Folder, inotify: Inotify, rank: int, now: float) -> None:
        """Starts from the files that this host wrote in earlier attempts."""
        self._folder, self._index, self._began = folder, folder.index, now
        self._renames = Renames(inotify, folder.tree.root)
        self._series = FolderSeries(self._index, self._renames)
        self._history = FileHistory(self._index, self._renames)
        self._temporary: dict[str, None] = {}
        self._signs: list[Sign] = []
        self._sign_age: dict[tuple[object, ...], float] = {}
        """How long each sign has been present since the folder last had only expired ones. So a
        job's normal state expires for good, and one that the job only passes through does not."""
        self.shrunk: dict[str, Shrunk] = {}
        self.reviewed_at = self.suspected_at = now
        self.wrote_on_full_disk = False
        for item in self._index.listed():
            if item.kind == FOLDER:
                self._renames.watch(item.path)
            elif item.rank == rank and item.kind != DELETED and not item.log:
                self._series.note(item.path.rpartition("/")[0])
                written_at = item.mtime_ns / 1e9
                self._history.note(item.path, item.size, written_at, fresh=False, renamed=False)
        self._series.mark_complete()
        self._history.mark_complete()
        self.saves = self._history.saves()

    def review(self, at: float, snapshot: int) -> None:
        """Call it after each capture, with its instant."""
        self._renames.read()
        full, added, newest = disk_is_full(self._folder.tree.root.parent), 0, 0.0
        self.wrote_on_full_disk = False
        for row in (row for row in self._index.staged() if row.listed and not row.item.log):
            in_place = self._note(row, at, snapshot, full)
            self.wrote_on_full_disk |= full and in_place
            added, newest = added + in_place, max(newest, row.item.mtime_ns / 1e9)
        signs = [*self._series.review(), *self._history.review()]
        signs += (*self._unrenamed(), *self._unclosed())
        if added >= _BULK_FILES and newest > at - _BULK_SECONDS:
            signs.append(Sign(("bulk",), "many files were being added"))
            # Only the next capture can tell that it has stopped.
            self._folder.mark_dirty()
        earlier = {sign.key for sign in self._signs}
        for key in earlier:
            self._sign_age[key] = self._sign_age.get(key, 0.0) + at - self.reviewed_at
        if {sign.key for sign in signs} - earlier:
            self.suspected_at = at
        self._signs, self.reviewed_at, self.saves = signs, at, self._history.saves()
        if not any(self.signs(at)):
            self._sign_age = {sign.key: self._sign_age[sign.key] for sign in signs}
        self.shrunk = {
            path: each for path, each in self.shrunk.items() if self._index.scanned(path)
        }

    def signs(self, at: float) -> Iterator[Sign]:
        """The signs that have not expired by `at`."""
        left = MID_SAVE_TIMEOUT_SECONDS - (at - self.reviewed_at)
        return (sign for sign in self._signs if self._sign_age.get(sign.key, 0.0) < left)

    def _note(self, row: Row, at: float, snapshot: int, full: bool) -> bool:
        """Return whether it is a file that was written in place."""
        item, old = row.item, self._index.get(row.item.path)
        folder, _, name = item.path.rpartition("/")
        if item.kind == DELETED:
            self._series.note(folder)
            self._history.touch(folder)
            return False
        if TEMPORARY.search(name):
            self._temporary[item.path] = None
            keep_newest(self._temporary)
        if item.kind == FOLDER:
            self._renames.watch(item.path)
            self._series.note(item.path if old is None or old.item.kind != FOLDER else "")
            return False
        # A copy may keep the time of its original.
        written_at = item.mtime_ns / 1e9 if item.mtime_ns / 1e9 >= self._began - 1.0 else at
        renamed = self._renames.covers(item.path) and not (old and old.inode == row.inode)
        self._series.note(folder)
        size = self._history.note(item.path, item.size, written_at, fresh=True, renamed=renamed)
        self.shrunk.pop(item.path, None)
        if not renamed and item.size < (old.item.size if old and old.item.size else size):
            self.shrunk[item.path] = Shrunk(written_at, at, row.inode, snapshot, full)
            keep_newest(self.shrunk)
        return not renamed

    def _unclosed(self) -> Iterator[Sign]:
        """Open files in a checkpoint folder: the only sign that works for a job's first save."""
        for path in self._folder.capture.open_files:
            folder = path.rpartition("/")[0]
            if is_checkpoint_pattern(name_pattern(folder.rpartition("/")[2])):
                yield Sign(("open", name_pattern(folder)), f"{path} was still being written")

    def _unrenamed(self) -> Iterator[Sign]:
        """Temporary files with a name pattern that the job has renamed into place before."""
        self._temporary = dict.fromkeys(filter(self._index.scanned, self._temporary))
        for path in self._temporary:
            if self._renames.was_renamed(name_pattern(path.rpartition("/")[2])):
                yield Sign((name_pattern(path),), f"{path} had not been renamed into place yet")
