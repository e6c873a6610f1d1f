"""Detects another command or a limit that deletes or changes a cluster during `up`."""

import contextlib
from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster.lookup import unreadable
from tpuctl.cluster.reconcile.loop import POLL_SECONDS
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.drain import read_request
from tpuctl.protocol.machine_spec import Role
from tpuctl.session import Session


def require_not_deleted(
    session: Session, store: Store, record: ClusterRecord, roles: Sequence[Role], on_event: OnEvent
) -> None:
    """Wait for a `down` that has started and may still be refused. Raise if it goes ahead."""
    names = [resource.name for resource in record.resources if resource.role in roles]
    # The cluster was seen ready a moment ago, and a failed read does not change that.
    with contextlib.suppress(errors.Unavailable, errors.PermissionDenied):
        while True:
            # In this order: `down` withdraws its request only after it has changed the record.
            request = read_request(store)
            try:
                stored = read_record(store, ClusterRecord, paths.CLUSTER)
            except BadRecord as error:
                raise unreadable(error) from error
            if why := why_unwanted(stored, record.id, roles):
                raise taken_down(record.name, why)
            if not (request and any(request.covers(name, session.clock.time()) for name in names)):
                return
            on_event(Event("cluster", f"waiting for a `down` that {request.who} started"))
            session.clock.sleep(POLL_SECONDS)


def taken_down(name: str, cause: str) -> errors.NoCluster:
    return errors.NoCluster(
        f"Cluster {name} was deleted while it was starting.",
        cause=cause,
        remedy="Run `tpuctl up` again if you still want it.",
    )


def conflict(name: str) -> errors.Conflict:
    return errors.Conflict(
        f"Another command changed cluster {name} just now.",
        cause="This command stopped, to avoid creating two TPUs under one name.",
        remedy="Check `tpuctl status`, and run `tpuctl up` again if needed.",
    )


def why_unwanted(stored: ClusterRecord | None, cluster_id: str, roles: Sequence[Role] = ()) -> str:
    """Why the record no longer asks for these roles of this cluster, or "" if it does."""
    if stored is None or stored.id != cluster_id:
        return "The cluster's record was deleted."
    if stored.tombstone:
        return f"The cluster ended: {stored.tombstone.reason}."
    for role in roles:
        if stored.spec(role) is None:
            return stored.lost or f"Someone deleted its {role.upper()}."
    return ""
