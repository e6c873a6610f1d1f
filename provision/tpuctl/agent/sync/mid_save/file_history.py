"""Tracks when each file name was written. A save is incomplete while only some files are new."""

import os
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tpuctl.agent.sync.index import Index
from tpuctl.agent.sync.mid_save.renames import Renames
from tpuctl.agent.sync.mid_save.signs import (
    NUMBER,
    TEMPORARY,
    Sign,
    is_checkpoint_pattern,
    keep_newest,
    name_pattern,
)

_NOT_A_CHECKPOINT = re.compile(r"\.(csv|tsv|jsonl|db|sqlite3?|png|jpe?g|wandb)\Z")
_TOGETHER_SECONDS = 0.5
# A folder with more name patterns than this holds data, not checkpoints.
_MAX_NAMES, _MAX_SERIES = 200, 8
_ALL_FOLDERS = b"/"


class Write(NamedTuple):
    """The history of one name, or of the names that differ from it only in their numbers."""

    name: bytes
    path: bytes
    latest: float
    before: float
    size: int
    fresh: bool
    """The latest write was in this attempt."""
    renamed: bool


class FileHistory:
    def __init__(self, index: Index, renames: Renames) -> None:
        self._index, self._renames, self._run = index, renames, index.database.execute
        self._run(f"""CREATE TABLE writes (scope, {", ".join(Write._fields)},
            PRIMARY KEY (scope, name)) WITHOUT ROWID""")
        self._touched: dict[str, None] = {}
        """The folders to look at: just changed, or still suspected."""

    def touch(self, folder: str) -> None:
        self._touched[folder] = None
        keep_newest(self._touched)

    def note(self, path: str, size: int, at: float, *, fresh: bool, renamed: bool) -> int:
        """Return the size of the file that it follows in its series."""
        if _NOT_A_CHECKPOINT.search(path):
            return 0
        folder, _, name = path.rpartition("/")
        self.touch(folder)
        new = Write(b"", os.fsencode(path), at, 0.0, size, fresh, renamed)
        self._record(os.fsencode(folder), name_pattern(name), new)
        # Another host may take over a plain name from one attempt to the next.
        anywhere = NUMBER.sub("#", path)
        return self._record(_ALL_FOLDERS, anywhere, new) if fresh or anywhere != path else 0

    def mark_complete(self) -> None:
        """Treat the files recorded so far as a complete save."""
        self._touched = {}

    def review(self) -> Iterator[Sign]:
        due, self._touched = self._touched, {}
        for folder in due:
            query = f"SELECT * FROM writes WHERE scope = ? LIMIT {_MAX_NAMES + 1}"
            writes = [Write(*each[1:]) for each in self._run(query, (os.fsencode(folder),))]
            for new in writes if len(writes) <= _MAX_NAMES else ():
                if sign := self._review(folder, new, writes):
                    self.touch(folder)
                    yield sign

    def saves(self) -> dict[str, tuple[float, ...]]:
        query = "SELECT name, latest, before FROM writes WHERE scope = ? ORDER BY latest DESC"
        found = self._run(f"{query} LIMIT {_MAX_SERIES}", (_ALL_FOLDERS,))
        return {f"{zlib.crc32(name):x}": (round(a, 2), round(b, 2)) for name, a, b in found}

    def _review(self, folder: str, new: Write, writes: list[Write]) -> Sign | None:
        name, path = os.fsdecode(new.name), os.fsdecode(new.path)
        if is_checkpoint_pattern(name) and not (
            self._exists(new) or self._renames.was_renamed(name)
        ):
            return Sign((folder, name), f"{path} had been deleted, and not replaced")
        if not (new.fresh and new.before) or new.renamed:
            return None
        first, last = new.before - _TOGETHER_SECONDS, (new.before + new.latest) / 2
        for other in (other for other in writes if first <= other.latest < last):
            kind = os.fsdecode(other.name)
            # A name that is gone may have made room for the next of its series.
            if ("#" in kind and not TEMPORARY.search(kind)) or self._exists(other):
                why = f"{path} had been saved, but not {os.fsdecode(other.path)}"
                return Sign((folder, name, kind), why, new.latest)
        return None

    def _exists(self, write: Write) -> bool:
        return self._index.scanned(os.fsdecode(write.path)) is not None

    def _record(self, scope: bytes, name: str, new: Write) -> int:
        key, size = (scope, os.fsencode(name)), 0
        if found := self._run("SELECT * FROM writes WHERE scope = ? AND name = ?", key).fetchone():
            old = Write(*found[1:])
            size = old.size if new.latest >= old.latest + _TOGETHER_SECONDS else 0
            earlier, new = sorted((old, new), key=lambda write: (write.latest, _numbers(write)))
            apart = new.latest >= earlier.latest + _TOGETHER_SECONDS
            new = new._replace(before=max(old.before, earlier.latest if apart else 0.0))
        self._run("REPLACE INTO writes VALUES (?,?,?,?,?,?,?,?)", (*key, *new[1:]))
        return size


def _numbers(write: Write) -> list[int]:
    return [int(digits) for digits in re.findall(rb"[0-9]+", write.path)]
