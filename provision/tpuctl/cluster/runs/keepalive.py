"""Postpones a cluster's idle limit while code and data are being uploaded to it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.runs.readiness import require_tpu
from tpuctl.errors import NoCluster, TpuctlError
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, update_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.limits import Activity, deadlines, read_activity
from tpuctl.session import Session

_MARGIN_SECONDS = 600.0


def postponing_idle(
    session: Session, ref: ClusterRef | None, on_event: OnEvent, *, needs_tpu: bool = True
) -> contextlib.AbstractContextManager[OnEvent]:
    """With `needs_tpu`, the upload stops if the cluster is deleted anyway."""
    if not (ref and (record := ref.record) and record.limits.idle) or record.tombstone:
        return contextlib.nullcontext(on_event)
    store = session.store(ref.location)

    def renew() -> None:
        with contextlib.suppress(*() if needs_tpu else (NoCluster,)):
            _renew_if_due(session, store, record)

    return repeating(renew, min(60.0, record.limits.idle / 4), session.clock, on_event)


def _renew_if_due(session: Session, store: Store, record: ClusterRecord) -> None:
    now = session.clock.time()

    def expires_soon(activity: Activity) -> bool:
        due = deadlines(record, activity, now)
        return any(each.limit == "idle" and each.at < now + _MARGIN_SECONDS for each in due)

    # Runs only postpone the limit, so if it is far off without them they need not be read.
    if expires_soon(Activity()) and expires_soon(read_activity(store, record.first_run)):
        renewed = update_record(
            store,
            ClusterRecord,
            paths.CLUSTER,
            lambda r: r if r.tombstone else replace(r, limits=replace(r.limits, renewed_at=now)),
        )
        require_tpu(session, renewed or record.ended("its record is gone", now))


@contextlib.contextmanager
def repeating(
    action: Callable[[], None], every: float, clock: Clock, on_event: OnEvent
) -> Iterator[OnEvent]:
    """Repeat `action`, and yield a listener that raises once `action` has raised NoCluster.

    A thread covers the periods in which the work reports nothing, such as one long download.
    """
    lock, stop, due = threading.Lock(), threading.Event(), clock.time() + every
    ended: list[NoCluster] = []

    def run_if_due() -> None:
        nonlocal due
        with lock:
            if clock.time() < due or ended:
                return
            due = clock.time() + every
            # A call that fails now is repeated soon, and must not abort the upload.
            with contextlib.suppress(TpuctlError, BadRecord):
                try:
                    action()
                except NoCluster as error:
                    ended.append(error)

    def loop() -> None:
        while not stop.wait(every / 4):
            run_if_due()

    def listener(event: Event) -> None:
        run_if_due()
        if ended:
            raise ended[0]
        on_event(event)

    action()
    threading.Thread(target=loop, name="keepalive", daemon=True).start()
    try:
        yield listener
    finally:
        stop.set()
