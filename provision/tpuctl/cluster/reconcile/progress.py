"""Turns the reconciler's steps into one line of progress per part."""

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.decide import Sighting, settled_at
from tpuctl.cluster.reconcile.failures import kind, missing_hosts
from tpuctl.cluster.reconcile.loop import Reconciler, Situation
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import PARTS, ClusterRecord, Intent, Part
from tpuctl.resources.machines import NOUNS
from tpuctl.units import clock_time, count


class Narrator:
    def __init__(self, reconciler: Reconciler, on_event: OnEvent) -> None:
        self._reconciler, self._on_event = reconciler, on_event
        self._said: dict[Part, Event] = {}
        self._existed: set[str] = set()
        self._last: dict[Part, Intent] = {}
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
        for part in PARTS:
            event = self._event(record, part, situation)
            if event and event != self._said.get(part):
                self._said[part] = event
                self._on_event(event)

    def _event(self, record: ClusterRecord, part: Part, situation: Situation) -> Event | None:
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
        sighting = situation.sightings.get(intent.name)
        if sighting and sighting.ours:
            self._existed.add(intent.name)
        if trouble := self._reconciler.troubles.get(intent.name):
            return Event(part, f"trying again: {trouble.error.cause}")
        if intent.retired:
            return Event(part, _going(intent, sighting, situation.at))
        return _coming(record, intent, sighting)


def _between(record: ClusterRecord, part: Part, now: float) -> Event | None:
    wish = None if record.tombstone else record.wish(part)
    if wish is None or backoff.due_at(record, wish) <= now:
        return None
    until = f" until {clock_time(wish.wait_until)}" if now < wish.wait_until else ""
    return Event(part, f"trying again after a pause, and so on{until}")


def _going(intent: Intent, sighting: Sighting | None, now: float) -> str:
    if sighting and sighting.seen and sighting.seen.held and sighting.seen.phase != "lost":
        return (
            f"Google is provisioning {intent.name}, and will not delete it before that is done; "
            "this can take two hours"
        )
    if sighting and sighting.ours is None and (intent.operation or now < settled_at(intent)):
        return f"making sure that {intent.name} does not still appear; two minutes at most"
    if sighting and sighting.job_running and sighting.seen and sighting.seen.phase == "ready":
        return "letting the job save its work"
    if sighting and sighting.saving_work and now < intent.spare_until:
        return "saving ~/work"
    return f"deleting {intent.name}"


def _coming(record: ClusterRecord, intent: Intent, sighting: Sighting | None) -> Event | None:
    part, wish = intent.part, record.wish(intent.part)
    if wish is None:
        return None
    if sighting and sighting.seen and sighting.seen.phase == "waiting" and intent.expires_at:
        until = clock_time(intent.expires_at)
        then = ", when the next zone gets its turn" * (intent.expires_at + 5 < wish.wait_until)
        where = f"Google's queue in {intent.zone}"
        return Event(part, f"{wish.machine} is in {where}, until {until}{then}")
    if intent.ready_at is None:
        return Event(part, f"creating {wish.machine} in {intent.zone}")
    if sighting is None or sighting.seen is None or sighting.seen.phase != "ready":
        state = sighting.seen.state if sighting and sighting.seen else "not answering"
        return Event(part, f"waiting: {intent.name} is {state}")
    if intent.reported:
        what = count(wish.hosts, "host") if part == "tpu" else "controller"
        return Event(part, f"{intent.name} is ready ({what}, {intent.zone})", "done")
    hosts = sighting.hosts or ()
    if sighting.complaints or any(host.problem for host in hosts):
        return Event(part, f"waiting for {missing_hosts(wish, hosts, sighting.complaints)}")
    if part == "vm":
        return Event(part, "installing the controller" if hosts else "booting")
    return Event(part, f"booting: {len(hosts)} of {count(wish.hosts, 'host')} reported in")
