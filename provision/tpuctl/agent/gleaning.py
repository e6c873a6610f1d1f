"""Finds the outputs that a job left outside its output folder."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpuctl.agent.snapshot import Stamp

MOST_BYTES = 10**9
MOST_FILES = 10_000

_CACHES = ("__pycache__", "node_modules")

Found = dict[str, tuple[Path, Stamp]]
"""By the name that each gets among the outputs."""


class Gleaner:
    def __init__(self, code: Path, named: Iterable[Path], mounts: Iterable[Path]) -> None:
        """Make it just before the job starts: what is in `code` now is not the job's work."""
        self._code, self._named, self._mounts = code, list(named), set(mounts)
        self._before = dict(self._files(code, tidy=True))
        self.left_out: list[tuple[int, str]] = []
        """Size and name of the new files for which there was no room, biggest first."""
        self.unmatched: list[Path] = []

    def find(self) -> Found:
        found: Found = {}
        self.unmatched = []
        for pattern in self._named:
            matches = [pattern] if pattern.exists() else self._matches(pattern)
            self.unmatched += [] if matches else [pattern]
            for match in matches:
                base = self._code if match.is_relative_to(self._code) else match.parent
                for path, stamp in self._files(match, tidy=False):
                    found[path.relative_to(base).as_posix()] = (path, stamp)
        files = self._files(self._code, tidy=True)
        new = sorted((stamp, path) for path, stamp in files if self._before.get(path) != stamp)
        room, places, self.left_out = MOST_BYTES, MOST_FILES, []
        for stamp, path in new:
            if (name := path.relative_to(self._code).as_posix()) in found:
                continue
            room, places = room - stamp[0], places - 1
            if min(room, places) >= 0:
                found[name] = (path, stamp)
            else:
                self.left_out.insert(0, (stamp[0], name))
        return found

    def _matches(self, pattern: Path) -> list[Path]:
        return sorted(map(Path, glob.iglob(str(pattern), recursive=True)))  # noqa: PTH207

    def _files(self, top: Path, *, tidy: bool) -> Iterator[tuple[Path, Stamp]]:
        """`tidy` leaves out links, what is hidden, caches and virtual environments."""
        walk = [(str(top.parent), list[str](), [top.name])] if top.is_file() else os.walk(top)
        for parent, folders, names in walk:
            here = Path(parent)
            folders[:] = [
                name
                for name in folders
                if here / name not in self._mounts
                and not (tidy and (_is_litter(name) or (here / name / "pyvenv.cfg").exists()))
            ]
            for path in (here / name for name in names if not (tidy and _is_litter(name))):
                with contextlib.suppress(OSError):
                    status = path.lstat() if tidy else path.stat()
                    if stat.S_ISREG(status.st_mode):
                        yield path, (status.st_size, status.st_mtime_ns)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _CACHES or name.endswith(".egg-info")
