"""Turns the reconciler's steps into one line of progress per role."""

from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.decide import Observation, is_saving, settled_at
from tpuctl.cluster.reconcile.failures import kind, missing_hosts
from tpuctl.cluster.reconcile.loop import Reconciler, Situation
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ROLES, ClusterRecord, ResourceRecord, Role
from tpuctl.protocol.hosts import HostRecord
from tpuctl.resources.machines import NOUNS
from tpuctl.units import clock_time, count, size


class Narrator:
    def __init__(self, reconciler: Reconciler, on_event: OnEvent) -> None:
        self._reconciler, self._on_event = reconciler, on_event
        self._said: dict[Role, Event] = {}
        self._existed: set[str] = set()
        self._last: dict[Role, ResourceRecord] = {}
        known = reconciler.last_known.failures if reconciler.last_known else ()
        self._failures = {(failure.role, failure.zone, failure.error) for failure in known}

    def warn(self, situation: Situation) -> None:
        for failure in situation.record.failures if situation.record else ():
            if not issubclass(kind(failure), errors.Placement | errors.Unavailable):
                continue
            # Once, or a long wait would repeat it every round.
            key = (failure.role, failure.zone, failure.error)
            if key not in self._failures:
                self._on_event(
                    Event(
                        failure.role,
                        f"No {NOUNS[failure.role]} in {failure.zone}: {failure.cause}",
                        "warning",
                    )
                )
            self._failures.add(key)

    def tell(self, situation: Situation) -> None:
        if (record := situation.record) is None:
            return
        for role in ROLES:
            event = self._event(record, role, situation)
            if event and event != self._said.get(role):
                self._said[role] = event
                self._on_event(event)

    def _event(self, record: ClusterRecord, role: Role, situation: Situation) -> Event | None:
        resource, rival = record.resource(role), self._reconciler.lease.rival
        if resource is None and (last := self._last.pop(role, None)):
            existed = last.name in self._existed and not (
                record.spec(role) and not record.tombstone and not last.ready_at
            )
            return Event(role, f"{last.name} deleted", "done" if existed else "over")
        if (
            rival
            and record.spec(role)
            and not record.tombstone
            and not (resource and resource.answered)
        ):
            return Event(role, f"waiting for {rival.who} to finish")
        if resource is None:
            return _between(record, role, situation.at)
        self._last[role] = resource
        observation = situation.observations.get(resource.name)
        if observation and observation.ours:
            self._existed.add(resource.name)
        if api_error := self._reconciler.api_errors.get(resource.name):
            return Event(role, f"trying again: {api_error.error.cause}")
        if resource.retired:
            return Event(role, _going(resource, observation, situation.at))
        return _coming(record, resource, observation)


def saving_text(hosts: Sequence[HostRecord]) -> str:
    pending = sum(host.uploads.pending_bytes for host in hosts)
    rate = sum(host.uploads.bytes_per_second for host in hosts if host.uploads.pending_bytes)
    left = f": {size(pending)} to go" if pending else ""
    return f"saving files{left}" + (f", at {size(round(rate))}/s" if rate else "")


def _between(record: ClusterRecord, role: Role, now: float) -> Event | None:
    spec = None if record.tombstone else record.spec(role)
    if spec is None or backoff.due_at(record, spec) <= now:
        return None
    end = record.status(role).wait_until
    until = f" until {clock_time(end)}" if now < end else ""
    return Event(role, f"trying again after a pause, and so on{until}")


def _going(resource: ResourceRecord, observation: Observation | None, now: float) -> str:
    if (
        observation
        and observation.seen
        and observation.seen.held
        and observation.seen.phase != "lost"
    ):
        return (
            f"Google is provisioning {resource.name}, and will not delete it before that is done; "
            "this can take two hours"
        )
    if (
        observation
        and observation.ours is None
        and (resource.operation or now < settled_at(resource))
    ):
        return f"making sure that {resource.name} does not still appear; two minutes at most"
    if observation and is_saving(resource, observation, now):
        return saving_text([host for host in observation.hosts or () if not host.drained])
    return f"deleting {resource.name}"


def _coming(
    record: ClusterRecord, resource: ResourceRecord, observation: Observation | None
) -> Event | None:
    role, spec = resource.role, record.spec(resource.slice_id)
    if spec is None:
        return None
    if (
        observation
        and observation.seen
        and observation.seen.phase == "waiting"
        and resource.expires_at
    ):
        until = clock_time(resource.expires_at)
        more = resource.expires_at + 5 < record.status(resource.slice_id).wait_until
        then = ", when the next zone gets its turn" * more
        where = f"Google's queue in {resource.zone}"
        return Event(role, f"{spec.machine} is in {where}, until {until}{then}")
    if resource.ready_at is None:
        return Event(role, f"creating {spec.machine} in {resource.zone}")
    if observation is None or observation.seen is None or observation.seen.phase != "ready":
        state = observation.seen.state if observation and observation.seen else "not answering"
        return Event(role, f"waiting: {resource.name} is {state}")
    if resource.reported:
        what = count(spec.hosts, "host") if role == "tpu" else "controller"
        return Event(role, f"{resource.name} is ready ({what}, {resource.zone})", "done")
    hosts = observation.hosts or ()
    if observation.boot_errors or any(host.problem for host in hosts):
        return Event(role, f"waiting for {missing_hosts(spec, hosts, observation.boot_errors)}")
    if resource.may_delete is False and record.limits.any_set:
        return Event(role, f"waiting for {record.service_account} to get the right to delete it")
    if role == "vm":
        return Event(role, "installing the controller" if hosts else "booting")
    return Event(role, f"booting: {len(hosts)} of {count(spec.hosts, 'host')} ready")
