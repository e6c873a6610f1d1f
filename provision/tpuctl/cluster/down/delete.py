"""Runs the reconciler until everything that is no longer wanted has been seen to be gone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.cluster.discovery import unreadable
from tpuctl.cluster.reconcile.loop import POLL_SECONDS, RECORD, WAITING_POLL_SECONDS, Reconciler
from tpuctl.cluster.reconcile.progress import Narrator
from tpuctl.events import OnEvent
from tpuctl.protocol.bucket.codec import BadRecord, NewerFormat
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.limits import QUEUED_CREATE_TIMEOUT_SECONDS
from tpuctl.resources.kinds import ResourceKind

_DEADLINE_SECONDS = 30 * 60.0
_RECORD_PATIENCE_SECONDS = 10.0


@dataclass
class Tally:
    """Kept up to date as the work goes, so that it is right after Ctrl-C too."""

    deleted: dict[str, ResourceRecord] = field(default_factory=dict)
    remaining: dict[str, ResourceRecord] = field(default_factory=dict)
    leftovers: dict[str, ResourceKind] = field(default_factory=dict)
    """For a group whose VMs are gone: the free object of it that is to be deleted next."""
    error: errors.TpuctlError | None = None


def dismantle(
    reconciler: Reconciler,
    record: ClusterRecord,
    withdraw: Callable[[ClusterRecord], ClusterRecord],
    tally: Tally,
    *,
    clock: Clock,
    on_event: OnEvent,
    while_saving: Callable[[], None] = lambda: None,
) -> None:
    """`withdraw` takes specs out of the record. `record` stands in if the stored one is lost."""
    narrator, existed = Narrator(reconciler, on_event), set[str]()
    began = clock.time()
    deadline = began + _DEADLINE_SECONDS
    going = unwanted(withdraw(record))
    tally.remaining.update(going)

    def amend(stored: ClusterRecord | None) -> ClusterRecord | None:
        return withdraw(stored) if stored and stored.id == record.id else None

    while True:
        try:
            situation = reconciler.step(amend)
            api_error = reconciler.api_errors.get(RECORD)
            lost = situation is not None and situation.record is None
            if api_error and clock.time() > api_error.since + _RECORD_PATIENCE_SECONDS:
                lost, tally.error = True, api_error.error
        except BadRecord as error:
            if isinstance(error, NewerFormat):
                raise unreadable(error) from error
            situation, lost = None, True
        if lost:
            # The hardware bills whether or not its record can be written.
            reconciler = reconciler.detached(reconciler.last_known or record)
            narrator = Narrator(reconciler, on_event)
            continue
        if situation and situation.record:
            narrator.tell(situation)
            existed.update(n for n, s in situation.observations.items() if s.ours)
            for name, observation in situation.observations.items():
                if observation.ours and observation.ours.kind in ("policy", "template"):
                    tally.leftovers[name] = observation.ours.kind
            was, going = going, unwanted(situation.record)
            tally.remaining.update(going)
            for name in was.keys() - going.keys():
                resource = tally.remaining.pop(name)
                if name in existed:
                    tally.deleted[name] = resource
            if not going:
                return
        observations = situation.observations.values() if situation else ()
        if any(observation.seen and observation.seen.held for observation in observations):
            deadline = min(clock.time(), began + QUEUED_CREATE_TIMEOUT_SECONDS) + _DEADLINE_SECONDS
        now = clock.time()
        if any(each.saving_work and now < each.save_until for each in observations):
            deadline = max(deadline, now + _DEADLINE_SECONDS)
            while_saving()
        if error_ := _reason_to_stop(reconciler, going, now, deadline):
            tally.error = error_
            return
        # While only a late create is being waited out, nothing bills and there is no hurry.
        idle = observations and all(not s.ours or s.ours.held for s in observations)
        clock.sleep(WAITING_POLL_SECONDS if idle else POLL_SECONDS)


def unwanted(record: ClusterRecord) -> dict[str, ResourceRecord]:
    return {
        resource.name: resource
        for resource in record.resources
        if record.tombstone or record.spec(resource.slice_id) is None
    }


def _reason_to_stop(
    reconciler: Reconciler, going: dict[str, ResourceRecord], now: float, deadline: float
) -> errors.TpuctlError | None:
    api_errors = [reconciler.api_errors.get(name) for name in going]
    # One resource's failure does not stop the work on another.
    if api_errors and all(api_error and api_error.hopeless(now) for api_error in api_errors):
        return next(api_error.error for api_error in api_errors if api_error)
    if now > deadline:
        cause = "Google had not finished deleting it in the time allowed."
        return errors.Unavailable("Could not see it gone.", cause=cause, remedy="")
    return None
