"""Finds the outputs that a job left outside its output folder."""

import contextlib
import glob
import itertools
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpuctl.agent.sync.snapshot import Stamp

MAX_BYTES = 10**9
MAX_FILES = 10_000

_CROWD, _MAX_FOLDERS = 1000, 100_000
_CACHES = ("__pycache__", "node_modules")

Found = dict[str, tuple[Path, Stamp]]
"""By the name that each gets among the outputs."""


class Gleaner:
    def __init__(self, code: Path, named: Iterable[Path], mounts: Iterable[Path]) -> None:
        """Make it just before the job starts: what is in `code` now is not the job's work."""
        self._code, self._named, self._mounts = code, list(named), set(mounts)
        # As text, since a Path takes several times the memory.
        self._before = {str(path): stamp for path, stamp in self._files(code, tidy=True)}
        self.left_out: list[tuple[int, str]] = []
        """Size and name of the new files for which there was no room, biggest first."""
        self.unmatched: list[Path] = []

    def find(self) -> Found:
        found: Found = {}
        self.unmatched = []
        for pattern in self._named:
            matches = _matches(pattern)
            self.unmatched += [] if matches else [pattern]
            for path, stamp in (file for m in matches for file in self._files(m, tidy=False)):
                name = self._name(path, pattern)
                if found.setdefault(name, (path, stamp))[0] != path:
                    found[path.as_posix().lstrip("/")] = (path, stamp)
        return self._within_limits(found)

    def _within_limits(self, found: Found) -> Found:
        start = len(str(self._code)) + 1
        new = {
            str(path)[start:]: (path, stamp)
            for path, stamp in self._files(self._code, tidy=True)
            if self._before.get(str(path)) != stamp
        }
        crowds = Counter(name.partition("/")[0] for name in new)

        def rank(name: str) -> tuple[bool, int]:
            """A folder of many files is most likely data, and a job's result what it wrote last."""
            return crowds[name.partition("/")[0]] > _CROWD, -new[name][1][1]

        room, places, left_out = MAX_BYTES, MAX_FILES, []
        for name in sorted(new.keys() - found.keys(), key=rank):
            if (size := new[name][1][0]) <= room and places:
                found[name], room, places = new[name], room - size, places - 1
            else:
                left_out.append((size, name))
        self.left_out = sorted(left_out, reverse=True)
        return found

    def _name(self, path: Path, pattern: Path) -> str:
        """From the working folder; else from the last part of the pattern that has no wildcard."""
        if path.is_relative_to(self._code) and ".." not in path.parts:
            return path.relative_to(self._code).as_posix()
        parents = (pattern, *pattern.parents)
        fixed = next(folder for folder in parents if path.is_relative_to(folder))
        return path.relative_to(fixed if fixed.name == ".." else fixed.parent).as_posix()

    def _files(self, top: Path, *, tidy: bool) -> Iterator[tuple[Path, Stamp]]:
        """`tidy` leaves out links, what is hidden, caches, environments and other disks."""
        # os.path, since pathlib raises at a mount that root may not enter, or that is dead.
        lone = os.path.isfile(top)  # noqa: PTH113
        walk = [(str(top.parent), list[str](), [top.name])] if lone else os.walk(top)
        for parent, folders, names in itertools.islice(walk, _MAX_FOLDERS):
            here = Path(parent)
            if tidy and here != top and ("pyvenv.cfg" in names or os.path.ismount(here)):
                folders.clear()
                continue
            folders[:] = [
                name
                for name in folders
                if here / name not in self._mounts and not (tidy and _is_litter(name))
            ]
            for path in (here / name for name in names if not (tidy and _is_litter(name))):
                with contextlib.suppress(OSError):
                    status = path.lstat() if tidy else path.stat()
                    if stat.S_ISREG(status.st_mode):
                        yield path, (status.st_size, status.st_mtime_ns)


def _matches(pattern: Path) -> list[Path]:
    if os.path.lexists(pattern):
        return [pattern]
    return sorted(map(Path, glob.iglob(str(pattern), recursive=True)))  # noqa: PTH207


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _CACHES or name.endswith(".egg-info")
