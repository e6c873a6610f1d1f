"""A simulator and a home of its own, which leave nothing behind."""

import contextlib
import importlib.util
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tpuctl.errors import TpuctlError
from tpuctl.rehearsal import connect
from tpuctl.settings import Settings
from tpuctl.sim import control

_TRAINING = ("jax", "keras", "tensorflow", "matplotlib")


def require_training() -> None:
    if missing := [name for name in _TRAINING if importlib.util.find_spec(name) is None]:
        raise TpuctlError(
            "The demo trains on this machine, and cannot.",
            cause=f"It lacks {', '.join(missing)}.",
            remedy="Install tpuctl's `train` extra: in the checkout, pip install '.[train]'",
        )


@contextlib.contextmanager
def sandbox(settings: Settings) -> Iterator[Settings]:
    with tempfile.TemporaryDirectory(prefix="tpuctl-demo-") as scratch:
        others = {k: v for k, v in settings.environment.items() if not k.startswith("TPUCTL_")}
        own = Settings({**others, "TPUCTL_HOME": scratch, "TPUCTL_NAME": "demo"}, Path(scratch))
        try:
            # Tied to this process, so that it ends even if this one is killed.
            control.start(connect.folder(own), parent=os.getpid())
            yield own
        finally:
            impatient = signal.signal(signal.SIGINT, signal.SIG_IGN)
            connect.stop(own)
            signal.signal(signal.SIGINT, impatient)
