"""One user's `~/work` on the disk.

The agent is root and the folder is the user's, who can swap any part of a path for a link at any
moment. So every part is opened from its parent's descriptor, and no link is followed.
"""

import contextlib
import fcntl
import filecmp
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpuctl.agent.sync.snapshot import Stamp

NAME = "work"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Not blocking, in case a file has just become a pipe.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MARKS_OF_ENVIRONMENTS = {"pyvenv.cfg", "conda-meta"}
_FS_IOC_GETVERSION = 0x80087601
_DEEPEST = 100


@dataclass
class Scan:
    identity: int
    """Changes when another folder takes this one's place."""
    files: dict[str, Stamp] = field(default_factory=dict)
    executable: set[str] = field(default_factory=set)
    unseen: list[str] = field(default_factory=list)
    """Folders, ending in a slash, that were not looked into. Their files are not known gone."""


def hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


class WorkFolder:
    def __init__(self, home: Path) -> None:
        self._home = home

    def scan(self) -> Scan | None:
        """None if there is no such folder."""
        try:
            with self._folder(()) as top:
                status = os.fstat(top)
                scan = Scan(_identity(top))
                _walk(top, "", status.st_dev, scan)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return scan

    def make(self) -> int:
        """Return its identity."""
        with self._folder((), make=True) as top:
            return _identity(top)

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[tuple[Path, Stamp]]:
        """A path that leads to this very file, whatever becomes of its name."""
        *parents, leaf = name.split("/")
        with self._folder(parents) as folder, _open(leaf, _FILE, folder) as file:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(name)
            yield Path(f"/dev/fd/{file}"), _stamp(status)

    def equals(self, name: str, other: Path) -> Stamp | None:
        """The file's stamp, if it has the same bytes."""
        filecmp.clear_cache()
        with contextlib.suppress(OSError), self.opened(name) as (path, stamp):
            return stamp if filecmp.cmp(path, other, shallow=False) else None
        return None

    def add(self, name: str, source: Path, *, executable: bool) -> Stamp:
        """The file appears whole or not at all. Raises FileExistsError rather than replace one."""
        *parents, leaf = name.split("/")
        partial = f".tpuctl-{secrets.token_hex(8)}"
        with self._folder(parents, make=True) as folder:
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if executable else 0o644
            file = os.open(partial, flags, mode, dir_fd=folder)
            try:
                with os.fdopen(file, "wb") as target, source.open("rb") as content:
                    shutil.copyfileobj(content, target)
                    target.flush()
                    # After a power cut it would be empty, and be saved over the good copy.
                    os.fsync(file)
                    self._give(file)
                    stamp = _stamp(os.fstat(file))
                os.link(partial, leaf, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
            finally:
                os.unlink(partial, dir_fd=folder)
        return stamp

    @contextlib.contextmanager
    def _folder(self, parts: Sequence[str], *, make: bool = False) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(_open(str(self._home), _FOLDER, None))
            for part in (NAME, *parts):
                made = make and _made(part, folder)
                folder = stack.enter_context(_open(part, _FOLDER, folder))
                if made:
                    self._give(folder)
            yield folder

    def _give(self, descriptor: int) -> None:
        # From the home, since an OS Login name is in no file that could be looked up.
        owner = self._home.stat()
        if os.geteuid() == 0:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)


def _identity(folder: int) -> int:
    """With its generation, since ext4 gives a folder that is made again the same inode."""
    generation = bytearray(8)
    with contextlib.suppress(OSError):
        fcntl.ioctl(folder, _FS_IOC_GETVERSION, generation)
    return int.from_bytes(generation, "little") << 64 | os.fstat(folder).st_ino


def _walk(folder: int, prefix: str, device: int, scan: Scan) -> None:
    names = os.listdir(folder)
    if prefix and _MARKS_OF_ENVIRONMENTS.intersection(names):
        # It may be a project, in which someone has just run `python -m venv .`.
        scan.unseen.append(prefix)
        return
    for name in (name for name in names if not hidden(name)):
        path = prefix + name
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                scan.files[path] = _stamp(status)
                if status.st_mode & stat.S_IXUSR:
                    scan.executable.add(path)
            elif not stat.S_ISDIR(status.st_mode):
                continue
            elif status.st_dev != device or prefix.count("/") >= _DEEPEST:
                # A mounted bucket or disk keeps its own files.
                scan.unseen.append(f"{path}/")
            else:
                with _open(name, _FOLDER, folder) as inner:
                    _walk(inner, f"{path}/", device, scan)
        except FileNotFoundError:
            continue
        except OSError:
            scan.unseen.append(f"{path}/")


@contextlib.contextmanager
def _open(name: str, flags: int, folder: int | None) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _made(name: str, folder: int) -> bool:
    try:
        os.mkdir(name, 0o755, dir_fd=folder)
    except FileExistsError:
        return False
    return True


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns
