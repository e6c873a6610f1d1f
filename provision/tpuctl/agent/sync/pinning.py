"""Keeps files readable for a long upload, though the job deletes or replaces them meanwhile."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


@contextlib.contextmanager
def pinned(folder: Path, files: Iterable[str]) -> Iterator[Path]:
    """Yield a folder with hard links to those of the files that still exist."""
    with contextlib.ExitStack() as stack:
        try:
            pins = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".pins-", dir=folder.parent))
            )
            for name in files:
                (pins / name).parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    os.link((folder / name).resolve(), pins / name)
        except OSError:
            # The disk is full, or the files are on another one. The originals will have to do.
            pins = folder
        yield pins
