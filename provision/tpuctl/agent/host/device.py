"""Finds the process that holds the TPU. Only one process can use it at a time."""

from collections.abc import Iterator
from pathlib import Path

from tpuctl.agent.host.open_files import OpenFile, open_under


def holder(root: Path) -> str | None:
    """Name a process that holds the TPU."""
    return next((f"{file.holder} holds {file.path}" for file in _held(root)), None)


def clear_stale_lock(root: Path) -> bool:
    """Call only when nothing holds the device. Returns whether there was a lock."""
    try:
        (root / "tmp/libtpu_lockfile").unlink()
    except FileNotFoundError:
        return False
    return True


def _held(root: Path) -> Iterator[OpenFile]:
    """v2 to v4 are /dev/accel*; later ones are vfio groups."""
    for file in open_under(root / "dev"):
        group = file.path.parent.name == "vfio" and file.path.name.isdigit()
        if group or file.path.name.startswith("accel"):
            yield file
