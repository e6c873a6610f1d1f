"""Turns the reconciler's steps into one line of progress per role."""

from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.decide import Observation, is_saving, settled_at
from tpuctl.cluster.reconcile.failures import error_class, unready_hosts
from tpuctl.cluster.reconcile.loop import Reconciler, StepResult
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ROLES, ClusterRecord, ResourceRecord, Role
from tpuctl.protocol.hosts import HostRecord
from tpuctl.resources.machines import NOUNS
from tpuctl.units import clock_time, count, size


class ProgressReporter:
    def __init__(self, reconciler: Reconciler, on_event: OnEvent) -> None:
        self._reconciler, self._on_event = reconciler, on_event
        self._last_event: dict[Role, Event] = {}
        self._existed: set[str] = set()
        self._last: dict[Role, ResourceRecord] = {}
        known = reconciler.last_known.failures if reconciler.last_known else ()
        self._warned = {(failure.role, failure.zone, failure.error) for failure in known}

    def warn_of_failures(self, result: StepResult) -> None:
        for failure in result.record.failures if result.record else ():
            of_zone = issubclass(error_class(failure), errors.Placement | errors.Unavailable)
            # Once, or a long wait would repeat it every round.
            key = (failure.role, failure.zone, failure.error)
            if of_zone and key not in self._warned:
                text = f"Could not create the {NOUNS[failure.role]} in {failure.zone}"
                self._on_event(Event(failure.role, f"{text}: {failure.cause}", "warning"))
            self._warned.add(key)

    def report(self, result: StepResult, roles: Sequence[Role] = ROLES) -> None:
        if (record := result.record) is None:
            return
        for role in roles:
            event = self._event(record, role, result)
            if event and event != self._last_event.get(role):
                self._last_event[role] = event
                self._on_event(event)

    def _event(self, record: ClusterRecord, role: Role, result: StepResult) -> Event | None:
        resource, other = record.resource(role), self._reconciler.lease.other_holder
        wanted = record.spec(role) is not None and not record.tombstone
        if resource is None and (last := self._last.pop(role, None)):
            # A create that failed and will be retried is not worth a "deleted" line.
            existed = last.name in self._existed and (last.ready_at or not wanted)
            return Event(role, f"{last.name} deleted", "done" if existed else "over")
        if other and wanted and not (resource and resource.answered):
            return Event(role, f"waiting for another tpuctl process ({other.who}) to finish")
        if resource is None:
            return _paused_event(record, role, result.at)
        self._last[role] = resource
        observation = result.observations.get(resource.name)
        if observation and observation.ours:
            self._existed.add(resource.name)
        if api_error := self._reconciler.api_errors.get(resource.name):
            return Event(role, f"retrying after an error: {api_error.error.cause}")
        if resource.retired:
            return Event(role, _deleting_text(resource, observation, result.at))
        return _creating_event(record, resource, observation)


def saving_text(hosts: Sequence[HostRecord]) -> str:
    pending = sum(host.uploads.pending_bytes for host in hosts)
    rate = sum(host.uploads.bytes_per_second for host in hosts if host.uploads.pending_bytes)
    left = f": {size(pending)} left" if pending else ""
    return f"saving files{left}" + (f", at {size(round(rate))}/s" if rate else "")


def _paused_event(record: ClusterRecord, role: Role, now: float) -> Event | None:
    spec = None if record.tombstone else record.spec(role)
    if spec is None or backoff.due_at(record, spec) <= now:
        return None
    end = record.status(role).wait_until
    until = f"; will keep trying until {clock_time(end)}" if now < end else ""
    return Event(role, f"pausing before the next attempt{until}")


def _deleting_text(resource: ResourceRecord, observation: Observation | None, now: float) -> str:
    seen = observation.seen if observation else None
    if seen and seen.delete_blocked and seen.phase != "lost":
        return (
            f"Google is provisioning {resource.name}, and will not delete it before that is done; "
            "this can take two hours"
        )
    in_flight = resource.operation or now < settled_at(resource)
    if observation and observation.ours is None and in_flight:
        return f"waiting up to 2 minutes in case Google still creates {resource.name}"
    if observation and is_saving(resource, observation, now):
        return saving_text([host for host in observation.hosts or () if not host.drained])
    return f"deleting {resource.name}"


def _creating_event(
    record: ClusterRecord, resource: ResourceRecord, observation: Observation | None
) -> Event | None:
    role, spec = resource.role, record.spec(resource.slice_id)
    if spec is None:
        return None
    seen = observation.seen if observation else None
    if seen and seen.phase == "waiting" and resource.expires_at:
        until = clock_time(resource.expires_at)
        more = resource.expires_at + 5 < record.status(resource.slice_id).wait_until
        then = ", then the next zone is tried" * more
        where = f"Google's queue in {resource.zone}"
        return Event(role, f"{spec.machine} is in {where}, until {until}{then}")
    if resource.ready_at is None:
        return Event(role, f"creating {spec.machine} in {resource.zone}")
    if not (observation and seen and seen.phase == "ready"):
        return Event(
            role, f"waiting: {resource.name} is {seen.state if seen else 'not responding'}"
        )
    if resource.reported:
        what = count(spec.hosts, "host") if role == "tpu" else "controller"
        return Event(role, f"{resource.name} is ready ({what}, {resource.zone})", "done")
    hosts = observation.hosts or ()
    if observation.boot_errors or any(host.problem for host in hosts):
        return Event(role, f"waiting for {unready_hosts(spec, hosts, observation.boot_errors)}")
    if resource.may_delete is False and record.limits.any_set:
        return Event(role, f"waiting for {record.service_account} to get permission to delete it")
    if role == "vm":
        return Event(role, "installing the controller" if hosts else "booting")
    return Event(role, f"booting: {len(hosts)} of {count(spec.hosts, 'host')} ready")
