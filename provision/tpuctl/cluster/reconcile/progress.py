"""Turns the reconciler's steps into one line of progress per part."""

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.decide import Observation, settled_at
from tpuctl.cluster.reconcile.failures import kind, missing_hosts
from tpuctl.cluster.reconcile.loop import Reconciler, Situation
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ROLES, ClusterRecord, ResourceRecord, Role
from tpuctl.resources.machines import NOUNS
from tpuctl.units import clock_time, count


class Narrator:
    def __init__(self, reconciler: Reconciler, on_event: OnEvent) -> None:
        self._reconciler, self._on_event = reconciler, on_event
        self._said: dict[Role, Event] = {}
        self._existed: set[str] = set()
        self._last: dict[Role, ResourceRecord] = {}
        known = reconciler.last_known.refusals if reconciler.last_known else ()
        self._refusals = {(refusal.part, refusal.zone, refusal.error) for refusal in known}

    def warn(self, situation: Situation) -> None:
        for refusal in situation.record.refusals if situation.record else ():
            if not issubclass(kind(refusal), errors.Placement | errors.Unavailable):
                continue
            # Once, or a long wait would repeat it every round.
            key = (refusal.part, refusal.zone, refusal.error)
            if key not in self._refusals:
                self._on_event(
                    Event(
                        refusal.part,
                        f"No {NOUNS[refusal.part]} in {refusal.zone}: {refusal.cause}",
                        "warning",
                    )
                )
            self._refusals.add(key)

    def tell(self, situation: Situation) -> None:
        if (record := situation.record) is None:
            return
        for part in ROLES:
            event = self._event(record, part, situation)
            if event and event != self._said.get(part):
                self._said[part] = event
                self._on_event(event)

    def _event(self, record: ClusterRecord, part: Role, situation: Situation) -> Event | None:
        intent, rival = record.intent(part), self._reconciler.lease.rival
        if intent is None and (last := self._last.pop(part, None)):
            existed = last.name in self._existed and not (
                record.wish(part) and not record.tombstone and not last.ready_at
            )
            return Event(part, f"{last.name} deleted", "done" if existed else "over")
        if (
            rival
            and record.wish(part)
            and not record.tombstone
            and not (intent and intent.answered)
        ):
            return Event(part, f"waiting for {rival.who} to finish")
        if intent is None:
            return _between(record, part, situation.at)
        self._last[part] = intent
        observation = situation.observations.get(intent.name)
        if observation and observation.ours:
            self._existed.add(intent.name)
        if api_error := self._reconciler.api_errors.get(intent.name):
            return Event(part, f"trying again: {api_error.error.cause}")
        if intent.retired:
            return Event(part, _going(intent, observation, situation.at))
        return _coming(record, intent, observation)


def _between(record: ClusterRecord, part: Role, now: float) -> Event | None:
    wish = None if record.tombstone else record.wish(part)
    if wish is None or backoff.due_at(record, wish) <= now:
        return None
    until = f" until {clock_time(wish.wait_until)}" if now < wish.wait_until else ""
    return Event(part, f"trying again after a pause, and so on{until}")


def _going(intent: ResourceRecord, observation: Observation | None, now: float) -> str:
    if (
        observation
        and observation.seen
        and observation.seen.held
        and observation.seen.phase != "lost"
    ):
        return (
            f"Google is provisioning {intent.name}, and will not delete it before that is done; "
            "this can take two hours"
        )
    if observation and observation.ours is None and (intent.operation or now < settled_at(intent)):
        return f"making sure that {intent.name} does not still appear; two minutes at most"
    if (
        observation
        and observation.job_running
        and observation.seen
        and observation.seen.phase == "ready"
    ):
        return "letting the job save its work"
    if observation and observation.saving_work and now < intent.spare_until:
        return "saving ~/work"
    return f"deleting {intent.name}"


def _coming(
    record: ClusterRecord, intent: ResourceRecord, observation: Observation | None
) -> Event | None:
    part, wish = intent.part, record.wish(intent.part)
    if wish is None:
        return None
    if (
        observation
        and observation.seen
        and observation.seen.phase == "waiting"
        and intent.expires_at
    ):
        until = clock_time(intent.expires_at)
        then = ", when the next zone gets its turn" * (intent.expires_at + 5 < wish.wait_until)
        where = f"Google's queue in {intent.zone}"
        return Event(part, f"{wish.machine} is in {where}, until {until}{then}")
    if intent.ready_at is None:
        return Event(part, f"creating {wish.machine} in {intent.zone}")
    if observation is None or observation.seen is None or observation.seen.phase != "ready":
        state = observation.seen.state if observation and observation.seen else "not answering"
        return Event(part, f"waiting: {intent.name} is {state}")
    if intent.reported:
        what = count(wish.hosts, "host") if part == "tpu" else "controller"
        return Event(part, f"{intent.name} is ready ({what}, {intent.zone})", "done")
    hosts = observation.hosts or ()
    if observation.boot_errors or any(host.problem for host in hosts):
        return Event(part, f"waiting for {missing_hosts(wish, hosts, observation.boot_errors)}")
    if part == "vm":
        return Event(part, "installing the controller" if hosts else "booting")
    return Event(part, f"booting: {len(hosts)} of {count(wish.hosts, 'host')} ready")
