"""Removes the slices with the highest numbers, when `up --slices` asks a pool for fewer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpuctl import errors
from tpuctl.cluster.down.delete import Deleter, unwanted
from tpuctl.cluster.down.drain import Drainer
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.reconcile.loop import Reconciler
from tpuctl.cluster.runs import submitters
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import SliceId
from tpuctl.protocol.runs.records import RunState
from tpuctl.protocol.runs.store import RunStore
from tpuctl.session import Session
from tpuctl.units import count


@dataclass(frozen=True)
class Shrink:
    ref: ClusterRef
    """With the record as it is before."""
    slices: int
    needs_consent: tuple[str, ...] = ()

    @classmethod
    def plan(cls, session: Session, ref: ClusterRef, slices: int) -> "Shrink":
        shrink = cls(ref, slices)
        return replace(shrink, needs_consent=shrink._harm_to_runs(session))

    @property
    def removes(self) -> Sequence[ResourceRecord]:
        return list(unwanted(self._withdraw(self.ref.require_record())).values())

    def apply(self, session: Session, on_event: OnEvent) -> None:
        """Raises NeedsConsent, with the pool unchanged, if a slice cannot save its files."""
        store, record = session.store(self.ref.location), self.ref.require_record()
        for harm in self._harm_to_runs(session):
            if harm not in self.needs_consent:
                on_event(Event("cluster", harm, "warning"))
        action = f"reduced the cluster to {count(self.slices, 'slice')}"
        drainer = Drainer(session, store, record, self.removes, on_event, action)
        deleter = Deleter(session, on_event)
        try:
            drainer.run(purge=False, deletes_bucket=False)
            deleter.delete(
                Reconciler(session, store), record, self._withdraw, drainer.renew_request
            )
        except errors.NeedsConsent as error:
            raise errors.NeedsConsent(
                f"Cluster {record.name} keeps all its slices, because some have unsaved files.",
                cause=error.cause,
                remedy=f"Copy them with `tpuctl cp -n {record.name}`, remove them, and try again.",
            ) from error
        finally:
            drainer.withdraw()
        if deleter.error:
            raise deleter.error

    def _withdraw(self, record: ClusterRecord) -> ClusterRecord:
        surplus = record.tpu_specs[self.slices :]
        return record.with_slices(surplus[0], self.slices) if surplus else record

    def _harm_to_runs(self, session: Session) -> tuple[str, ...]:
        runs, record = RunStore(session.store(self.ref.location)), self.ref.require_record()
        states = runs.unfinished(record.first_run)
        requests = parallel_map(runs.request, (state.number for state in states))
        too_large = [each.number for each in requests if each and each.slices > self.slices]
        surplus = {spec.slice_id for spec in record.tpu_specs[self.slices :]}
        without_work = [state.number for state in states if _work_slice(runs, state) in surplus]
        stopped = [
            state.number
            for state in states
            if (attempt := state.live_attempt) and state.number not in too_large + without_work
            if any(attempt.assignment.includes(tpu.name) for tpu in self.removes)
        ]
        fates = {
            "would be stopped, to resume on another slice": stopped,
            "would resume on another slice, without the files in ~/work": without_work,
            "would fail for lack of slices": too_large,
        }
        return tuple(
            line
            for fate, numbers in fates.items()
            for line in submitters.would_end(session, self.ref, numbers, fate)
        )


def _work_slice(runs: RunStore, state: RunState) -> SliceId:
    """As `RunState.work_slice`, but counting the attempt in progress."""
    live = state.live_attempt
    if live and len(slices := live.assignment.slices) == 1:
        wrote_work = runs.reports(state.number, live.number).wrote_work
        return slices[0].slice_id if wrote_work else state.work_slice
    return state.work_slice
