"""One saved folder: notices that it has changed, captures it at an instant, and uploads that."""

import math
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.sync.index import Index, Row, Seen
from tpuctl.agent.sync.pins import Changed, Pins
from tpuctl.agent.sync.tree import Found, Tree, stamp_of
from tpuctl.agent.sync.uploader import Destination, Uploader
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item

_CPU_SHARE = 0.012
"""Of one core, for scans that find nothing."""
# A text file that is open for this long is being kept up, and not just replaced.
_LOG_SECONDS = 10.0
_MAX_LOGS = 5000


@dataclass
class Capture:
    """How the folder differed from its stored self."""

    wrote: bool = False
    """More than logs."""
    deleted: bool = False
    newest: float = 0.0
    """When the latest of those writes was."""
    spoiled: bool = False
    """A file changed or failed on its way, so its earlier version stands among newer ones."""
    held: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Files that were open, and stay at their last closed version."""
    stumbled: set[str] = field(default_factory=set)
    credentials: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """What cannot be stored, and why."""


class Folder:
    def __init__(
        self,
        tree: Tree,
        pins: Pins,
        uploader: Uploader,
        clock: Clock,
        *,
        scan: Callable[[], Iterator[Found]] | None = None,
        describe: Callable[[Item], Item] = lambda item: item,
        reuse: bool = True,
    ) -> None:
        """`describe` completes a new item. With `reuse`, a renamed file keeps its object."""
        self.tree, self.index, self.capture = tree, Index(), Capture()
        self._pins, self._uploader, self._clock = pins, uploader, clock
        self._scan, self._describe, self._reuse = scan or tree.scan, describe, reuse
        self._busy: dict[str, int] = {}
        """The stamps of logs and open files, whose changes are no reason to hurry."""
        self._stumbled = set[str]()
        self._open_since: dict[str, float] = {}
        self._total = self._polled = 0
        self._captured_at = self._poll_due = 0.0
        self.news: Literal["", "logs", "files"] = ""
        self.settled = True
        """Whether the last two polls found the same."""
        self.new_bytes = 0

    def begin(self, *, shipped: bool) -> None:
        """With `shipped`, all that is here now and was not restored is not the job's to save."""
        total, self._captured_at = self._see(), self._clock.time()
        if not shipped:
            # Setup may have changed what was restored.
            if next(self.index.rows(), None):
                self.distrust()
            return
        self._total = self._polled = total
        for seen, old in self.index.changes():
            if old is None or old.item.kind == DELETED:
                self.index.put(Row(seen.item(), seen.stamp, seen.inode, False, True))

    def poll(self, writers: Callable[[], Writers], *, now: bool = False) -> None:
        """Bring `news` up to date. A large folder is looked at less often."""
        if not now and self._clock.time() < self._poll_due:
            return
        began, since = time.thread_time(), self._captured_at * 1e9
        total = busy = size = 0
        for path, status in self._scan():
            total += (mark := _mark(path, stamp_of(status)))
            if path in self._busy:
                busy += mark - _mark(path, self._busy[path])
            if status.st_mtime_ns > since and stat.S_ISREG(status.st_mode):
                size += status.st_size
        self._poll_due = self._clock.time() + (time.thread_time() - began) / _CPU_SHARE
        self.settled, self._polled = total - busy == self._polled, total - busy
        # Closing a file changes nothing that a scan could see.
        held = self.capture.held.values()
        closed = set(held) - writers().keys() if held or not self.settled else None
        self.news = "files" if closed or self._polled != self._total else "logs" if busy else ""
        self.new_bytes = size if self.news else 0

    def take(self, writers: Callable[[], Writers], *, open_files_too: bool = False) -> None:
        """Capture the folder, in place of any capture that has not been committed."""
        self.capture, self._captured_at = Capture(), self._clock.time()
        self.index.unstage()
        self._pins.clear()
        self.distrust()
        total = self._see()
        self._fold_journals()
        # After the scan: a file that is closed by now, and was not whole then, has changed since.
        open_now = writers()
        for seen, old in self.index.changes():
            try:
                self._stage(seen, old, open_now, open_files_too)
            except (Changed, FileNotFoundError, NotADirectoryError):
                self._hold(seen, old)
                self._stumble(seen.path)
            except OSError as error:
                self._fail(seen.path, error)
        for old in self.index.missing():
            if not self.tree.is_unseen(old.item.path):
                deleted = self._describe(Item(old.item.path, DELETED))
                self.index.stage(Row(deleted, inherited=old.inherited))
                self.capture.deleted |= old.item.kind != FOLDER and not old.item.log
        held = self.capture.held
        self._busy = {p: s for p, s in self._busy.items() if p in held or self.index.seen(p)}
        self._open_since = {path: at for path, at in self._open_since.items() if path in held}
        self.capture.failed |= {path: why for path, why in self.tree.unseen.items() if why}
        self._total = self._polled = total
        self.news, self.settled, self.new_bytes = "", True, 0

    def upload(self, destination: Destination, pause: Callable[[], bool] = lambda: False) -> bool:
        """Return whether all that was captured is now stored. It can be called again."""
        outage = None
        for row, pin, outcome in self._uploader.run(self.index.to_upload(), destination, pause):
            if isinstance(outcome, Row):
                self.index.note_upload(outcome)
                self._pins.release(pin)
            elif isinstance(outcome, Changed):
                old = self.index.get(row.item.path) or Row(
                    Item(row.item.path, DELETED), 0, 0, False
                )
                self.index.stage(old._replace(rewritten=True))
                self.capture.spoiled = True
            elif isinstance(outcome, Unreachable) and outcome.status != 400:
                outage = outcome
            elif outcome:
                self._fail(row.item.path, outcome)
        if outage:
            raise outage
        return next(self.index.to_upload(), None) is None

    @property
    def masked(self) -> list[str]:
        return list(self._pins.masked)

    def saves(self, path: str, stamp: int) -> bool:
        """Whether its last capture found that file, and as something other than shipped."""
        seen, row = self.index.seen(path), self.index.get(path)
        shipped = row and not row.item.attempt and row.stamp == stamp
        return seen is not None and seen.kind == FILE and not shipped

    def distrust(self) -> None:
        """Have the next poll find the folder changed."""
        self._total, self._poll_due = -1, 0.0

    def commit(self) -> bool:
        """Return whether the stored folder has changed."""
        self._uploader.forget()
        self._pins.clear()
        self._stumbled = self.capture.stumbled
        if self.capture.spoiled:
            self.distrust()
        return self.index.commit()

    def close(self) -> None:
        self._uploader.forget()
        self._pins.clear()
        self.index.close()

    def _see(self) -> int:
        total = 0

        def counted() -> Iterator[Found]:
            nonlocal total
            for path, status in self._scan():
                total += _mark(path, stamp_of(status))
                yield path, status

        self.index.see(counted())
        return total

    def _stage(self, seen: Seen, old: Row | None, writers: Writers, open_files_too: bool) -> None:
        item, path = seen.item(), seen.path
        known = old if old and old.item.kind == FILE else None
        row = Row(item, seen.stamp, seen.inode)
        row = row._replace(inherited=old.inherited, rewritten=old.rewritten) if old else row
        pin = ""
        self._busy.pop(path, None)
        if seen.kind == LINK:
            item = item._replace(source=self.tree.read_link(path))
        elif seen.kind == FILE:
            open_until = writers.get((seen.inode, path.rpartition("/")[2]), -math.inf)
            is_open, now = seen.mtime_ns / 1e9 <= open_until, self._clock.time()
            replaces = known and known.item.size and not known.item.log
            kept_up = not replaces or now >= self._open_since.get(path, now) + _LOG_SECONDS
            traits = self._pins.examine(seen, known, held_open=is_open and kept_up)
            if traits.secret:
                self._withhold(seen)
                return
            as_it_is = traits.log or (is_open and open_files_too and not replaces)
            if is_open and not (as_it_is or traits.database):
                self._hold(seen, old)
                return
            if traits.log and len(self._busy) < _MAX_LOGS:
                self._busy[path] = seen.stamp
            if known and known.inode == seen.inode and not traits.log:
                row = row._replace(rewritten=True)
            source = self.index.source_of(seen.stamp, traits.tail) if self._reuse else ""
            item = item._replace(log=as_it_is, tail=traits.tail, source=source)
            pin = "" if source else self._pins.take(row._replace(item=item), traits)
        self.index.stage(row._replace(item=self._describe(item)), pin)
        if seen.kind != FOLDER and not item.log:
            self.capture.wrote = True
            self.capture.newest = max(self.capture.newest, seen.mtime_ns / 1e9)

    def _hold(self, seen: Seen, old: Row | None) -> None:
        self.capture.held[seen.path] = (seen.inode, seen.path.rpartition("/")[2])
        self._busy[seen.path] = seen.stamp
        self._open_since.setdefault(seen.path, self._clock.time())
        if old is None or old.item.kind == DELETED:
            self.index.unsee(seen.path)

    def _withhold(self, seen: Seen) -> None:
        self.capture.credentials.append(seen.path)
        self.index.stage(Row(seen.item(), seen.stamp, seen.inode, listed=False))

    def _stumble(self, path: str) -> None:
        """The first time, the capture is tried again. A file that always does must not stop all."""
        self.capture.stumbled.add(path)
        self.capture.spoiled = self.capture.spoiled or path not in self._stumbled

    def _fail(self, path: str, error: Exception) -> None:
        self.index.unstage(path)
        self._stumble(path)
        self.capture.failed[path] = getattr(error, "strerror", None) or str(error)

    def _fold_journals(self) -> None:
        """SQLite's side files are part of its database, whose backup holds what is in them."""
        for suffix in ("-wal", "-journal", "-shm"):
            for journal in self.index.seen_ending(suffix):
                database = self.index.seen(journal.path.removesuffix(suffix))
                if database and self._pins.is_database(database.path):
                    self.index.unsee(journal.path)
                    if suffix != "-shm":
                        stamp = hash((database.stamp, journal.stamp))
                        self.index.resee(database._replace(stamp=stamp))


def _mark(path: str, stamp: int) -> int:
    """Summed over a folder, it tells a change without a list of the files."""
    return 0 if path.endswith("-shm") else hash((path, stamp))
