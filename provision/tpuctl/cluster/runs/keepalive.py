"""Repeats a duty for as long as some slow work goes on."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from tpuctl.errors import NoCluster, TpuctlError
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.clock import Clock


@contextlib.contextmanager
def keeping(
    duty: Callable[[], None], every: float, clock: Clock, on_event: OnEvent
) -> Iterator[OnEvent]:
    """Yields the listener for the work to report to, which raises once the cluster has ended.

    A thread covers the stretches in which the work says nothing, such as one long download.
    """
    lock, over, due = threading.Lock(), threading.Event(), clock.time() + every
    ended: list[NoCluster] = []

    def attend() -> None:
        nonlocal due
        with lock:
            if clock.time() < due or ended:
                return
            due = clock.time() + every
            # A call that fails now is made again soon, and must not cost the upload.
            with contextlib.suppress(TpuctlError, BadRecord):
                try:
                    duty()
                except NoCluster as error:
                    ended.append(error)

    def watch() -> None:
        while not over.wait(every / 4):
            attend()

    def listen(event: Event) -> None:
        attend()
        if ended:
            raise ended[0]
        on_event(event)

    duty()
    threading.Thread(target=watch, name="keepalive", daemon=True).start()
    try:
        yield listen
    finally:
        over.set()
