"""Repeats a duty in a thread of its own, whatever it raises."""

import logging
import threading
from collections.abc import Callable

from tpuctl.agent.gcp.http import Unreachable

_AFTER_FAILURE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Periodic:
    def __init__(self, duty: Callable[[], float | None], seconds: float) -> None:
        """A duty may return its own pause, in place of `seconds`. It begins at once."""
        self._duty, self._seconds, self._over = duty, seconds, threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._thread.start()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def _repeat(self) -> None:
        pause = 0.0
        while not self._over.wait(pause):
            pause = _AFTER_FAILURE_SECONDS
            try:
                pause = self._duty() or self._seconds
            except (Unreachable, OSError) as error:
                log.warning("will try again: %s", error)
            except Exception:
                # If this thread ended, a job would train on with nothing being saved.
                log.exception("will try again")
