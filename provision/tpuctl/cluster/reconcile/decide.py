"""The reconciler's decision: a pure function of the record, what was seen, and the time.

First launch, rerun, recovery and teardown are all this one function.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.cloud.values import Operation
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile import failures as refusals
from tpuctl.config.parse import powerless
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec, ResourceRecord, Role
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HostRecord
from tpuctl.protocol.limits import SAVE_SECONDS, add_charge, charge, ready_by
from tpuctl.resources.machines import Observed

SEND_SECONDS = 20.0
"""A create is sent within this long of being recorded, or not at all."""
LANDING_SECONDS = 120.0
"""A create that got no answer is taken to have landed, or to be lost, after this long."""
RESEND_SECONDS = 10.0
DOUBT_SECONDS = 30.0
UNANSWERED_SECONDS = 120.0
_PREPARED_SECONDS = 30.0


@dataclass(frozen=True)
class Answer:
    """What became of a create that this process recorded."""

    sent_at: float
    sent: bool = True
    operation: str | None = None
    error: errors.TpuctlError | None = None


@dataclass(frozen=True)
class Observation:
    """A look at one resource that succeeded. A look that failed makes no Observation."""

    seen: Observed | None
    creation: Operation | None = None
    hosts: tuple[HostRecord, ...] | None = None
    """None if they were not asked for, or the bucket did not answer."""
    boot_errors: Mapping[int, str] = field(default_factory=dict)
    job_running: bool = False
    saving_work: bool = False
    """A host has yet to say that its `~/work` is in the bucket."""
    delete_accepted: bool = False
    leftover: Observed | None = None
    """Another piece of ours, where the one that was looked at is absent or another's."""

    @property
    def ours(self) -> Observed | None:
        """The piece that a deletion would take next."""
        return self.seen if self.seen and self.seen.ours else self.leftover


@dataclass(frozen=True)
class Decision:
    record: ClusterRecord
    creates: tuple[ResourceRecord, ...] = ()
    """To be sent only once the record is stored."""
    deletes: tuple[ResourceRecord, ...] = ()
    failures: Mapping[Role, errors.TpuctlError] = field(default_factory=dict)
    """Parts that every allowed zone has refused."""


def decide(
    record: ClusterRecord,
    observations: Mapping[str, Observation],
    answers: Mapping[str, Answer],
    *,
    now: float,
    may_create: bool,
) -> Decision:
    used = {intent.part for intent in record.intents if intent.ready_at}
    for intent in record.intents:
        record = _review(
            record, intent, observations.get(intent.name), answers.get(intent.name), now
        )
    creates, failures = list[ResourceRecord](), {}
    for wish in () if record.tombstone else record.wishes:
        current, record = record.intent(wish.part), backoff.renewed(record, wish, now)
        if backoff.exhausted(record, wish):
            failures[wish.part] = refusals.as_error(record, wish)
        elif current is None:
            # Not in the step that saw the last one go: its run's verdict may make another needless.
            if wish.part not in used and (new := backoff.next_intent(record, wish, now)):
                creates.append(new)
        elif _prepared(current, observations.get(current.name), now):
            next_kind = replace(current, stage=current.stage + 1, operation=None, answered=False)
            creates.append(replace(next_kind, recorded_at=now, sent_at=now))
        elif _needs_resend(current, observations.get(current.name), now):
            straggler = current.sent_at + LANDING_SECONDS
            creates.append(replace(current, sent_at=now, straggler_until=straggler))
    # What would have to be taken back at once is not made.
    if not may_create or any(w.part in failures and not w.established for w in record.wishes):
        creates = []
    if any(record.intent(intent.part) is None for intent in creates):
        record = replace(record, incarnation=record.incarnation + 1)
    for intent in creates:
        record = record.with_intent(intent)
    deletes = (i for i in record.intents if _deletable(i, observations.get(i.name), now))
    return Decision(record, tuple(creates), tuple(deletes), failures)


def settled_at(intent: ResourceRecord) -> float:
    """From when "not found" proves that the resource is gone for good."""
    landing = 0.0 if intent.answered else intent.sent_at + LANDING_SECONDS
    return max(landing, intent.straggler_until, intent.doubt_until)


