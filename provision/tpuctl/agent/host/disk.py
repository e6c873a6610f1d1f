"""Makes room for an attempt, so that a run which filled the disk does not block the next."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from tpuctl.agent.host.machine import Machine

_LOW_BYTES = 2 * 1024**3
_RESERVE_BYTES = 32 * 1024**2
"""Enough for a new virtual environment and a small job, such as one that deletes something."""


def make_room(machine: Machine, venv: Path) -> None:
    """Deletes only what can be made again, and only when space is short."""
    disk = shutil.disk_usage(machine.home)
    if disk.free < min(_LOW_BYTES, disk.total // 10):
        _prune(machine, venv)
    reserve, size = machine.state / "reserve", min(_RESERVE_BYTES, disk.total // 10)
    free = shutil.disk_usage(machine.home).free
    if free < size:
        reserve.unlink(missing_ok=True)
    elif free > 4 * size and not reserve.exists() and sys.platform == "linux":
        with contextlib.suppress(OSError):
            machine.state.mkdir(parents=True, exist_ok=True)
            with reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size)


def _prune(machine: Machine, venv: Path) -> None:
    others = set(machine.home.glob(".venv-" + "[0-9a-f]" * 12)) - {venv}
    caches = (machine.home / ".cache" / tool for tool in ("pip", "uv"))
    for path in (*machine.root.glob("tmp/tpu_logs/*"), *others, *caches):
        if machine.mounts_under(path):
            continue
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()
