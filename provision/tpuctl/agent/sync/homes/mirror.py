"""Mirrors one folder to the bucket, one object for each file, and restores it on a new machine."""

import contextlib
import fcntl
import filecmp
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host import logins
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.sync.folder import Folder
from tpuctl.agent.sync.index import Row
from tpuctl.agent.sync.pins import Pins
from tpuctl.agent.sync.tree import PathStat, Tree, with_suffix
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode
from tpuctl.protocol.bucket.store import Entry, read_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item, is_safe_path
from tpuctl.protocol.work_summary import FileMetadata, WorkSummary, printable_names

_FS_IOC_GETVERSION = 0x80087601
_HASHED_NAMES = ".tpuctl-names/"
_STALE_STAMP = 1
"""Matches no file, so the next capture uploads or deletes the path."""


@dataclass(frozen=True)
class _IndexV1:
    """Format 1 stored no metadata with each object."""

    executable: tuple[str, ...] = ()


class Mirror:
    def __init__(
        self,
        bucket: Bucket,
        prefix: str,
        tree: Tree,
        state: Path,
        clock: Clock,
        changed_in_run: Callable[[os.stat_result], bool] | None = None,
    ) -> None:
        """`state` is this mirror's own folder. `changed_in_run` is for the jobs' home."""
        self._bucket, self._prefix, self._tree, self._state = bucket, prefix, tree, state
        self._clock, self._changed_in_run = clock, changed_in_run
        self._folder: Folder | None = None
        self._identity, self._credentials, self._failed = 0, list[str](), dict[str, str]()
        self.root, self._restored = tree.root, False
        self.summary = WorkSummary()

    def sync(self, writers: Callable[[], Writers], leaving: Callable[[], bool]) -> None:
        """Restore what is missing, unless the machine is leaving, and then save."""
        if self._folder is None or not self._restored or _folder_id(self._tree) != self._identity:
            # If the folder was replaced, its missing files were not deleted by the user.
            self._folder = self._restore(leaving)
        folder, meter = self._folder, self._bucket.meter
        folder.poll(writers, now=leaving())
        retry = folder.capture.failed or (leaving() and folder.capture.open_files)
        if not (folder.changed or retry):
            return
        try:
            folder.take(writers, open_files_too=leaving())
            if _folder_id(self._tree) == self._identity:
                meter.set_pending(self, folder.index.bytes_to_upload())
                self._save(folder)
        except BaseException:
            folder.mark_dirty()
            raise
        meter.set_pending(self, 0)

    def _save(self, folder: Folder) -> None:
        folder.upload(lambda row: (self._object(row.item.path), self._metadata(row.item)))
        links = (row.item for row in folder.index.staged() if row.item.kind == LINK)
        self._bucket.each(self._store_link, links)
        # After the uploads, so that a file that was renamed is in the bucket at every moment.
        self._bucket.each(self._bucket.delete, self._deleted_objects(folder))
        folder.commit()
        keys = (*self._credentials, *folder.capture.credentials)
        self._credentials = [path for path in dict.fromkeys(keys) if folder.index.get(path)]
        self._summarize(folder)

    def _summarize(self, folder: Folder) -> None:
        failed, (files, size) = self._failed | folder.capture.failed, folder.index.totals()
        self.summary = WorkSummary(
            files, size, len(failed), printable_names(failed), printable_names(self._credentials)
        )

    def _store_link(self, item: Item) -> None:
        target = os.fsencode(item.source)
        self._bucket.write(self._object(item.path), target, note=self._metadata(item))

    def _deleted_objects(self, folder: Folder) -> Iterator[str]:
        for row in folder.index.staged():
            old = folder.index.get(row.item.path) if row.item.kind in (DELETED, FOLDER) else None
            stored = old and old.listed and old.item.kind in (FILE, LINK)
            # A file that is merely no longer scanned, as in a new virtual environment, is kept.
            if stored and (row.item.kind == FOLDER or self._tree.status(row.item.path) is None):
                yield self._object(row.item.path)

    def _object(self, path: str) -> str:
        name = os.fsencode(path)
        plain = len(name) <= 800 and path.isprintable() and path != paths.WORK_INDEX
        return self._prefix + (path if plain else _HASHED_NAMES + hashlib.sha256(name).hexdigest())

    def _metadata(self, item: Item) -> str:
        path = "" if self._object(item.path) == self._prefix + item.path else item.path
        return encode(FileMetadata(item.mode, item.mtime_ns, item.kind == LINK, path)).decode()

    def _scan(self) -> Iterator[PathStat]:
        """Leave out the new files of runs, and what a login adds to their folders meanwhile.

        Restoring such a folder before a setup would make its `git clone` or `mkdir` fail.
        """
        runs_folders = set[str]()
        for path, status in self._tree.scan():
            if (
                not (self._changed_in_run and self._changed_in_run(status))
                or (logins.made_by_login(status) and path.rpartition("/")[0] not in runs_folders)
                or (self._folder and self._folder.index.get(path))
            ):
                yield path, status
            elif stat.S_ISDIR(status.st_mode):
                runs_folders.add(path)

    def _restore(self, leaving: Callable[[], bool]) -> Folder:
        if self._folder:
            self._folder.close()
        self._folder, self._restored, self._failed = None, False, {}
        pins, marker = Pins(self._tree, self._state / "pins", links=False), self._state / "restored"
        folder = Folder(self._tree, pins, self._bucket, self._clock, scan=self._scan, reuse=False)
        # The marker is on the same disk as the folder, so a new or wiped disk has neither.
        restored_before = marker.exists() and marker.read_text() == str(_folder_id(self._tree))
        whole = True
        for row in self._bucket.map(
            lambda each: self._restore_file(*each, restored_before, leaving), self._stored_files()
        ):
            whole = whole and row is not None
            if row and row.stamp:
                folder.index.put(row)
        self._identity = _folder_id(self._tree)
        self._summarize(folder)
        if whole:
            with contextlib.suppress(OSError):
                self._state.mkdir(parents=True, exist_ok=True)
                marker.write_text(str(self._identity))
        self._restored = whole or not leaving()
        folder.mark_dirty()
        return folder

    def _stored_files(self) -> Iterator[tuple[Item, Entry]]:
        executable: set[str] | None = None
        for entry in self._bucket.scan(self._prefix):
            path, note = entry.path.removeprefix(self._prefix), None
            with contextlib.suppress(BadRecord):
                note = decode(FileMetadata, entry.note, entry.path)
            if note is None and executable is None:
                executable = set()
                with contextlib.suppress(BadRecord):
                    index = read_record(self._bucket, _IndexV1, self._prefix + paths.WORK_INDEX)
                    executable = set(index.executable if index else ())
            note = note or FileMetadata(0o755 if path in (executable or ()) else 0o644, 0)
            if path != paths.WORK_INDEX and is_safe_path(note.path or path):
                kind = LINK if note.link else FILE
                yield Item(note.path or path, kind, entry.size, note.mtime_ns, note.mode), entry

    def _restore_file(
        self, item: Item, entry: Entry, restored_before: bool, leaving: Callable[[], bool]
    ) -> Row | None:
        """Restore a stored file if needed, and return its row, or None if that did not happen."""
        try:
            status = self._tree.status(item.path)
            if status and status.st_mtime_ns == item.mtime_ns and status.st_size == item.size:
                return Row.on_disk(item, status)
            # This disk had the file, so it was the user who changed or deleted it.
            if restored_before and (status or item.mtime_ns):
                return Row(item, _STALE_STAMP)
            if status is None:
                with contextlib.suppress(FileExistsError):
                    return None if leaving() else Row.on_disk(item, self._put(item, entry))
            return self._keep_both(item, entry)
        except OSError as error:
            self._failed[item.path] = error.strerror or str(error)
        except Unreachable as error:
            if error.status != 404:
                raise
        return None

    def _keep_both(self, item: Item, entry: Entry) -> Row:
        """The user created this path before the restore did, and never saw the saved file."""
        other = item._replace(path=with_suffix(item.path, f".saved-{entry.generation % 10**6:06d}"))
        with contextlib.suppress(FileExistsError):
            self._put(other, entry)
        both = [self._tree.root / each.path for each in (item, other)]
        if not any(map(Path.is_symlink, both)) and filecmp.cmp(both[0], both[1], shallow=False):
            self._tree.remove(other.path)
        else:
            # It is safe under its new name before the user's replaces it in the bucket.
            self._bucket.copy(entry.path, self._bucket, self._object(other.path))
        return Row(item, _STALE_STAMP)

    def _put(self, item: Item, entry: Entry) -> os.stat_result:
        if item.kind == LINK and (stored := self._bucket.read(entry.path)):
            return self._tree.put_link(item.path, os.fsdecode(stored.data), item.mtime_ns)

        def fill(file: BinaryIO) -> None:
            self._bucket.download_to(entry.path, file, entry.size)
            file.flush()
            # After a power cut it would be empty, and be saved over the good copy.
            os.fsync(file)

        return self._tree.put_file(item.path, fill, item.mode, item.mtime_ns, replace=False)


def _folder_id(tree: Tree) -> int:
    """Changes when another folder takes this one's place. 0 if there is none."""
    try:
        folder = os.open(tree.root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return 0
    # With its generation, since ext4 gives a folder that is made again the same inode.
    generation = bytearray(8)
    with contextlib.suppress(OSError):
        fcntl.ioctl(folder, _FS_IOC_GETVERSION, generation)
    inode = os.fstat(folder).st_ino
    os.close(folder)
    return int.from_bytes(generation, "little") << 64 | inode
