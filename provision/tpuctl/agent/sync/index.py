"""The index of one folder: its files as last stored, as last scanned, and as staged for upload.

In SQLite, since 100,000 files in a dict would take most of the agent's memory.
"""

import itertools
import marshal
import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Cursor
from typing import Any, NamedTuple

from tpuctl.agent.sync.tree import stamp_of
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item

_COLUMNS = (*Item._fields, "stamp", "inode", "listed", "inherited", "rewritten")
_ROW, _VALUES = ", ".join(_COLUMNS), ",".join("?" * len(_COLUMNS))
_SCHEMA = f"""
CREATE TABLE files ({_ROW}, PRIMARY KEY (path)) WITHOUT ROWID;
CREATE INDEX by_stamp ON files (stamp) WHERE listed;
CREATE INDEX by_pack ON files (source) WHERE pack_size;
CREATE TABLE pending ({_ROW}, pin, PRIMARY KEY (path)) WITHOUT ROWID;
CREATE TABLE scanned (path PRIMARY KEY, kind, size, mtime_ns, mode, stamp, inode) WITHOUT ROWID;
CREATE TABLE uploaded ({_ROW}, PRIMARY KEY (stamp)) WITHOUT ROWID;
"""
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_BATCH = 500
_ADD_SCANNED = "INSERT OR IGNORE INTO scanned VALUES (?,?,?,?,?,?,?)"
Scanned = tuple[str, os.stat_result, int]
"""A path, its status and its stamp."""


def open_database() -> sqlite3.Connection:
    """A temporary database. It stays in memory while small, so a full disk seldom breaks it."""
    database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -2500; BEGIN;")
    return database


class ScanEntry(NamedTuple):
    path: str
    kind: str
    size: int
    mtime_ns: int
    mode: int
    stamp: int
    inode: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "ScanEntry":
        return cls(path, *_facts(status, stamp_of(status)))

    def item(self) -> Item:
        return Item(self.path, self.kind, self.size, self.mtime_ns, self.mode)


class Row(NamedTuple):
    item: Item
    stamp: int = 0
    inode: int = 0
    listed: bool = True
    """It goes in this host's listing: it is not shipped code, a credential or another host's."""
    inherited: bool = False
    """The code or another listing has this path, so its deletion has to be listed."""
    rewritten: bool = False
    """It has been modified in place before, so a hard link would not preserve it."""

    @classmethod
    def on_disk(cls, item: Item, status: os.stat_result) -> "Row":
        return cls(item, stamp_of(status), status.st_ino % 2**63)


