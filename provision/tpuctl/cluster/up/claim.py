"""Reserves a cluster's name while `up` tries other regions, so that `down` can stop the search."""

import contextlib
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.down.delete import Deleter
from tpuctl.cluster.down.teardown import Teardown
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.reconcile.failures import FailureReport
from tpuctl.cluster.reconcile.loop import Reconciler
from tpuctl.cluster.up import races
from tpuctl.cluster.up.plan import Plan
from tpuctl.events import OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import ROLES
from tpuctl.session import Session

_PARKED_REASON = "`up` found no TPU here, and is trying other regions."


class Claim:
    """The first region's record, kept without machines."""

    def __init__(self, session: Session, first: Plan, on_event: OnEvent) -> None:
        self._session, self._first, self._on_event = session, first, on_event
        self.location = first.location
        self.record: ClusterRecord | None = None
        """Set while it is parked."""

    def park(self, error: Exception, plan: Plan, reconciler: Reconciler) -> bool:
        """Delete the machines but keep the record, if the first region had no capacity."""
        record, report = reconciler.last_known, getattr(error, "result", None)
        movable = isinstance(error, errors.Placement | errors.Unavailable)
        if not (record and movable and isinstance(report, FailureReport)):
            return False
        if plan.location != self.location:
            return False
        deleter = Deleter(self._session, self._on_event)

        def empty(stored: ClusterRecord) -> ClusterRecord:
            return replace(stored, specs=(), parked=True).with_status("tpu", lost=_PARKED_REASON)

        try:
            deleter.delete(reconciler, record, empty)
        finally:
            # Also on failure: `release` then finishes the deletion, or says what may still bill.
            self.record = reconciler.last_known
        if deleter.error:
            raise deleter.error
        return True

    def holds(self, stored: ClusterRecord | None) -> bool:
        """Whether this is the parked record. Raises if something has replaced that."""
        if self.record:
            self._check(stored)
        return self.record is not None

    def require_not_deleted(self) -> None:
        if self.record:
            with contextlib.suppress(errors.Unavailable):
                self._check(
                    read_record(self._session.store(self.location), ClusterRecord, paths.CLUSTER)
                )

    def release(self) -> None:
        first, record = self._first, self.record
        if record is None:
            return
        ref = lookup.with_record(
            self._session, ClusterRef(record.name, record.owner, self.location)
        )
        # A later attempt in this region, if rolled back, leaves the bucket for us to delete.
        if ref.problem or not ref.live or (ref.record and ref.record.id == record.id):
            Teardown(self._session, self._on_event).run(
                [replace(ref, record=ref.record or record, problem=None)],
                ROLES,
                reason="`up` found no TPU in its region",
                keep_bucket=not (first.creates_bucket or self.location.prefix),
            )

    def _check(self, stored: ClusterRecord | None) -> None:
        if self.record and races.why_unwanted(stored, self.record.id):
            cause = "Another `down` or `up` stopped the search for a TPU."
            raise races.taken_down(self._first.record.name, cause)
