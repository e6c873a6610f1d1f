"""Creates, locks and deletes the folders that serve as the hosts' disks."""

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
"""Only folders that contain this file are ever deleted by `wipe_all`."""


def prepare(root: Path, *, chips: int, script: str) -> None:
    """Make the disk ready for a boot, keeping what an earlier boot wrote outside `run`."""
    root.mkdir(exist_ok=True)
    (root / _STAMP).touch()
    _remove(_run_folder(root))
    _run_folder(root).parent.mkdir(mode=0o700, exist_ok=True)
    _run_folder(root).mkdir()
    if not (root / "run").is_symlink():
        (root / "run").symlink_to(_run_folder(root))
    for name in _FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    for chip in range(chips):
        (root / f"dev/accel{chip}").touch()
    (root / STARTUP_SCRIPT).write_text(script, encoding="utf-8")


def _run_folder(root: Path) -> Path:
    """Kept outside the host's folder, since a real /run has room even when the disk is full."""
    return root.parent.with_name(f"{root.parent.name}-run").absolute() / root.name


def wipe(root: Path) -> None:
    _remove(_run_folder(root))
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


def wipe_all(folder: Path) -> None:
    for stamp in list(folder.glob(f"*/{_STAMP}")):
        wipe(stamp.parent)


def lock_folder(folder: Path, *, timeout: float = 30.0) -> int:
    """Lock the folder of all hosts, wipe any old hosts, and return the lock's descriptor.

    Hosts inherit the lock, so this also waits for those of a killed simulator to finish dying.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                raise TpuctlError(
                    f"Could not use {folder} for simulated hosts.",
                    cause="Another simulator is using that folder.",
                    remedy="Stop it with `tpuctl sim stop`, or set TPUCTL_HOME to another folder.",
                ) from None
            time.sleep(0.01)
        else:
            wipe_all(folder)
            return descriptor
