"""What `tpuctl demo` needs: a temporary simulator, and a way to preempt at the right moment."""

import contextlib
import importlib.util
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tpuctl.config.settings import Settings
from tpuctl.errors import TpuctlError
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS
from tpuctl.simulation import connect

_TRAINING = ("jax", "keras", "tensorflow", "matplotlib")


def require_training() -> None:
    if missing := [name for name in _TRAINING if importlib.util.find_spec(name) is None]:
        raise TpuctlError(
            "Cannot run the demo, which trains a model on this machine.",
            cause=f"These packages are not installed: {', '.join(missing)}.",
            remedy="Install tpuctl's `train` extra: in the checkout, pip install '.[train]'",
        )


@contextlib.contextmanager
def temporary_simulator(settings: Settings) -> Iterator[Settings]:
    """A simulator with a TPUCTL_HOME of its own. Both are removed at the end."""
    with tempfile.TemporaryDirectory(prefix="tpuctl-demo-") as scratch:
        others = {k: v for k, v in settings.environment.items() if not k.startswith("TPUCTL_")}
        own = Settings({**others, "TPUCTL_HOME": scratch, "TPUCTL_NAME": "demo"}, Path(scratch))
        try:
            # Tied to this process, so that it ends even if this one is killed.
            connect.start(own, {}, parent=os.getpid())
            yield own
        finally:
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
            connect.stop(own)
            signal.signal(signal.SIGINT, previous)


class CheckpointWatcher:
    """A real clock that acts once, when the first run has a checkpoint in the bucket.

    It acts while the command that uses it sleeps, so the two never print at once.
    """

    def __init__(self, settings: Settings, action: Callable[[], None]) -> None:
        self._simulator = connect.running(settings)
        self._action: Callable[[], None] | None = action

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float, /) -> None:
        if (
            self._action
            and threading.current_thread() is threading.main_thread()
            and self._has_checkpoint()
        ):
            action, self._action = self._action, None
            action()
        time.sleep(seconds)

    def _has_checkpoint(self) -> bool:
        buckets = self._simulator.state()["objects"]
        prefix = paths.run_files(1) + paths.SNAPSHOT_OBJECTS
        stored = (name for names in buckets.values() for name in names if name.startswith(prefix))
        # A listing is uploaded after its files, and just before its manifest.
        return any(name.endswith(f"/{CHECKPOINTS}.jsonl.gz") for name in stored)
