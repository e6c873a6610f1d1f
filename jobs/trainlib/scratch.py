"""A folder for one process's temporary files, which may take half of the disk."""

import os
import re
import shutil
import tempfile
from pathlib import Path


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """A killed attempt cannot remove its own, so the next one does."""
    for old in Path(tempfile.gettempdir()).glob("trainlib-*"):
        if (owner := re.match(r"trainlib-(\d{1,7})-", old.name)) and _has_ended(int(owner[1])):
            shutil.rmtree(old, ignore_errors=True)
    return tempfile.TemporaryDirectory(prefix=f"trainlib-{os.getpid()}-")


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