class Index:
    def __init__(self) -> None:
        self.database = open_database()
        self._baseline: list[bytes] = []
        for statement in _SCHEMA.split(";"):
            self._run(statement)

    def record_scan(self, found: Iterable[Scanned]) -> None:
        self._run("DELETE FROM scanned")
        self.database.executemany(_ADD_SCANNED, _scanned_rows(found))

    def record_shipped(self, found: Iterable[Scanned]) -> None:
        """Like `record_scan`, and what has no row yet will not be listed unless it changes."""
        rows = _scanned_rows(found)
        self._run("DELETE FROM scanned")
        restored = next(self.rows(), None)
        while batch := list(itertools.islice(rows, _BATCH)):
            self._baseline.append(marshal.dumps(batch, 2))
        # Otherwise the rows can wait until they are needed, and so the job starts sooner.
        if restored:
            self._load_baseline()

    def _load_baseline(self) -> None:
        for batch in self._baseline:
            self.database.executemany(_ADD_SCANNED, marshal.loads(batch))
        item = Item("", "")
        rest = (b"", *item[6:10], b"", *item[11:])
        self.database.execute(
            f"""REPLACE INTO files
            SELECT path, kind, size, mtime_ns, mode, {"?," * len(rest)} stamp, inode, 0, 1, 0
            FROM scanned WHERE path NOT IN (SELECT path FROM files WHERE kind != '{DELETED}')""",
            rest,
        )
        self._baseline = []

    def _run(self, query: str, values: Sequence[Any] = (), *, listed: bool = False) -> Cursor:
        """A query for `listed` rows alone does not need the baseline."""
        if self._baseline and not listed:
            self._load_baseline()
        return self.database.execute(query, values)

    def scanned(self, path: str) -> ScanEntry | None:
        found = self._run("SELECT * FROM scanned WHERE path = ?", (os.fsencode(path),)).fetchone()
        return _scan_entry(found) if found else None

    def scanned_with_suffix(self, suffix: str) -> list[ScanEntry]:
        query = "SELECT * FROM scanned WHERE substr(path, ?) = ?"
        return list(map(_scan_entry, self._run(query, (-len(suffix), suffix.encode()))))

    def put_scanned(self, entry: ScanEntry) -> None:
        self._run("REPLACE INTO scanned VALUES (?,?,?,?,?,?,?)", _scan_columns(entry))

    def drop_scanned(self, path: str) -> None:
        self._run("DELETE FROM scanned WHERE path = ?", (os.fsencode(path),))

    def changes(self) -> Iterator[tuple[ScanEntry, Row | None]]:
        """What is new or different, with the row that it replaces."""
        query = """SELECT s.*, f.* FROM scanned s LEFT JOIN files f USING (path)
            WHERE (f.stamp IS NOT s.stamp OR (f.listed AND f.mtime_ns != s.mtime_ns
                AND f.kind = 'folder')) AND s.path > ? ORDER BY s.path LIMIT ?"""
        for found in self._batches(query):
            yield _scan_entry(found), _row(found[7:]) if found[8] is not None else None

    def missing(self) -> Iterator[Row]:
        query = f"""SELECT * FROM files WHERE kind != '{DELETED}'
            AND path NOT IN (SELECT path FROM scanned) AND path > ? ORDER BY path LIMIT ?"""
        return map(_row, self._batches(query))

    def own_entries_in(self, folder: str, limit: int) -> Iterator[ScanEntry]:
        """The scanned entries in a folder, except shipped code and other hosts' files."""
        query = """SELECT s.* FROM scanned s LEFT JOIN files f USING (path)
            WHERE s.path > ? AND s.path < ? AND (f.listed OR f.stamp IS NOT s.stamp) LIMIT ?"""
        return map(_scan_entry, self._run(query, (*_path_range(folder), limit)))

    def get(self, path: str) -> Row | None:
        found = self._run("SELECT * FROM files WHERE path = ?", (os.fsencode(path),)).fetchone()
        return _row(found) if found else None

    def put(self, row: Row) -> None:
        self._run(f"REPLACE INTO files VALUES ({_VALUES})", _row_columns(row))

    def rows(self) -> Iterator[Row]:
        return map(_row, self._batches("SELECT * FROM files WHERE path > ? ORDER BY path LIMIT ?"))

    def listed(self) -> Iterator[Item]:
        query = "SELECT * FROM files WHERE listed AND path > ? ORDER BY path LIMIT ?"
        return (_row(found).item for found in self._batches(query, listed=True))

    def totals(self) -> tuple[int, int]:
        """The number of stored files, and their size."""
        query = f"SELECT count(*), total(size) FROM files WHERE listed AND kind IN {FILE, LINK}"
        count, size = self._run(query, listed=True).fetchone()
        return count, int(size)

    def stage(self, row: Row, pin: str = "") -> None:
        """A row with a pin still has to be uploaded."""
        self._run(f"REPLACE INTO pending VALUES ({_VALUES},?)", (*_row_columns(row), pin))

    def unstage(self, path: str | None = None) -> None:
        if path is None:
            self._run("DELETE FROM pending")
        else:
            self._run("DELETE FROM pending WHERE path = ?", (os.fsencode(path),))

    def unstage_folders(self, top: str) -> None:
        """Leave a new folder, and the folders in it, out of the capture."""
        query = f"""DELETE FROM pending WHERE kind = '{FOLDER}' AND NOT inherited
            AND (path = ? OR (path > ? AND path < ?))"""
        self._run(query, (os.fsencode(top), *_path_range(top)))

    def staged(self) -> Iterator[Row]:
        query = "SELECT * FROM pending WHERE path > ? ORDER BY path LIMIT ?"
        return map(_row, self._batches(query))

    def to_upload(self) -> Iterator[tuple[Row, str]]:
        query = "SELECT * FROM pending WHERE pin != '' AND path > ? ORDER BY path LIMIT ?"
        return ((_row(found), found[-1]) for found in self._batches(query))

    def bytes_to_upload(self) -> int:
        return int(self._run("SELECT total(size) FROM pending WHERE pin != ''").fetchone()[0])

    def count_to_upload(self, max_size: int) -> int:
        query = "SELECT count(*) FROM pending WHERE pin != '' AND size <= ?"
        return int(self._run(query, (max_size,)).fetchone()[0])

    def note_upload(self, row: Row) -> None:
        self._run(f"REPLACE INTO uploaded VALUES ({_VALUES})", _row_columns(row))
        self.stage(row)

    def stored(self, stamp: int, tail: int) -> Item | None:
        """This file as it is already stored, possibly under an earlier name."""
        query = """SELECT * FROM uploaded WHERE stamp = ?1 AND tail = ?2 UNION ALL
            SELECT * FROM files INDEXED BY by_stamp
            WHERE listed AND stamp = ?1 AND tail = ?2 AND kind = 'file'"""
        found = self._run(query, (stamp, tail)).fetchone()
        return _row(found).item if found else None

    def sparse_packs(self) -> list[str]:
        """Those of which the stored folder uses less than half."""
        query = """SELECT source FROM files WHERE pack_size AND listed
            GROUP BY source HAVING 2 * sum(size) < max(pack_size)"""
        return [os.fsdecode(source) for (source,) in self._run(query, listed=True)]

    def in_pack(self, source: str) -> list[Row]:
        query = "SELECT * FROM files WHERE pack_size AND source = ? AND listed"
        return list(map(_row, self._run(query, (os.fsencode(source),))))

    def commit(self) -> bool:
        """Make the staged rows the stored ones. Returns whether there were any."""
        count = self._run(f"REPLACE INTO files SELECT {_ROW} FROM pending").rowcount
        self._run(f"""DELETE FROM files WHERE path IN
            (SELECT path FROM pending WHERE kind = '{DELETED}' AND NOT (inherited OR rewritten))""")
        self._run("DELETE FROM pending")
        self._run("DELETE FROM uploaded")
        return count > 0

    def close(self) -> None:
        # It is megabytes, and a finished attempt's objects wait long for the garbage collector.
        self._baseline = []
        self.database.close()

    def _batches(self, query: str, *, listed: bool = False) -> Iterator[Any]:
        """No cursor stays open, so the caller may write as it reads."""
        after = b""
        while batch := self._run(query, (after, _BATCH), listed=listed).fetchall():
            yield from batch
            after = batch[-1][0]


