"""Tracks numbered folders, such as checkpoint-100. The newest is partial if it has fewer files."""

import re
from collections.abc import Iterator

from tpuctl.agent.sync.index import Index
from tpuctl.agent.sync.mid_save.renames import Renames
from tpuctl.agent.sync.mid_save.signs import (
    NUMBER,
    Sign,
    is_checkpoint_pattern,
    keep_newest,
    name_pattern,
)
from tpuctl.protocol.snapshots.listings import FOLDER

_DATED = re.compile(r"\d\d[-:]\d\d[-:]\d\d")
_MAX_ENTRIES = 20_000

Number = tuple[int, ...]


class FolderSeries:
    def __init__(self, index: Index, renames: Renames) -> None:
        self._index, self._renames = index, renames
        self._touched: dict[str, dict[Number, str]] = {}
        """For each series, the folders to look at: just changed, or still suspected."""
        self._counts: dict[str, dict[Number, tuple[int, int]]] = {}

    def note(self, folder: str) -> None:
        while NUMBER.search(folder):
            parent, _, name = folder.rpartition("/")
            if (pattern := name_pattern(name)) != name and not _DATED.search(name):
                touched = self._touched.setdefault(f"{parent}/{pattern}", {})
                touched[tuple(map(int, NUMBER.findall(name)))] = folder
                if len(touched) > 2:
                    del touched[min(touched)]
                keep_newest(self._touched)
            folder = parent

    def mark_complete(self) -> None:
        """Treat the folders recorded so far as complete."""
        list(self.review())
        self._touched = {}

    def review(self) -> Iterator[Sign]:
        due, self._touched = self._touched, {}
        for series, touched in due.items():
            if sign := self._review(series, touched):
                self._touched[series] = touched
                yield sign
        keep_newest(self._counts)

    def _review(self, series: str, touched: dict[Number, str]) -> Sign | None:
        counts = self._counts[series] = self._counts.pop(series, {})
        present = {}
        for number, folder in sorted(touched.items()):
            entries, names, began = self._measure(folder)
            if began:
                counts[number] = max((entries, names), counts.get(number, (0, 0)))
                present[number] = (entries, names), began
            elif any(earlier < number for earlier in counts):
                # Some jobs make the next folder long before they fill it. Without it, the
                # snapshot is as the files were just before.
                self._index.unstage_folders(folder)
        for number in sorted(counts)[:-3]:
            del counts[number]
        if (newest := max(counts, default=())) not in touched:
            return None
        folder, pattern = touched[newest], series.rpartition("/")[2]
        if newest not in present:
            gone = is_checkpoint_pattern(pattern) and not self._renames.was_renamed(pattern)
            return Sign((series,), f"{folder} had been deleted, and not replaced") if gone else None
        count, began = present[newest]
        previous = max((number for number in counts if number < newest), default=())
        before = counts.get(previous, count)
        if any(map(int.__lt__, count, before)) and not self._renames.covers(folder):
            return Sign((series, count), f"{folder} had fewer files than the one before it", began)
        return None

    def _measure(self, folder: str) -> tuple[int, int, float]:
        """Count its entries and name patterns, and find the time of its first file, or 0."""
        entries, names, first = 0, set(), 0
        for scanned in self._index.own_entries_in(folder, _MAX_ENTRIES):
            path = scanned.path[len(folder) + 1 :]
            entries += "/" not in path
            # By pattern, since a run's folder may have saves of its own piling up deeper down.
            names.add(hash(name_pattern(path)))
            if scanned.kind != FOLDER:
                first = min(first or scanned.mtime_ns, scanned.mtime_ns) or 1
        return entries, len(names), first / 1e9
