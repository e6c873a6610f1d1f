"""Keeps a restore from destroying what a person has in the home that jobs share."""

import os
import stat
from collections.abc import Callable

from tpuctl.agent.host import logins
from tpuctl.agent.sync.index import ScanEntry
from tpuctl.agent.sync.tree import Tree
from tpuctl.protocol.snapshots.listings import DELETED, FILE, FOLDER, Item


class PersonalFiles:
    """Those that a login made, or that changed while no run was active."""

    def __init__(self, home: Tree, changed_in_run: Callable[[os.stat_result], bool]) -> None:
        self._home, self._changed_in_run = home, changed_in_run
        self._of_logins = set[str]()
        self.renamed: list[str] = []

    def any_at(self, path: str) -> bool:
        """Whether the path is such a file, or a folder that holds one."""
        status = self._home.status(path)
        if status and stat.S_ISDIR(status.st_mode):
            return any(self._is_personal(each) for _, each in self._home.scan(path))
        return status is not None and self._is_personal(status)

    def move_aside(self, saved: Item, present: os.stat_result) -> None:
        """Call it before `saved` is restored over `present`."""
        entry = ScanEntry.of(saved.path, present)
        if logins.made_by_login(present) and saved.kind == entry.kind:
            self._of_logins.add(saved.path)
        if _would_destroy(saved, entry) and self.any_at(saved.path):
            # Not left in place, since a job that rewrites a person's file leaves it their group.
            kept = self._home.add_suffix(saved.path, f".replaced-{present.st_mtime_ns // 10**9}")
            self._set_group(kept)
            self.renamed.append(kept)

    def restore_groups(self) -> None:
        """Restored files get the jobs' group, with which a person's next edit would go unseen."""
        while self._of_logins:
            self._set_group(self._of_logins.pop())

    def _is_personal(self, status: os.stat_result) -> bool:
        theirs = logins.made_by_login(status) or not self._changed_in_run(status)
        return theirs and not stat.S_ISDIR(status.st_mode)

    def _set_group(self, path: str) -> None:
        if (group := logins.group_id()) is not None:
            self._home.set_group(path, group)


def _would_destroy(saved: Item, present: ScanEntry) -> bool:
    if present.kind == FOLDER:
        # A deleted folder is removed only once it is empty.
        return saved.kind not in (FOLDER, DELETED)
    resized = present.kind == FILE and present.size != saved.size
    return resized or (present.kind, present.mtime_ns) != (saved.kind, saved.mtime_ns)
