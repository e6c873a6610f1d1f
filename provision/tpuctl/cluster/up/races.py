"""`up` against a `down` or a limit: it never reports a cluster that is on its way out."""

import contextlib
from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster.discovery import unreadable
from tpuctl.cluster.reconcile.loop import POLL_SECONDS
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, read_record
from tpuctl.protocol.cluster import ClusterRecord, Role
from tpuctl.protocol.saving import read_request
from tpuctl.session import Session


def require_standing(
    session: Session, store: Store, record: ClusterRecord, roles: Sequence[Role], on_event: OnEvent
) -> None:
    """Wait for a `down` that has begun, which may yet refuse, and raise if it goes ahead."""
    names = [resource.name for resource in record.resources if resource.role in roles]
    # The cluster was seen ready a moment ago, and a failed look says nothing against that.
    with contextlib.suppress(errors.Unavailable, errors.PermissionDenied):
        while True:
            # In this order: `down` withdraws its request only after it has changed the record.
            request = read_request(store)
            _require_wanted(store, record, roles)
            if not (request and any(request.asks(name, session.clock.time()) for name in names)):
                return
            on_event(Event("cluster", f"waiting for the `down` of {request.who}"))
            session.clock.sleep(POLL_SECONDS)


def taken_down(name: str, cause: str) -> errors.NoCluster:
    return errors.NoCluster(
        f"Cluster {name} was taken down while it was coming up.",
        cause=cause,
        remedy="Run `tpuctl up` again if you still want it.",
    )


def _require_wanted(store: Store, record: ClusterRecord, roles: Sequence[Role]) -> None:
    try:
        stored = read_record(store, ClusterRecord, paths.CLUSTER)
    except BadRecord as error:
        raise unreadable(error) from error
    if stored is None or stored.id != record.id:
        raise taken_down(record.name, "Its record is gone.")
    if stored.tombstone:
        raise taken_down(record.name, f"It ended: {stored.tombstone.reason}.")
    for role in roles:
        if stored.spec(role) is None:
            raise taken_down(record.name, stored.lost or f"Someone deleted its {role.upper()}.")
