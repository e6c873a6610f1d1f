"""Holds a cluster's name while `up` tries other regions, so that `down` has something to end."""

import contextlib
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.cluster.down.delete import Tally, dismantle
from tpuctl.cluster.down.teardown import Teardown
from tpuctl.cluster.reconcile.failures import Refused
from tpuctl.cluster.reconcile.loop import Reconciler
from tpuctl.cluster.up.plan import Plan
from tpuctl.events import OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record
from tpuctl.protocol.cluster import ROLES, ClusterRecord
from tpuctl.session import Session

_WHY = "`up` found no TPU here, and is trying other regions."


class Claim:
    """The first region's record, kept without machines."""

    def __init__(self, session: Session, first: Plan, on_event: OnEvent) -> None:
        self._session, self._first, self._on_event = session, first, on_event
        self.location = first.location
        self.record: ClusterRecord | None = None
        """Set while it is parked."""

    def park(self, error: Exception, plan: Plan, reconciler: Reconciler) -> bool:
        """In place of a roll-back, if the launch was at home and may do better elsewhere."""
        record, refused = reconciler.last_known, getattr(error, "result", None)
        movable = isinstance(error, errors.Placement | errors.Unavailable)
        if not (record and movable and isinstance(refused, Refused)):
            return False
        if plan.location != self.location:
            return False
        tally, clock = Tally(), self._session.clock

        def empty(stored: ClusterRecord) -> ClusterRecord:
            return replace(stored, specs=(), parked=True).with_status("tpu", lost=_WHY)

        try:
            dismantle(reconciler, record, empty, tally, clock=clock, on_event=self._on_event)
        finally:
            # Even so: releasing the claim then finishes the work, or says what may still bill.
            self.record = reconciler.last_known
        if tally.error:
            raise tally.error
        return True

    def yields_to_us(self, stored: ClusterRecord | None) -> bool:
        """Whether a new launch at home may write over this."""
        if self.record is None:
            return stored is None or bool(stored.tombstone and not stored.resources)
        self._check(stored)
        return True

    def require_standing(self) -> None:
        if self.record:
            with contextlib.suppress(errors.Unavailable):
                self._check(
                    read_record(self._session.store(self.location), ClusterRecord, paths.CLUSTER)
                )

    def release(self) -> None:
        first, record = self._first, self.record
        if record is None:
            return
        ref = discovery.with_record(
            self._session, ClusterRef(record.name, record.owner, self.location)
        )
        # A later launch at home that was rolled back leaves the bucket to whoever made it.
        if ref.problem or not ref.live or (ref.record and ref.record.id == record.id):
            Teardown(self._session, self._on_event).run(
                [replace(ref, record=ref.record or record, problem=None)],
                ROLES,
                reason="`up` found no TPU in its region",
                keep_bucket=not (first.creates_bucket or self.location.prefix),
            )

    def _check(self, stored: ClusterRecord | None) -> None:
        ours = stored and self.record and stored.id == self.record.id
        if not (stored and ours and not stored.tombstone):
            raise errors.NoCluster(
                f"Cluster {self._first.record.name} was taken down while it was coming up.",
                cause="Another `down` or `up` ended the search for a TPU.",
                remedy="See `tpuctl status`, and run `up` again if you still want it.",
            )
