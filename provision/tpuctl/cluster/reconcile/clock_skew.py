"""Corrects future times in a record, which an earlier tpuctl took from a laptop's fast clock.

Uncorrected, they would delay the limits, and make `down` wait hours for a create request.
"""

from dataclasses import replace
from typing import Any, TypeVar

from tpuctl.cluster.reconcile.decide import STALE_READ_SECONDS
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS, UNANSWERED_CREATE_SECONDS

T = TypeVar("T")

MAX_SKEW_SECONDS = 60.0
"""More than two clocks that follow Google's can differ by."""


def without_future_times(record: ClusterRecord, now: float) -> ClusterRecord:
    """Store the result: each wait in it then runs from now, once."""

    def clamped(value: T, **ahead: float) -> T:
        """`ahead` says how far from now each field may be."""
        changes: dict[str, Any] = {
            name: now + seconds
            for name, seconds in ahead.items()
            if (getattr(value, name) or 0.0) > now + seconds + MAX_SKEW_SECONDS
        }
        return replace(value, **changes) if changes else value  # type: ignore[type-var]

    past = dict.fromkeys(("recorded_at", "sent_at", "ready_at", "reported_at", "ended_at"), 0.0)
    waits = {
        "straggler_until": UNANSWERED_CREATE_SECONDS,
        "doubt_until": STALE_READ_SECONDS,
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
