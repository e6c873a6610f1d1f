"""What one folder held at its last snapshot, at the scan since, and how the two differ.

In SQLite, since 100,000 files in a dict would take most of the agent's memory.
"""

import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tpuctl.agent.sync.tree import Found, stamp_of
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, LINK, Item

_ITEM = "path, kind, size, mtime_ns, mode, source, attempt, rank, log, tail, alias"
_ROW = f"{_ITEM}, stamp, inode, listed, inherited, rewritten"
_SCHEMA = f"""
CREATE TABLE files ({_ROW}, PRIMARY KEY (path)) WITHOUT ROWID;
CREATE INDEX by_stamp ON files (stamp) WHERE listed;
CREATE TABLE pending ({_ROW}, pin, PRIMARY KEY (path)) WITHOUT ROWID;
CREATE TABLE seen (path PRIMARY KEY, kind, size, mtime_ns, mode, stamp, inode) WITHOUT ROWID;
CREATE TABLE uploaded (stamp INTEGER PRIMARY KEY, tail, source);
"""
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_BATCH = 500


def open_database() -> sqlite3.Connection:
    """In memory while it is small, so that a full disk seldom stops it; then in a nameless file."""
    database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -2500; BEGIN;")
    return database


class Seen(NamedTuple):
    path: str
    kind: str
    size: int
    mtime_ns: int
    mode: int
    stamp: int
    inode: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "Seen":
        kind, mode = _KINDS[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
        size, inode = status.st_size if kind == FILE else 0, status.st_ino % 2**63
        return cls(path, kind, size, status.st_mtime_ns, mode, stamp_of(status), inode)

    def item(self) -> Item:
        return Item(self.path, self.kind, self.size, self.mtime_ns, self.mode)


class Row(NamedTuple):
    item: Item
    stamp: int = 0
    inode: int = 0
    listed: bool = True
    """It is this host's to list: not shipped, not a credential, and not another host's."""
    inherited: bool = False
    """The code or another listing has this path, so its deletion has to be listed."""
    rewritten: bool = False
    """It has been changed in place, so a hard link would not keep it."""


class Index:
    def __init__(self) -> None:
        self.database = open_database()
        for statement in _SCHEMA.split(";"):
            self.database.execute(statement)
        self._run = self.database.execute

    def see(self, found: Iterable[Found]) -> None:
        self._run("DELETE FROM seen")
        rows = (_stored(Seen.of(path, status)) for path, status in found)
        self.database.executemany("INSERT OR IGNORE INTO seen VALUES (?,?,?,?,?,?,?)", rows)

    def seen(self, path: str) -> Seen | None:
        found = self._run("SELECT * FROM seen WHERE path = ?", (os.fsencode(path),)).fetchone()
        return Seen(path, *found[1:]) if found else None

    def seen_ending(self, suffix: str) -> list[Seen]:
        query = "SELECT * FROM seen WHERE substr(path, ?) = ?"
        found = self._run(query, (-len(suffix), suffix.encode()))
        return [Seen(os.fsdecode(row[0]), *row[1:]) for row in found]

    def resee(self, seen: Seen) -> None:
        self._run("REPLACE INTO seen VALUES (?,?,?,?,?,?,?)", _stored(seen))

    def unsee(self, path: str) -> None:
        self._run("DELETE FROM seen WHERE path = ?", (os.fsencode(path),))

    def changes(self) -> Iterator[tuple[Seen, Row | None]]:
        """What is new or different, with the row that it replaces."""
        query = """SELECT s.*, f.* FROM seen s LEFT JOIN files f USING (path)
            WHERE (f.stamp IS NOT s.stamp OR (f.listed AND f.mtime_ns != s.mtime_ns
                AND f.kind = 'folder')) AND s.path > ? ORDER BY s.path LIMIT ?"""
        for found in self._batches(query):
            old = _row(found[7:]) if found[8] is not None else None
            yield Seen(os.fsdecode(found[0]), *found[1:7]), old

    def missing(self) -> Iterator[Row]:
        query = f"""SELECT * FROM files WHERE kind != '{DELETED}'
            AND path NOT IN (SELECT path FROM seen) AND path > ? ORDER BY path LIMIT ?"""
        return map(_row, self._batches(query))

    def own_under(self, folder: str, limit: int) -> Iterator[Seen]:
        """What is on the disk now, without what was shipped or came from other hosts."""
        query = """SELECT s.* FROM seen s LEFT JOIN files f USING (path)
            WHERE s.path > ? AND s.path < ? AND (f.listed OR f.stamp IS NOT s.stamp) LIMIT ?"""
        found = self._run(query, (*_beneath(folder), limit))
        return (Seen(os.fsdecode(row[0]), *row[1:]) for row in found)

    def get(self, path: str) -> Row | None:
        found = self._run("SELECT * FROM files WHERE path = ?", (os.fsencode(path),)).fetchone()
        return _row(found) if found else None

    def put(self, row: Row) -> None:
        self._run(f"REPLACE INTO files VALUES ({'?,' * 15}?)", _flat(row))

    def rows(self) -> Iterator[Row]:
        return map(_row, self._batches("SELECT * FROM files WHERE path > ? ORDER BY path LIMIT ?"))

    def totals(self) -> tuple[int, int]:
        """The number of stored files, and their size."""
        query = f"SELECT count(*), total(size) FROM files WHERE listed AND kind IN {FILE, LINK}"
        count, size = self._run(query).fetchone()
        return count, int(size)

    def stage(self, row: Row, pin: str = "") -> None:
        """With a pin, it still has to be uploaded."""
        self._run(f"REPLACE INTO pending VALUES ({'?,' * 16}?)", (*_flat(row), pin))

    def unstage(self, path: str | None = None) -> None:
        if path is None:
            self._run("DELETE FROM pending")
        else:
            self._run("DELETE FROM pending WHERE path = ?", (os.fsencode(path),))

    def unstage_folders(self, top: str) -> None:
        """Leave a new folder, and the folders in it, out of the capture."""
        query = f"""DELETE FROM pending WHERE kind = '{FOLDER}' AND NOT inherited
            AND (path = ? OR (path > ? AND path < ?))"""
        self._run(query, (os.fsencode(top), *_beneath(top)))

    def staged(self) -> Iterator[Row]:
        query = "SELECT * FROM pending WHERE path > ? ORDER BY path LIMIT ?"
        return map(_row, self._batches(query))

    def to_upload(self) -> Iterator[tuple[Row, str]]:
        query = "SELECT * FROM pending WHERE pin != '' AND path > ? ORDER BY path LIMIT ?"
        return ((_row(found), found[-1]) for found in self._batches(query))

    def bytes_to_upload(self) -> int:
        return int(self._run("SELECT total(size) FROM pending WHERE pin != ''").fetchone()[0])

    def note_upload(self, row: Row) -> None:
        values = (row.stamp, row.item.tail, os.fsencode(row.item.source))
        self._run("REPLACE INTO uploaded VALUES (?,?,?)", values)
        self.stage(row)

    def source_of(self, stamp: int, tail: int) -> str:
        """The object that holds this very file already, perhaps under an earlier name."""
        query = """SELECT source FROM uploaded WHERE stamp = ?1 AND tail = ?2 UNION ALL
            SELECT source FROM files INDEXED BY by_stamp
            WHERE listed AND stamp = ?1 AND tail = ?2 AND kind = 'file'"""
        found = self._run(query, (stamp, tail)).fetchone()
        return os.fsdecode(found[0]) if found else ""

    def commit(self) -> bool:
        """Make the staged rows the stored ones. Returns whether there were any."""
        count = self._run(f"REPLACE INTO files SELECT {_ROW} FROM pending").rowcount
        self._run(f"""DELETE FROM files WHERE path IN
            (SELECT path FROM pending WHERE kind = '{DELETED}' AND NOT (inherited OR rewritten))""")
        self._run("DELETE FROM pending")
        self._run("DELETE FROM uploaded")
        return count > 0

    def close(self) -> None:
        self.database.close()

    def _batches(self, query: str) -> Iterator[Any]:
        """No cursor stays open, so the caller may write as it reads."""
        after = b""
        while batch := self._run(query, (after, _BATCH)).fetchall():
            yield from batch
            after = batch[-1][0]


def _beneath(folder: str) -> tuple[bytes, bytes]:
    """The range of paths in it: "0" follows "/"."""
    return os.fsencode(f"{folder}/"), os.fsencode(f"{folder}0")


def _stored(seen: Seen) -> tuple[Any, ...]:
    # As bytes, since a name need not be UTF-8.
    return (os.fsencode(seen.path), *seen[1:])


def _flat(row: Row) -> tuple[Any, ...]:
    item, encode = row.item, os.fsencode
    return (
        *(encode(item.path), *item[1:5], encode(item.source), *item[6:10], encode(item.alias)),
        *row[1:],
    )


def _row(found: Any) -> Row:
    path, source, alias = (os.fsdecode(found[column]) for column in (0, 5, 10))
    item = Item._make((path, *found[1:5], source, *found[6:8], bool(found[8]), found[9], alias))
    return Row(item, *found[11:16])
