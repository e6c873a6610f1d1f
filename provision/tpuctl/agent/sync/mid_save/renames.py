"""Detects files that are renamed into place, which a scan cannot. It uses Linux's inotify."""

import contextlib
import ctypes
import os
import struct
import sys
from pathlib import Path

from tpuctl.agent.sync.mid_save.signs import keep_newest, name_pattern

_MOVED_FROM, _MOVED_TO, _CREATE, _IGNORED, _ONLY_FOLDERS = 0x40, 0x80, 0x100, 0x8000, 0x1000000
_MASK = _MOVED_FROM | _MOVED_TO | _CREATE | _ONLY_FOLDERS
_EVENT = struct.Struct("iIII")
# Linux may allow a user as few as 8,192 watches.
_MAX_WATCHES, _MAX_PATHS = 4000, 10_000

if sys.platform == "linux":
    _LIBC = ctypes.CDLL(None)


class Inotify:
    """Shared by all folders, since a user gets only 128 instances. Inactive until `start`."""

    def __init__(self) -> None:
        self._events = -1
        self._folders: dict[int, str] = {}
        self.renamed_to: dict[str, None] = {}
        """The paths that got their name by a rename."""
        self.renamed_from: dict[str, None] = {}
        """The name patterns that files had before a rename."""

    def start(self) -> None:
        if sys.platform == "linux":
            self._events = _LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, folder: Path) -> None:
        if sys.platform == "linux" and self._events >= 0 and len(self._folders) < _MAX_WATCHES:
            watch = _LIBC.inotify_add_watch(self._events, os.fsencode(folder), _MASK)
            if watch >= 0:
                self._folders[watch] = str(folder).rstrip("/")

    def read(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(self._events, 1 << 16):
                self._parse(data)

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
            self._events = -1

    def _parse(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            path = f"{self._folders.get(watch)}/{name}"
            self.renamed_to.pop(path, None)
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif mask & _MOVED_FROM:
                self.renamed_from[name_pattern(name)] = None
                keep_newest(self.renamed_from)
            elif mask & _MOVED_TO:
                self.renamed_to[path] = None
                keep_newest(self.renamed_to, _MAX_PATHS)


class Renames:
    """The renames within one synced folder."""

    def __init__(self, inotify: Inotify, root: Path) -> None:
        self._inotify, self._root, self.read = inotify, root, inotify.read
        self._prefix = str(root).rstrip("/")
        self.watch("")

    def watch(self, folder: str) -> None:
        self._inotify.watch(self._root / folder)

    def was_renamed(self, pattern: str) -> bool:
        """Whether something whose name fits the pattern has been renamed."""
        return pattern in self._inotify.renamed_from

    def covers(self, path: str) -> bool:
        """Whether it, or a folder that it is in, got its name by a rename."""
        while path and self._inotify.renamed_to:
            if f"{self._prefix}/{path}" in self._inotify.renamed_to:
                return True
            path = path.rpartition("/")[0]
        return False
