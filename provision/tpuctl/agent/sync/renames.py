"""Notices what is renamed into place, which no scan can tell. It needs Linux's inotify."""

import collections
import contextlib
import ctypes
import os
import struct
import sys
from pathlib import Path

_MOVED_FROM, _MOVED_TO, _CREATE, _IGNORED, _ONLY_FOLDERS = 0x40, 0x80, 0x100, 0x8000, 0x1000000
_EVENT = struct.Struct("iIII")
# Linux may allow a user as few as 8,192 watches, and jobs need some.
_MAX_WATCHES, _MAX_PATHS = 1000, 10_000

if sys.platform == "linux":
    _LIBC = ctypes.CDLL(None)


class Renames:
    def __init__(self, root: Path) -> None:
        self._root, self._events = root, -1
        self._folders: dict[int, str] = {}
        self._arrived: dict[str, None] = {}
        self.left = collections.deque[str](maxlen=100)
        """The names that were lately given up by a rename."""
        if sys.platform == "linux":
            self._events = _LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch("")

    def watch(self, folder: str) -> None:
        if sys.platform == "linux" and self._events >= 0 and len(self._folders) < _MAX_WATCHES:
            path, mask = (
                os.fsencode(self._root / folder),
                _MOVED_FROM | _MOVED_TO | _CREATE | _ONLY_FOLDERS,
            )
            if (watch := _LIBC.inotify_add_watch(self._events, path, mask)) >= 0:
                self._folders[watch] = f"{folder}/" if folder else ""

    def read(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(self._events, 1 << 16):
                self._take(data)

    def _take(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            path = self._folders.get(watch, "/") + name
            self._arrived.pop(path, None)
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif mask & _MOVED_FROM:
                self.left.append(name)
            elif mask & _MOVED_TO:
                self._arrived[path] = None
                if len(self._arrived) > _MAX_PATHS:
                    del self._arrived[next(iter(self._arrived))]

    def covers(self, path: str) -> bool:
        """Whether it, or a folder that it is in, got its name by a rename."""
        while path and self._arrived:
            if path in self._arrived:
                return True
            path = path.rpartition("/")[0]
        return False

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
            self._events = -1
