"""Tells whether files have changed, without reading them."""

import contextlib
import os
import stat
from pathlib import Path

Stamp = tuple[int, int]
"""Size and modification time."""
FOLDER: Stamp = (-1, 0)


def snapshot(folder: Path) -> dict[str, Stamp]:
    """Every file and folder beneath, by relative path. A link to a file counts as that file."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            with contextlib.suppress(OSError):
                status = path.stat()
                name = path.relative_to(folder).as_posix()
                if stat.S_ISREG(status.st_mode):
                    found[name] = (status.st_size, status.st_mtime_ns)
                elif stat.S_ISDIR(status.st_mode) and not path.is_symlink():
                    found[name] = FOLDER
    return found


def storable(name: str) -> bool:
    """Whether Cloud Storage can name an object after it, leaving room for our prefix."""
    try:
        return len(name.encode()) <= 800 and not {"\r", "\n"} & set(name)
    except UnicodeEncodeError:
        return False
