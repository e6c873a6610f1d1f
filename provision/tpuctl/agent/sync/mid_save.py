"""Tells, from the pattern of a folder's writes, that a job is in the middle of saving.

These are guesses, and only choose which snapshot is restored. They never mix files from two.
"""

import os
import re
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpuctl.agent.sync.index import Index, Row
from tpuctl.agent.sync.renames import Renames
from tpuctl.protocol.listings import DELETED, FOLDER
from tpuctl.protocol.snapshots import LAPSE_SECONDS

_NUMBER = re.compile(r"[0-9]+")
# These number the parts of one save, and not the saves.
_SERIAL = re.compile(r"((?:shard|rank|part|process|host|worker)[_-]?\d+|\d+-of-\d+)|[0-9]+")
_DATED = re.compile(r"\d\d[-:]\d\d[-:]\d\d")
_TEMPORARY = re.compile(r"(?i)(?<![a-z])(te?mp|partial|incomplete|lock)(?![a-z])")
_NO_STATE = re.compile(r"\.(csv|tsv|jsonl|db|sqlite3?|png|jpe?g|wandb)\Z")
_TOGETHER_SECONDS = 0.5
_MAX_NAMES, _MAX_ENTRIES, _MAX_WATCHED, _MAX_SERIES = 200, 20_000, 1000, 8
_EVERYWHERE = b"/"


class Write(NamedTuple):
    """The history of one name, or of the names that differ from it only in their numbers."""

    name: bytes
    path: bytes
    latest: float
    before: float
    size: int
    fresh: bool
    """The latest is this attempt's."""
    renamed: bool


@dataclass
class Shrunk:
    """A file that is smaller than its earlier version, or than the one before it in a series."""

    at: float
    inode: int
    snapshot: int
    """The first that holds it."""
    full: bool


class SaveTracker:
    def __init__(self, index: Index, renames: Renames) -> None:
        self._index, self._renames, self._run = index, renames, index.database.execute
        self._run(f"""CREATE TABLE writes (scope, {", ".join(Write._fields)},
            PRIMARY KEY (scope, name)) WITHOUT ROWID""")
        self._folders: dict[str, None] = {}
        """Those to look at again: just written in, or still suspected."""
        self._series: dict[str, dict[tuple[int, ...], str]] = {}
        self._counts: dict[str, dict[tuple[int, ...], tuple[int, int]]] = {}
        self._marks: dict[tuple[str, float], tuple[str, float]] = {}
        """Each suspicion's reason, and when it arose."""
        self._drafts: dict[str, None] = {}
        """New paths with a temporary name."""
        self.shrunk: dict[str, Shrunk] = {}

    def remember(self, rank: int) -> None:
        """Learn from what this host wrote in earlier attempts."""
        for row in self._index.rows():
            if row.item.kind == FOLDER:
                self._renames.watch(row.item.path)
            if row.listed and row.item.rank == rank and row.item.kind != DELETED:
                self._note_series(row.item.path, row.item.kind)
                if row.item.kind != FOLDER and not row.item.log:
                    self._note_file(row, row.item.mtime_ns / 1e9, fresh=False, renamed=False)
        self._review_series()
        self._folders, self._series = {}, {}

    def note(self, row: Row, old: Row | None, at: float, snapshot: int, *, full: bool) -> bool:
        """Return whether it is a file that was written in place. `full` is said of the disk."""
        item = row.item
        if _TEMPORARY.search(item.path.rpartition("/")[2]):
            self._drafts[item.path] = None
            _trim(self._drafts, _MAX_NAMES)
        if item.kind == FOLDER:
            self._renames.watch(item.path)
            if old is None or old.item.kind != FOLDER:
                self._note_series(item.path, item.kind)
            return False
        self._renames.read()
        renamed = self._renames.covers(item.path) and not (old and old.inode == row.inode)
        self._note_series(item.path, item.kind)
        size = self._note_file(row, at, fresh=True, renamed=renamed)
        self.shrunk.pop(item.path, None)
        if not renamed and item.size < (old.item.size if old and old.item.size else size):
            self.shrunk[item.path] = Shrunk(at, row.inode, snapshot, full)
            _trim(self.shrunk, _MAX_WATCHED)
        return not renamed

    def review(self, now: float) -> None:
        """Call it after a capture's writes have been noted."""
        self._renames.read()
        found = self._review_series() | self._review_folders() | self._review_drafts()
        self._marks = {
            key: (why, self._marks.get(key, (why, now))[1]) for key, why in found.items()
        }
        self.shrunk = {path: s for path, s in self.shrunk.items() if self._index.seen(path)}

    def reason(self, now: float) -> str:
        return next((why for why, at in self._marks.values() if now < at + LAPSE_SECONDS), "")

    def saves(self) -> dict[str, tuple[float, ...]]:
        query = "SELECT name, latest, before FROM writes WHERE scope = ? ORDER BY latest DESC"
        found = self._run(f"{query} LIMIT {_MAX_SERIES}", (_EVERYWHERE,))
        return {f"{zlib.crc32(name):x}": (round(a, 2), round(b, 2)) for name, a, b in found}

    def close(self) -> None:
        self._renames.close()

    def _note_file(self, row: Row, at: float, *, fresh: bool, renamed: bool) -> int:
        """Return the size of the file that it follows in its series."""
        path = row.item.path
        if _NO_STATE.search(path):
            return 0
        folder, _, name = path.rpartition("/")
        self._folders[folder] = None
        _trim(self._folders, _MAX_WATCHED)
        new = Write(b"", os.fsencode(path), at, 0.0, row.item.size, fresh, renamed)
        self._record(os.fsencode(folder), _unnumbered(name), new)
        # Another host may take over a plain name from one attempt to the next.
        anywhere = _NUMBER.sub("#", path)
        return self._record(_EVERYWHERE, anywhere, new) if fresh or anywhere != path else 0

    def _record(self, scope: bytes, name: str, new: Write) -> int:
        key, size = (scope, os.fsencode(name)), 0
        if found := self._run("SELECT * FROM writes WHERE scope = ? AND name = ?", key).fetchone():
            old = Write(*found[1:])
            size = old.size if new.latest >= old.latest + _TOGETHER_SECONDS else 0
            earlier, new = sorted((old, new), key=lambda write: write.latest)
            apart = new.latest >= earlier.latest + _TOGETHER_SECONDS
            new = new._replace(before=max(old.before, earlier.latest if apart else 0.0))
        self._run("REPLACE INTO writes VALUES (?,?,?,?,?,?,?,?)", (*key, *new[1:]))
        return size

    def _review_folders(self) -> dict[tuple[str, float], str]:
        """Where only some of the files of a folder's last save have been written again."""
        found = {}
        for folder in self._folders:
            query = f"SELECT * FROM writes WHERE scope = ? LIMIT {_MAX_NAMES + 1}"
            writes = [Write(*each[1:]) for each in self._run(query, (os.fsencode(folder),))]
            for new in writes if len(writes) <= _MAX_NAMES else ():
                if new.fresh and new.before and not new.renamed:
                    first, last = new.before - _TOGETHER_SECONDS, (new.before + new.latest) / 2
                    late = (w for w in writes if first <= w.latest < last and self._is_due(w))
                    if other := next(late, None):
                        names = os.fsdecode(new.path), os.fsdecode(other.path)
                        found[folder, new.latest] = "{} had been saved, but not {}".format(*names)
        self._folders = dict.fromkeys(folder for folder, _ in found)
        return found

    def _review_drafts(self) -> dict[tuple[str, float], str]:
        """Where a temporary name is in use that the job has been seen to rename into place."""
        self._drafts = dict.fromkeys(filter(self._index.seen, self._drafts))
        renamed = set(map(_unnumbered, self._renames.left))
        return {
            (_unnumbered(path), -1.0): f"{path} had not been renamed into place yet"
            for path in self._drafts
            if _unnumbered(path.rpartition("/")[2]) in renamed
        }

    def _is_due(self, write: Write) -> bool:
        """A name that is gone is not, unless it may have made room for the next of its series."""
        name = os.fsdecode(write.name)
        numbered = "#" in name and not _TEMPORARY.search(name)
        return numbered or self._index.seen(os.fsdecode(write.path)) is not None

    def _note_series(self, path: str, kind: str) -> None:
        folder = path if kind == FOLDER else path.rpartition("/")[0]
        while _NUMBER.search(folder):
            parent, _, name = folder.rpartition("/")
            pattern = _unnumbered(name)
            if pattern != name and not _DATED.search(name):
                touched = self._series.setdefault(f"{parent}/{pattern}", {})
                touched[tuple(map(int, _NUMBER.findall(name)))] = folder
                if len(touched) > 2:
                    del touched[min(touched)]
                _trim(self._series, _MAX_WATCHED)
            folder = parent

    def _review_series(self) -> dict[tuple[str, float], str]:
        """Where the newest folder of a numbered series has fewer entries than the one before."""
        found, suspected = {}, {}
        for series, touched in self._series.items():
            counts = self._counts[series] = self._counts.pop(series, {})
            present = {n: folder for n, folder in touched.items() if self._index.seen(folder)}
            now = {number: self._count(folder) for number, folder in present.items()}
            for number, count in now.items():
                counts[number] = max(count, counts.get(number, count))
            for number in sorted(counts)[:-3]:
                del counts[number]
            newest = max(present, default=())
            earlier = max((number for number in counts if number < newest), default=None)
            if earlier and not self._renames.covers(folder := present[newest]):
                pairs = zip(now[newest], counts[earlier], strict=True)
                if any(has < had for has, had in pairs):
                    found[folder, 0.0] = f"{folder} had fewer files than the folder before it"
                    suspected[series] = {newest: folder}
        self._series = suspected
        _trim(self._counts, _MAX_WATCHED)
        return found

    def _count(self, folder: str) -> tuple[int, int]:
        """Its entries; and the kinds of name at any depth, where saves of its own may pile up."""
        entries, names = 0, set()
        for path in self._index.own_paths_under(folder, _MAX_ENTRIES):
            entries += "/" not in path
            names.add(hash(_unnumbered(path)))
        return entries, len(names)


def _unnumbered(name: str) -> str:
    return _SERIAL.sub(lambda match: match[1] or "#", name)


def _trim(recent: dict[str, Any], size: int) -> None:
    while len(recent) > size:
        del recent[next(iter(recent))]
