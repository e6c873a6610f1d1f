"""One synced folder: detects changes, captures the files at an instant, and uploads the capture.

Both a run's snapshots and the mirror of `~/work` are built on this.
"""

import math
import os
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.sync.index import Index, Row, ScanEntry, Scanned
from tpuctl.agent.sync.pins import FileChanged, Pins
from tpuctl.agent.sync.tree import PathStat, Tree, stamp_of
from tpuctl.agent.sync.uploader import Destination, Uploader
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots import packs
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item

_CPU_SHARE = 0.012
"""The share of one core that polling may use."""
# A text file that is open for this long is a log, and is not just being replaced.
_LOG_SECONDS = 10.0
_MAX_LOGS = 5000
# Fewer take no longer as objects of their own, which people can find by name.
_MIN_FILES_TO_PACK = 16


@dataclass
class Capture:
    """How the folder differed from its stored version."""

    wrote: bool = False
    """A file other than a log was written."""
    deleted: bool = False
    newest: float = 0.0
    """When the latest of those writes was."""
    inconsistent: bool = False
    """A file changed or failed during the capture, so its old version is mixed with newer files."""
    open_files: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Files that were open, and stay at their last closed version."""
    unstable: set[str] = field(default_factory=set)
    credentials: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """What cannot be stored, and why."""


class Folder:
    def __init__(
        self,
        tree: Tree,
        pins: Pins,
        bucket: Bucket,
        clock: Clock,
        *,
        scan: Callable[[], Iterator[PathStat]] | None = None,
        describe: Callable[[Item], Item] = lambda item: item,
        reuse: bool = True,
    ) -> None:
        """`describe` completes a new item. With `reuse`, a renamed file keeps its object."""
        self.tree, self.index, self.capture = tree, Index(), Capture()
        self.pins, self._uploader, self._clock = pins, Uploader(bucket, pins, clock), clock
        self._scan, self._describe, self._reuse = scan or tree.scan, describe, reuse
        self._growing: dict[str, int] = {}
        """The stamps of logs and open files, whose changes are not urgent."""
        self._was_unstable = set[str]()
        self._open_since: dict[str, float] = {}
        self._captured_sum = self._polled_sum = 0
        self._captured_at = self._poll_due = 0.0
        self.changed: Literal["", "logs", "files"] = ""
        self.stable = True
        """Whether the last two polls found the same."""
        self.new_bytes = 0

    def set_baseline(self) -> None:
        """Files that are here now and were not restored will be saved."""
        self._scan_into(self.index.record_scan, self._scan())
        self._captured_at = self._clock.time()
        # Setup may have changed what was restored.
        if next(self.index.rows(), None):
            self.mark_dirty()

    def set_shipped_baseline(self, is_shipped: Callable[[str, os.stat_result], bool]) -> None:
        """Shipped files that are here now and were not restored are saved only once they change."""
        began, shipped = time.thread_time(), (each for each in self._scan() if is_shipped(*each))
        total = self._scan_into(self.index.record_shipped, shipped)
        self._captured_at = self._clock.time()
        self._captured_sum = self._polled_sum = total
        self._poll_due = self._captured_at + (time.thread_time() - began) / _CPU_SHARE

    def poll(self, writers: Callable[[], Writers], *, now: bool = False) -> None:
        """Update `changed`. A large folder is scanned less often."""
        if not now and self._clock.time() < self._poll_due:
            return
        began, since = time.thread_time(), self._captured_at * 1e9
        total = growing = size = 0
        for path, status in self._scan():
            total += (entry_hash := _entry_hash(path, stamp_of(status)))
            if path in self._growing:
                growing += entry_hash - _entry_hash(path, self._growing[path])
            if status.st_mtime_ns > since and stat.S_ISREG(status.st_mode):
                size += status.st_size
        self._poll_due = self._clock.time() + (time.thread_time() - began) / _CPU_SHARE
        self.stable = total - growing == self._polled_sum
        self._polled_sum = total - growing
        # Closing a file changes nothing that a scan could see.
        open_files = self.capture.open_files.values()
        closed = set(open_files) - writers().keys() if open_files or not self.stable else None
        differs = closed or self._polled_sum != self._captured_sum
        self.changed = "files" if differs else "logs" if growing else ""
        self.new_bytes = size if self.changed else 0

    def take(self, writers: Callable[[], Writers], *, open_files_too: bool = False) -> None:
        """Capture the folder, in place of any capture that has not been committed."""
        self.capture, self._captured_at = Capture(), self._clock.time()
        self.index.unstage()
        self.pins.clear()
        self.mark_dirty()
        total = self._scan_into(self.index.record_scan, self._scan())
        self._merge_journals()
        # Read after the scan: a file that was incomplete then, and is closed now, has a new stamp.
        open_now = writers()
        for entry, old in self.index.changes():
            try:
                self._stage(entry, old, open_now, open_files_too)
            except (FileChanged, FileNotFoundError, NotADirectoryError):
                self._keep_last_closed(entry, old)
                self._mark_unstable(entry.path)
            except OSError as error:
                self._fail(entry.path, error)
        for old in self.index.missing():
            if not self.tree.is_unscanned(old.item.path):
                deleted = self._describe(Item(old.item.path, DELETED))
                self.index.stage(Row(deleted, inherited=old.inherited))
                self.capture.deleted |= old.item.kind != FOLDER and not old.item.log
        open_files = self.capture.open_files
        self._growing = {
            p: s for p, s in self._growing.items() if p in open_files or self.index.scanned(p)
        }
        self._open_since = {path: at for path, at in self._open_since.items() if path in open_files}
        self.capture.failed |= {path: why for path, why in self.tree.unscanned.items() if why}
        self._captured_sum = self._polled_sum = total
        self.changed, self.stable, self.new_bytes = "", True, 0

    def upload(
        self,
        destination: Destination,
        pause: Callable[[], bool] = lambda: False,
        new_pack: Callable[[], str] | None = None,
    ) -> bool:
        """Return whether the whole capture is now uploaded. Safe to call again.

        With `new_pack`, which names one, small files share packs if there are many.
        """
        many = self.index.count_to_upload(packs.MAX_FILE_BYTES) >= _MIN_FILES_TO_PACK
        due, new_pack = self.index.to_upload(), new_pack if many else None
        for row, pin, outcome in self._uploader.run(due, destination, pause, new_pack):
            if isinstance(outcome, Row):
                self.index.note_upload(outcome)
                self.pins.release(pin)
            elif isinstance(outcome, FileChanged):
                absent = Row(Item(row.item.path, DELETED), listed=False)
                self.index.stage((self.index.get(row.item.path) or absent)._replace(rewritten=True))
                self.capture.inconsistent = True
            elif outcome:
                self._fail(row.item.path, outcome)
        return next(self.index.to_upload(), None) is None

    def saves(self, path: str, stamp: int) -> bool:
        """Whether the last capture includes this file, which unchanged shipped code is not."""
        entry, row = self.index.scanned(path), self.index.get(path)
        shipped = row and not row.item.attempt and row.stamp == stamp
        return entry is not None and entry.kind == FILE and not shipped

    def mark_dirty(self) -> None:
        """Have the next poll find the folder changed."""
        self._captured_sum, self._poll_due = -1, 0.0

    def commit(self) -> bool:
        """Return whether the stored folder has changed."""
        self._uploader.abort_paused()
        self.pins.clear()
        self._was_unstable = self.capture.unstable
        if self.capture.inconsistent:
            self.mark_dirty()
        return self.index.commit()

    def close(self) -> None:
        self._uploader.abort_paused()
        self.pins.clear()
        self.index.close()

    def _scan_into(
        self, record: Callable[[Iterator[Scanned]], None], found: Iterator[PathStat]
    ) -> int:
        total = 0

        def counted() -> Iterator[Scanned]:
            nonlocal total
            for path, status in found:
                total += _entry_hash(path, stamp := stamp_of(status))
                yield path, status, stamp

        record(counted())
        return total

    def _stage(
        self, entry: ScanEntry, old: Row | None, writers: Writers, open_files_too: bool
    ) -> None:
        item, path = entry.item(), entry.path
        known = old if old and old.item.kind == FILE else None
        row = Row(item, entry.stamp, entry.inode)
        row = row._replace(inherited=old.inherited, rewritten=old.rewritten) if old else row
        pin = ""
        self._growing.pop(path, None)
        if entry.kind == LINK:
            item = item._replace(source=self.tree.read_link(path))
        elif entry.kind == FILE:
            open_until = writers.get((entry.inode, path.rpartition("/")[2]), -math.inf)
            is_open, now = entry.mtime_ns / 1e9 <= open_until, self._clock.time()
            replaces = known and known.item.size and not known.item.log
            long_lived = not replaces or now >= self._open_since.get(path, now) + _LOG_SECONDS
            traits = self.pins.examine(entry, known, held_open=is_open and long_lived)
            if traits.secret:
                self._withhold(entry)
                return
            as_it_is = traits.log or (is_open and open_files_too and not replaces)
            if is_open and not (as_it_is or traits.database):
                self._keep_last_closed(entry, old)
                return
            if traits.log and len(self._growing) < _MAX_LOGS:
                self._growing[path] = entry.stamp
            if known and known.inode == entry.inode and not traits.log:
                row = row._replace(rewritten=True)
            item = item._replace(log=as_it_is, tail=traits.tail)
            if self._reuse and (stored := self.index.stored(entry.stamp, traits.tail)):
                item = item.stored_as(stored)
            else:
                pin = self.pins.take(row._replace(item=item), traits)
        self.index.stage(row._replace(item=self._describe(item)), pin)
        if entry.kind != FOLDER and not item.log:
            self.capture.wrote = True
            self.capture.newest = max(self.capture.newest, entry.mtime_ns / 1e9)

    def _keep_last_closed(self, entry: ScanEntry, old: Row | None) -> None:
        self.capture.open_files[entry.path] = (entry.inode, entry.path.rpartition("/")[2])
        self._growing[entry.path] = entry.stamp
        self._open_since.setdefault(entry.path, self._clock.time())
        if old is None or old.item.kind == DELETED:
            self.index.drop_scanned(entry.path)

    def _withhold(self, entry: ScanEntry) -> None:
        self.capture.credentials.append(entry.path)
        self.index.stage(Row(entry.item(), entry.stamp, entry.inode, listed=False))

    def _mark_unstable(self, path: str) -> None:
        """Retry the capture once. A file that keeps failing must not block every snapshot."""
        self.capture.unstable.add(path)
        self.capture.inconsistent = self.capture.inconsistent or path not in self._was_unstable

    def _fail(self, path: str, error: Exception) -> None:
        self.index.unstage(path)
        self._mark_unstable(path)
        self.capture.failed[path] = getattr(error, "strerror", None) or str(error)

    def _merge_journals(self) -> None:
        """Treat SQLite's journal files as part of their database, whose backup includes them."""
        for suffix in ("-wal", "-journal", "-shm"):
            for journal in self.index.scanned_with_suffix(suffix):
                database = self.index.scanned(journal.path.removesuffix(suffix))
                if database and self.pins.is_database(database.path):
                    self.index.drop_scanned(journal.path)
                    if suffix != "-shm":
                        stamp = hash((database.stamp, journal.stamp))
                        self.index.put_scanned(database._replace(stamp=stamp))


def _entry_hash(path: str, stamp: int) -> int:
    """The sum over a folder reveals a change without keeping a list of its files."""
    return 0 if path.endswith("-shm") else hash((path, stamp))
