"""Keeps a restore from destroying what a person has in the home that jobs share."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable

from tpuctl.agent.host import logins
from tpuctl.agent.sync.index import ScanEntry
from tpuctl.agent.sync.tree import Tree, with_suffix
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, Item


class PersonalFiles:
    """Those that a login made, or that changed while no run was active."""

    def __init__(self, home: Tree, changed_in_run: Callable[[os.stat_result], bool]) -> None:
        self._home, self._changed_in_run = home, changed_in_run
        self._edited, self._of_logins = set[str](), set[str]()
        self.renamed = set[str]()

    def note_edits(self, paths: Iterable[str]) -> None:
        """Call it before the setup, since a mere `chmod` there makes a file look like the run's."""
        found = ((path, self._home.status(path)) for path in paths)
        self._edited.update(path for path, each in found if each and not self._changed_in_run(each))

    def make_room(self, saved: Item, present: os.stat_result) -> bool:
        """Before `saved` is restored. True if what is there must stay until it is replaced."""
        entry = ScanEntry.of(saved.path, present)
        if logins.made_by_login(present) and saved.kind == entry.kind:
            self._of_logins.add(saved.path)
        if not _would_destroy(saved, entry):
            return entry.kind == FILE and self._is_personal(saved.path, present)
        if self._any_at(saved.path, present):
            # Not left in place, since a job that rewrites a person's file leaves it their group.
            self._rename(saved.path, present)
        return False

    def remove_if_jobs(self, path: str) -> None:
        """A job's folder that holds a person's file is renamed instead."""
        present = self._home.status(path)
        if present is None or self._is_personal(path, present):
            return
        if self._any_at(path, present):
            self._rename(path, present)
        else:
            self._home.remove(path, recursive=True)

    def restore_groups(self) -> None:
        """Restored files get the jobs' group, with which a person's next edit would go unseen."""
        while self._of_logins:
            self._set_group(self._of_logins.pop())

    def was_renamed(self, path: str) -> bool:
        """Whether it, or a folder above it, got its name here."""
        above = itertools.accumulate(path.split("/"), "{}/{}".format)
        return bool(self.renamed) and not self.renamed.isdisjoint(above)

    def _any_at(self, path: str, status: os.stat_result) -> bool:
        found = self._home.scan(path) if stat.S_ISDIR(status.st_mode) else [(path, status)]
        return any(self._is_personal(p, s) for p, s in found if not stat.S_ISDIR(s.st_mode))

    def _is_personal(self, path: str, status: os.stat_result) -> bool:
        edited = path in self._edited or not self._changed_in_run(status)
        return edited or logins.made_by_login(status)

    def _rename(self, path: str, status: os.stat_result) -> None:
        names = (with_suffix(path, f".replaced-{n}") for n in itertools.count(int(status.st_mtime)))
        kept = next(name for name in names if self._home.status(name) is None)
        self._home.rename(path, kept.rpartition("/")[2])
        self._set_group(kept)
        self.renamed.add(kept)

    def _set_group(self, path: str) -> None:
        if (group := logins.group_id()) is not None:
            self._home.set_group(path, group)


def _would_destroy(saved: Item, present: ScanEntry) -> bool:
    if present.kind == FOLDER:
        # A deleted folder is removed only once it is empty.
        return saved.kind not in (FOLDER, DELETED)
    resized = present.kind == FILE and present.size != saved.size
    return resized or (present.kind, present.mtime_ns) != (saved.kind, saved.mtime_ns)
