"""Runs a task repeatedly in its own thread, whatever it raises."""

import logging
import threading
from collections.abc import Callable

from tpuctl.agent.gcp.http import Unreachable

_AFTER_FAILURE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Periodic:
    def __init__(self, task: Callable[[], float | None], seconds: float) -> None:
        """Starts immediately. A task may return the next pause, to replace `seconds`."""
        self._task, self._seconds, self._stopped = task, seconds, threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._thread.start()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _repeat(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            pause = _AFTER_FAILURE_SECONDS
            try:
                pause = self._task() or self._seconds
            except (Unreachable, OSError) as error:
                log.warning("will try again: %s", error)
            except Exception:
                # If this thread ended, a job would train on with nothing being saved.
                log.exception("will try again")
