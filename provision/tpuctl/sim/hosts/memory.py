"""How many TPU hosts this machine has the memory to simulate."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

GB = 2**30
# A process that has loaded TensorFlow, Keras and JAX and trains a small model takes 0.9 GB.
_PER_HOST = GB
_RESERVE = GB
"""For the simulator, the controller and the CLI."""
_EXAMPLES = ((16, "v2-128"), (4, "v2-32"), (2, "v4-16"), (1, "v2-8"))


def limit(system: Path = Path("/")) -> int:
    """The machine's memory in bytes, or less where a control group says so."""
    limits = [psutil.virtual_memory().total]
    for path in _limit_files(system):
        # Most of these files do not exist, and an unlimited group contains the word "max".
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files(system: Path) -> Iterator[Path]:
    try:
        memberships = (system / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield system / "sys/fs/cgroup" / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield system / "sys/fs/cgroup/memory" / level / "memory.limit_in_bytes"


def refusal(count: int, *, running: int, available: int) -> str | None:
    room = max(1, (available - _RESERVE) // _PER_HOST) - running
    if count <= room:
        return None
    problem = (
        f"The simulator cannot run {count} TPU host{'s' * (count != 1)} here: each needs about "
        f"1 GB of memory, and this machine has {available / GB:.1f} GB"
        + (f" and is already running {running}." if running else ".")
    )
    size = next((name for hosts, name in _EXAMPLES if hosts <= room), None)
    if size is None:
        return f"{problem} Take another simulated cluster down first."
    return f"{problem} There is room for {room}: choose a smaller size, such as {size}."