def stopped_at(heartbeats: Sequence[float], now: float, *, retired: bool) -> float:
    """When a machine that is gone stopped billing, should nobody have been watching."""
    # Agents stop their heartbeats when they learn of their end, and then save their work.
    unheard = HEARTBEAT_SECONDS + (SAVE_SECONDS if retired else 0)
    return min(now, max(heartbeats, default=now) + unheard)


def _review(
    record: ClusterRecord,
    intent: ResourceRecord,
    observation: Observation | None,
    answer: Answer | None,
    now: float,
) -> ClusterRecord:
    wish, error = record.wish(intent.part), None
    if answer and answer.sent_at == intent.sent_at and not intent.answered:
        intent, error = _with_answer(intent, answer, now), answer.error
    if observation:
        error = error or (observation.creation.error if observation.creation else None)
        intent = _with_observation(intent, observation, now)
    if intent.retired is None:
        if record.tombstone or wish is None:
            reason = record.tombstone.reason if record.tombstone else "it is no longer wanted"
            intent = replace(intent, retired=reason, spare_until=now + SAVE_SECONDS)
        elif error := error or (
            _fault(record, intent, wish, observation, now) if observation else None
        ):
            record = _after_fault(record, intent, wish, error, now)
            intent = replace(intent, retired=error.cause)
        elif (
            observation
            and not (intent.reported and wish.established)
            and _all_reported(intent, wish, observation)
        ):
            intent = replace(intent, reported_at=intent.reported_at or now)
            record = record.without(wish.part).with_wish(
                replace(wish, established=True, strikes=0, wait_until=0.0)
            )
            record = replace(record, lost="", former=wish) if wish.part == "tpu" else record
    if intent.retired and observation and _gone(intent, observation, now):
        others = tuple(other for other in record.intents if other.name != intent.name)
        return replace(
            record, intents=others, charges=add_charge(record.charges, charge(intent, now))
        )
    return record.with_intent(intent)


def _after_fault(
    record: ClusterRecord,
    intent: ResourceRecord,
    wish: MachineSpec,
    error: errors.TpuctlError,
    now: float,
) -> ClusterRecord:
    if intent.reported:
        lost = error.cause.replace("It ", f"TPU {intent.name} ", 1)
        return replace(record, lost=lost) if intent.part == "tpu" else record
    # Waiting for capacity, or for Google, is free and may go on. Anything else must have an end.
    waiting = isinstance(error, errors.Placement | errors.Unavailable) and intent.ready_at is None
    record = record.with_wish(replace(wish, strikes=wish.strikes + (not waiting)))
    return refusals.add(record, intent, error, now)


def _with_answer(intent: ResourceRecord, answer: Answer, now: float) -> ResourceRecord:
    intent = replace(intent, answered=True, operation=answer.operation)
    if not answer.sent:
        return replace(intent, retired=intent.retired or "its create was never sent")
    return intent if answer.error else replace(intent, doubt_until=now + DOUBT_SECONDS)


def _with_observation(
    intent: ResourceRecord, observation: Observation, now: float
) -> ResourceRecord:
    seen, creation, doubt = observation.seen, observation.creation, now + DOUBT_SECONDS
    if creation and creation.done:
        intent = replace(intent, operation=None, doubt_until=0.0 if creation.error else doubt)
    if seen and seen.ours:
        if not intent.answered:
            # With two creates out, there is no telling which of them this is.
            straggler = intent.sent_at + LANDING_SECONDS if intent.straggler_until > now else 0.0
            intent = replace(intent, answered=True, straggler_until=straggler, doubt_until=doubt)
        if seen.phase == "ready" and intent.ready_at is None:
            # A node can be up and working while its operation never ends.
            since = min([now, *(host.booted_at for host in observation.hosts or ())])
            intent = replace(intent, operation=None, ready_at=since, doubt_until=doubt)
    for host in (observation.hosts or ())[:1]:
        if host.may_delete is not None:
            intent = replace(intent, may_delete=host.may_delete)
    over = seen.phase == "lost" if seen else now >= intent.doubt_until
    if intent.ready_at and not intent.ended_at and over:
        intent = replace(
            intent,
            ended_at=stopped_at(
                [host.at for host in observation.hosts or ()], now, retired=bool(intent.retired)
            ),
        )
    if observation.delete_accepted or (seen and seen.phase == "deleting" and intent.retired):
        intent = replace(intent, operation=None, doubt_until=0.0)
    return intent


