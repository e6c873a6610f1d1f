"""One process owns a TPU, so a job starts only when the last one has let go."""

import contextlib
import pwd
import re
from collections.abc import Iterator
from pathlib import Path

from tpuctl.agent.sync.open_files import OpenFile, open_under

WAIT_SECONDS = 60.0

# A TensorFlow pod image keeps a worker on the TPU. It runs in a container, whose control group is
# Docker's and not the service's, so its user and its command line are looked at too.
_RUNTIME_USER = "tpu-runtime"
_RUNTIME = re.compile(rb"/tpu-runtime\.service|grpc_tpu_worker|--tpu_hostname_override")


def holder(root: Path) -> str | None:
    """Name a process that holds the TPU."""
    return next((f"{file.holder} holds {file.path}" for file in _held(root)), None)


def in_use(root: Path) -> bool:
    """Whether anything holds the TPU, other than the image's own runtime."""
    return any(not _is_runtime(Path(f"/proc/{file.pid}")) for file in _held(root))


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


def _is_runtime(process: Path) -> bool:
    with contextlib.suppress(OSError, KeyError):
        if any(_RUNTIME.search((process / name).read_bytes()) for name in ("cgroup", "cmdline")):
            return True
        return process.stat().st_uid == pwd.getpwnam(_RUNTIME_USER).pw_uid
    return False