def _scanned_rows(found: Iterable[Scanned]) -> Iterator[tuple[Any, ...]]:
    return ((os.fsencode(path), *_facts(status, stamp)) for path, status, stamp in found)


def _facts(status: os.stat_result, stamp: int) -> tuple[str, int, int, int, int, int]:
    """A ScanEntry without its path, which is quicker to make."""
    kind, mode = _KINDS[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
    size = status.st_size if kind == FILE else 0
    return kind, size, status.st_mtime_ns, mode, stamp, status.st_ino % 2**63


def _path_range(folder: str) -> tuple[bytes, bytes]:
    """The range of paths inside a folder: "0" follows "/"."""
    return os.fsencode(f"{folder}/"), os.fsencode(f"{folder}0")


def _scan_columns(entry: ScanEntry) -> tuple[Any, ...]:
    # As bytes, since a name need not be UTF-8.
    return (os.fsencode(entry.path), *entry[1:])


def _scan_entry(found: Any) -> ScanEntry:
    return ScanEntry(os.fsdecode(found[0]), *found[1:7])


def _row_columns(row: Row) -> tuple[Any, ...]:
    item, encode = row.item, os.fsencode
    return (
        *(encode(item.path), *item[1:5], encode(item.source), *item[6:10], encode(item.alias)),
        *item[11:],
        *row[1:],
    )


def _row(found: Any) -> Row:
    path, source, alias = (os.fsdecode(found[column]) for column in (0, 5, 10))
    first = (path, *found[1:5], source, *found[6:8], bool(found[8]), found[9], alias)
    return Row(Item._make(first + found[11:14]), *found[14:19])
