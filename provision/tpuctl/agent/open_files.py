"""Who has which file open, from /proc. Where there is no /proc, nobody seems to."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class OpenFile:
    pid: int
    path: Path
    writable: bool

    @property
    def holder(self) -> str:
        try:
            name = Path(f"/proc/{self.pid}/comm").read_text().strip()
        except OSError:
            name = "gone"
        return f"process {self.pid} ({name})"


def open_under(folder: Path) -> Iterator[OpenFile]:
    """The files under a folder that processes other than this one hold open."""
    prefix = os.path.join(folder.resolve(), "")  # noqa: PTH118 (keeps the final slash)
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) == os.getpid():
            continue
        try:
            descriptors = list((process / "fd").iterdir())
        except OSError:
            continue
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                target = descriptor.readlink()
                if str(target).startswith(prefix):
                    # The link's own mode shows how the file was opened.
                    writable = bool(descriptor.lstat().st_mode & 0o200)
                    yield OpenFile(int(process.name), target, writable)
