"""Mends a record whose times came from a laptop's fast clock, as an earlier tpuctl's did.

Left as they are, they would put off the limits, and have `down` wait hours for a create to land.
"""

from dataclasses import replace
from typing import Any, TypeVar

from tpuctl.cluster.reconcile.decide import DOUBT_SECONDS
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS, UNANSWERED_CREATE_SECONDS

T = TypeVar("T")

SLACK_SECONDS = 60.0
"""More than two clocks that follow Google's can differ by."""


def without_future_times(record: ClusterRecord, now: float) -> ClusterRecord:
    """Store the result: each wait in it then runs from now, once."""

    def clamped(part: T, **ahead: float) -> T:
        """`ahead` says how far from now each field can rightly be."""
        changes: dict[str, Any] = {
            name: now + seconds
            for name, seconds in ahead.items()
            if (getattr(part, name) or 0.0) > now + seconds + SLACK_SECONDS
        }
        return replace(part, **changes) if changes else part  # type: ignore[type-var]

    past = dict.fromkeys(("recorded_at", "sent_at", "ready_at", "reported_at", "ended_at"), 0.0)
    waits = {
        "straggler_until": UNANSWERED_CREATE_SECONDS,
        "doubt_until": DOUBT_SECONDS,
        "spare_until": SAVE_GRACE_SECONDS,
    }
    statuses = {
        slice_id: replace(status, failures=tuple(clamped(f, at=0.0) for f in status.failures))
        for slice_id, status in record.statuses.items()
    }
    return replace(
        clamped(record, created_at=0.0),
        statuses=statuses,
        resources=tuple(clamped(resource, **past, **waits) for resource in record.resources),
        limits=clamped(record.limits, renewed_at=0.0, ends_at=record.limits.ttl or float("inf")),
        tombstone=record.tombstone and clamped(record.tombstone, at=0.0),
    )