def _fault(
    record: ClusterRecord,
    intent: ResourceRecord,
    wish: MachineSpec,
    observation: Observation,
    now: float,
) -> errors.TpuctlError | None:
    """Why a resource that is still wanted must be given up, if it must."""
    seen = observation.seen
    if seen is None:
        if not intent.answered:
            return refusals.unanswered() if now > intent.recorded_at + UNANSWERED_SECONDS else None
        if intent.operation is None and now >= intent.doubt_until:
            return refusals.lost("It vanished.")
    elif not seen.ours:
        return refusals.lost("Something that tpuctl did not make has its name.")
    elif intent.ready_at is None and (refusal := _refused(intent, seen, now)):
        return refusal
    elif seen.phase == "lost" or (seen.phase == "deleting" and intent.operation is None):
        return refusals.lost(f"It was {_fate(seen, wish)}.")
    if intent.ready_at is None:
        late = refusals.lost(f"It was not ready after {duration(now - intent.sent_at)}.")
        return late if now > ready_by(intent) else None
    if intent.reported or seen is None or observation.hosts is None:
        return None
    if intent.may_delete is False and record.limits.asked and not wish.established:
        return powerless(record)
    if _all_reported(intent, wish, observation):
        return None
    failed = any(host.state == "failed" for host in observation.hosts)
    if failed or now > intent.ready_at + wish.boot_timeout:
        return refusals.boot_failed(wish, observation.hosts, observation.boot_errors)
    return None


def _refused(intent: ResourceRecord, seen: Observed, now: float) -> errors.TpuctlError | None:
    """Queued resources and groups tell of a refusal in their state, not in their operation."""
    if seen.phase not in ("waiting", "lost"):
        return None
    if seen.phase == "waiting" and intent.expires_at and isinstance(seen.error, backoff.PASSING):
        seen = replace(seen, error=None)
    if intent.expires_at and now >= intent.expires_at:
        return refusals.unfilled(intent.expires_at - intent.recorded_at)
    return seen.error


def _fate(seen: Observed, wish: MachineSpec) -> str:
    if seen.phase == "deleting":
        return "deleted"
    if seen.kind in ("queued", "group"):
        # Neither says why.
        return "preempted" if wish.capacity == "spot" else "taken back by Google"
    return seen.state.lower()


def _prepared(intent: ResourceRecord, observation: Observation | None, now: float) -> bool:
    seen = observation.seen if observation else None
    # A template can be read before it can be used, but an operation may also never end.
    usable = intent.operation is None or now > intent.sent_at + _PREPARED_SECONDS
    return seen is not None and seen.phase == "prepared" and usable and intent.retired is None


def _all_reported(intent: ResourceRecord, wish: MachineSpec, observation: Observation) -> bool:
    ready = sum(host.state == "ready" for host in observation.hosts or ())
    return observation.seen is not None and intent.ready_at is not None and ready == wish.hosts


def _gone(intent: ResourceRecord, observation: Observation, now: float) -> bool:
    return observation.ours is None and intent.operation is None and now >= settled_at(intent)


def _needs_resend(intent: ResourceRecord, observation: Observation | None, now: float) -> bool:
    absent = observation is not None and observation.seen is None
    waiting = not intent.answered and intent.retired is None
    return absent and waiting and now > intent.sent_at + RESEND_SECONDS


def _deletable(intent: ResourceRecord, observation: Observation | None, now: float) -> bool:
    if intent.retired is None or observation is None or (seen := observation.ours) is None:
        return False
    unsaved = observation.job_running or observation.saving_work
    saving = unsaved and seen.phase == "ready" and now < intent.spare_until
    return seen.phase != "deleting" and not saving
