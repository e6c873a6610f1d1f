"""Scans, reads and writes a user's directory tree without following unexpected symlinks.

The agent is root, and a user can swap any part of a path for a link at any moment. So every part is
opened from its parent's descriptor, which also sets no limit on depth.
"""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

PathStat = tuple[str, os.stat_result]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# Not blocking, in case a file has just become a pipe.
_FILE = os.O_RDONLY | os.O_NONBLOCK
_CACHES = frozenset(
    ("__pycache__", "node_modules", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache")
)
# People run `python -m venv .` in their project, so only the environment's own parts are left out.
_VENV = frozenset(("pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "man", "share"))
_PARTIAL = ".tpuctl-partial-"
_MAX_NAME_BYTES = 255
_NOT_HOME = ("work", "miniconda3", "miniforge3", "anaconda3", "snap")


def is_cache(path: str) -> bool:
    return path.endswith((".egg-info", "/.cache")) or path == ".cache"


def is_excluded_from_home(path: str) -> bool:
    """Dotfiles, caches, environments, and `~/work`, which is saved separately."""
    return path.startswith(".") or path in _NOT_HOME or is_cache(path)


def with_suffix(path: str, suffix: str) -> str:
    """A name that has no room for the suffix is shortened, and stays unique."""
    folder, slash, name = os.fsencode(path).rpartition(b"/")
    if len(name) + len(suffix) <= _MAX_NAME_BYTES:
        return path + suffix
    suffix = f"-{hashlib.sha256(name).hexdigest()[:8]}{suffix}"
    start = name[: _MAX_NAME_BYTES - len(suffix)].decode(errors="ignore")
    return os.fsdecode(folder + slash) + start + suffix


def stamp_of(status: os.stat_result) -> int:
    """A hash that changes when the file does. It leaves out ctime, which a hard link changes."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return hash((status.st_size, status.st_mtime_ns, status.st_ino, status.st_mode))


class Tree:
    def __init__(
        self,
        root: Path,
        home: Path,
        *,
        skip: Callable[[str, bool], bool] | None = None,
        follow: Callable[[str], bool] | None = None,
        group: int | None = None,
    ) -> None:
        """New files belong to the owner of `home`, and to its group unless `group` is given.

        `skip` takes a path and whether it is a folder. `follow` says which symlinks to treat as
        their targets; without it none is followed, not even the root.
        """
        self.root, self._home, self._skip, self._follow = root, home, skip, follow
        self._nofollow, self._group = 0 if follow else os.O_NOFOLLOW, group
        self.unscanned: dict[str, str] = {}
        """The paths that the last scan could not enter, with the error, or "" for a mount."""

    def without_links(self) -> "Tree":
        return Tree(self.root, self._home)

    def scan(self, top: str = "") -> Iterator[PathStat]:
        """Every file, folder and link beneath `top`, parents first."""
        self.unscanned = {}
        try:
            root = self._open_folder(top.split("/") if top else ())
        except (FileNotFoundError, NotADirectoryError):
            return
        status = os.fstat(root)
        stack = [(root, status.st_ino, self._entries(root, f"{top}/" if top else ""))]
        try:
            while stack:
                parent, _, entries = stack[-1]
                for name, path, found in entries:
                    if not stat.S_ISDIR(found.st_mode):
                        yield path, found
                    elif found.st_dev != status.st_dev:
                        self.unscanned[path] = ""
                    elif all(found.st_ino != inode for _, inode, _ in stack) and (
                        inner := self._enter(parent, name, path)
                    ):
                        stack.append((inner, found.st_ino, self._entries(inner, f"{path}/")))
                        yield path, found
                        break
                else:
                    os.close(stack.pop()[0])
        finally:
            for folder, _, _ in stack:
                os.close(folder)

    def is_unscanned(self, path: str) -> bool:
        """Whether the last scan could not reach the path, so that it may still exist."""
        return any(f"{path}/".startswith(f"{top}/") or not top for top in self.unscanned)

    def _enter(self, parent: int, name: str, path: str) -> int | None:
        try:
            folder = os.open(name, _FOLDER | self._nofollow, dir_fd=parent)
        except OSError as error:
            self._record_error(path, error)
            return None
        if any(os.access(mark, os.F_OK, dir_fd=folder) for mark in ("conda-meta", "CACHEDIR.TAG")):
            os.close(folder)
            return None
        return folder

    def _entries(self, folder: int, prefix: str) -> Iterator[tuple[str, str, os.stat_result]]:
        left_out = _CACHES | _VENV if os.access("pyvenv.cfg", os.F_OK, dir_fd=folder) else _CACHES
        skip, follow = self._skip, self._follow
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    path = prefix + name
                    if name in left_out or name.startswith(_PARTIAL):
                        continue
                    try:
                        if skip and skip(path, entry.is_dir(follow_symlinks=False)):
                            continue
                        found = entry.stat(follow_symlinks=False)
                        if follow and stat.S_ISLNK(found.st_mode) and follow(path):
                            found = entry.stat()
                    except OSError as error:
                        self._record_error(path, error)
                        continue
                    if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        yield name, path, found
        except OSError as error:
            self._record_error(prefix[:-1], error)

    def _record_error(self, path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            # Only a FUSE mount refuses root.
            mount = error.errno == errno.ENOTCONN or (
                error.errno == errno.EACCES and os.geteuid() == 0
            )
            self.unscanned[path] = "" if mount else error.strerror or "error"

    def open(self, path: str) -> BinaryIO:
        with self._parent(path) as (folder, name):
            file = os.fdopen(
                os.open(name, _FILE | self._nofollow, dir_fd=folder), "rb", buffering=0
            )
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise FileNotFoundError(path)
        return file

    def status(self, path: str) -> os.stat_result | None:
        try:
            with self._parent(path) as (folder, name):
                return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def read_link(self, path: str) -> str:
        with self._parent(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def hard_link(self, path: str, to: Path) -> None:
        with self._parent(path) as (folder, name):
            os.link(name, to, src_dir_fd=folder, follow_symlinks=not self._nofollow)

    def rename(self, path: str, new_name: str) -> None:
        with self._parent(path) as (folder, name):
            os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)

    def set_group(self, path: str, group: int) -> None:
        """Ignores errors, as for a path that is no longer there."""
        with contextlib.suppress(OSError), self._parent(path) as (folder, name):
            os.chown(name, -1, group, dir_fd=folder, follow_symlinks=False)

    def put_file(
        self,
        path: str,
        fill: Callable[[BinaryIO], None],
        mode: int,
        mtime_ns: int,
        *,
        replace: bool = True,
    ) -> os.stat_result:
        """Write a file atomically. Without `replace`, an existing one raises FileExistsError."""
        partial = _PARTIAL + secrets.token_hex(8)
        with self._parent(path, make=True) as (folder, name):
            flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
            try:
                with os.fdopen(os.open(partial, flags, 0o600, dir_fd=folder), "w+b") as file:
                    fill(file)
                    file.flush()
                    self._set_attributes(file.fileno(), mode, mtime_ns)
                    status = os.fstat(file.fileno())
                move = os.rename if replace else os.link
                move(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(partial, dir_fd=folder)
        return status

    def move_in(self, path: str, source: Path, mode: int, mtime_ns: int) -> os.stat_result:
        with self._parent(path, make=True) as (folder, name), source.open("rb") as file:
            self._set_attributes(file.fileno(), mode, mtime_ns)
            os.rename(source, name, dst_dir_fd=folder)
            return os.fstat(file.fileno())

    def put_link(self, path: str, target: str, mtime_ns: int) -> os.stat_result:
        with self._parent(path, make=True) as (folder, name):
            os.symlink(target, name, dir_fd=folder)
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)
            if os.geteuid() == 0:
                os.chown(name, *self._owner(), dir_fd=folder, follow_symlinks=False)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)

    def put_folder(self, path: str, mode: int = 0, mtime_ns: int = 0) -> os.stat_result:
        folder = self._open_folder(path.split("/") if path else (), make=True)
        try:
            if mode:
                self._set_attributes(folder, mode, mtime_ns)
            return os.fstat(folder)
        finally:
            os.close(folder)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Ignores errors. A folder must be empty unless `recursive` is set."""
        with contextlib.suppress(OSError), self._parent(path) as (folder, name):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if not stat.S_ISDIR(status.st_mode):
                os.unlink(name, dir_fd=folder)
            elif recursive and status.st_dev == os.fstat(folder).st_dev:
                shutil.rmtree(self.root / path)
            else:
                os.rmdir(name, dir_fd=folder)

    @contextlib.contextmanager
    def _parent(self, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        *parents, name = path.split("/")
        folder = self._open_folder(parents, make=make)
        try:
            yield folder, name
        finally:
            os.close(folder)

    def _open_folder(self, parts: Sequence[str], *, make: bool = False) -> int:
        folder = os.open(self.root.parent, _FOLDER)
        for part in (self.root.name or ".", *parts):
            try:
                made = make and _mkdir_if_missing(part, folder)
                inner = os.open(part, _FOLDER | self._nofollow, dir_fd=folder)
            finally:
                os.close(folder)
            folder = inner
            if made and os.geteuid() == 0:
                os.fchown(folder, *self._owner())
        return folder

    def _set_attributes(self, descriptor: int, mode: int, mtime_ns: int) -> None:
        if os.geteuid() == 0:
            os.fchown(descriptor, *self._owner())
        os.fchmod(descriptor, mode & 0o777)
        if mtime_ns:
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))

    def _owner(self) -> tuple[int, int]:
        # Taken from the home directory, since OS Login users are not in /etc/passwd.
        status = self._home.stat()
        return status.st_uid, status.st_gid if self._group is None else self._group


def _mkdir_if_missing(name: str, folder: int) -> bool:
    try:
        os.mkdir(name, 0o755, dir_fd=folder)
    except FileExistsError:
        return False
    return True
