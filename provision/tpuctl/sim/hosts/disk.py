"""A host's folder: what it holds at boot, and how it is removed."""

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path

from tpuctl.errors import TpuctlError

CONSOLE = "console.log"
SHIMS = "sbin"
UNITS = "etc/systemd/system"
RUNTIME_UNITS = "run/systemd/system"
STARTUP_SCRIPT = "run/startup-script"

_FOLDERS = (UNITS, RUNTIME_UNITS, SHIMS, "dev", "home", "opt", "run", "tmp", "var/lib", "var/log")
_STAMP = ".tpuctl-host"
"""Only folders that hold this file are ever swept."""


def prepare(root: Path, *, chips: int, script: str) -> None:
    """Make the disk ready for a boot, keeping what an earlier boot wrote outside `run`."""
    root.mkdir(exist_ok=True)
    (root / _STAMP).touch()
    _remove(_memory(root))
    _memory(root).parent.mkdir(mode=0o700, exist_ok=True)
    _memory(root).mkdir()
    if not (root / "run").is_symlink():
        (root / "run").symlink_to(_memory(root))
    for name in _FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    for chip in range(chips):
        (root / f"dev/accel{chip}").touch()
    (root / STARTUP_SCRIPT).write_text(script, encoding="utf-8")


def _memory(root: Path) -> Path:
    """A real /run is no part of the disk, and has room when that is full."""
    return root.parent.with_name(f"{root.parent.name}-run").absolute() / root.name


def wipe(root: Path) -> None:
    _remove(_memory(root))
    _remove(root)


def _remove(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    if not root.exists():
        return
    # Some tools leave read-only folders, whose entries cannot be removed as they are.
    for parent, folders, _ in os.walk(root):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def sweep(folder: Path) -> None:
    for stamp in list(folder.glob(f"*/{_STAMP}")):
        wipe(stamp.parent)


def claim(folder: Path, *, patience: float = 30.0) -> int:
    """Lock the folder of all hosts, sweep it, and return the descriptor that holds the lock.

    Hosts inherit the lock, so this also waits for those of a killed simulator to finish dying.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                raise TpuctlError(
                    f"Could not use {folder} for simulated hosts.",
                    cause="Another simulator has hosts there.",
                    remedy="Stop it with `tpuctl sim stop`, or set TPUCTL_HOME to another folder.",
                ) from None
            time.sleep(0.01)
        else:
            sweep(folder)
            return descriptor
