"""Turns the reconciler's steps into one line of progress per machine."""

from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.decide import Observation, is_saving, settled_at
from tpuctl.cluster.reconcile.failures import error_class, unready_hosts
from tpuctl.cluster.reconcile.loop import Reconciler, StepResult
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.machine_spec import SliceId, role_of_slice
from tpuctl.resources.machines import NOUNS
from tpuctl.units import clock_time, count, size


class ProgressReporter:
    def __init__(self, reconciler: Reconciler, on_event: OnEvent) -> None:
        self._reconciler, self._on_event = reconciler, on_event
        self._last_event: dict[SliceId, Event] = {}
        self._existed: set[str] = set()
        self._last: dict[SliceId, ResourceRecord] = {}
        known = reconciler.last_known.failures if reconciler.last_known else ()
        self._warned = {(failure.role, failure.zone, failure.error) for failure in known}

    def warn_of_failures(self, result: StepResult) -> None:
        in_pool = bool(result.record and result.record.tpu_specs[1:])
        for failure in result.record.failures if result.record else ():
            of_zone = issubclass(error_class(failure), errors.Placement | errors.Unavailable)
            # Any other failure of a sole slice ends the command, which reports it.
            one_of_many = in_pool and failure.role == "tpu"
            # Once, or a long wait would repeat it every round.
            key = (failure.role, failure.zone, failure.error)
            if (of_zone or one_of_many) and key not in self._warned:
                what = "one of the slices" if one_of_many else f"the {NOUNS[failure.role]}"
                text = f"Could not create {what} in {failure.zone}: {failure.cause}"
                self._on_event(Event(failure.role, text, "warning"))
            self._warned.add(key)

    def report(self, result: StepResult, slice_ids: Sequence[SliceId] | None = None) -> None:
        if (record := result.record) is None:
            return
        if slice_ids is None:
            listed = [s.slice_id for s in record.specs] + [r.slice_id for r in record.resources]
            slice_ids = sorted(dict.fromkeys((*listed, *self._last)), key=role_of_slice)
        for slice_id in slice_ids:
            event = self._event(record, slice_id, result)
            if event and event != self._last_event.get(slice_id):
                self._last_event[slice_id] = event
                self._on_event(event)

    def clear_slices(self) -> None:
        """Remove the lines of the slices that are left to the controller."""
        for slice_id, event in self._last_event.items():
            if event.level == "working" and role_of_slice(slice_id) == "tpu":
                self._on_event(Event(slice_id, "", "over"))

    def _event(self, record: ClusterRecord, slice_id: SliceId, result: StepResult) -> Event | None:
        resource, other = record.resource(slice_id), self._reconciler.lease.other_holder
        wanted = record.spec(slice_id) in record.wanted_specs and not record.tombstone
        if resource is None and (last := self._last.pop(slice_id, None)):
            # A create that failed and will be retried is not worth a "deleted" line.
            existed = last.name in self._existed and (last.ready_at or not wanted)
            return Event(slice_id, f"{last.name} deleted", "done" if existed else "over")
        if other and wanted and not (resource and resource.answered):
            return Event(slice_id, f"waiting for another tpuctl process ({other.who}) to finish")
        if resource is None:
            return _paused_event(record, slice_id, result.at)
        self._last[slice_id] = resource
        observation = result.observations.get(resource.name)
        if observation and observation.ours:
            self._existed.add(resource.name)
        if api_error := self._reconciler.api_errors.get(resource.name):
            return Event(slice_id, f"retrying after an error: {api_error.error.cause}")
        if resource.retired:
            return Event(slice_id, _deleting_text(resource, observation, result.at))
        return _creating_event(record, resource, observation)


def saving_text(hosts: Sequence[HostRecord]) -> str:
    pending = sum(host.uploads.pending_bytes for host in hosts)
    rate = sum(host.uploads.bytes_per_second for host in hosts if host.uploads.pending_bytes)
    left = f": {size(pending)} left" if pending else ""
    return f"saving files{left}" + (f", at {size(round(rate))}/s" if rate else "")


def _paused_event(record: ClusterRecord, slice_id: SliceId, now: float) -> Event | None:
    spec = None if record.tombstone else record.spec(slice_id)
    if spec is None or backoff.due_at(record, spec) <= now:
        return None
    end = record.status(slice_id).wait_until
    until = f"; will keep trying until {clock_time(end)}" if now < end else ""
    return Event(slice_id, f"pausing before the next attempt{until}")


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
    slice_id, spec = resource.slice_id, record.spec(resource.slice_id)
    if spec is None:
        return None
    seen = observation.seen if observation else None
    if seen and seen.phase == "waiting" and resource.expires_at:
        until = clock_time(resource.expires_at)
        more = resource.expires_at + 5 < record.status(resource.slice_id).wait_until
        then = ", then the next zone is tried" * more
        where = f"Google's queue in {resource.zone}"
        return Event(slice_id, f"{spec.machine} is in {where}, until {until}{then}")
    if resource.ready_at is None:
        return Event(slice_id, f"creating {spec.machine} in {resource.zone}")
    if not (observation and seen and seen.phase == "ready"):
        return Event(
            slice_id, f"waiting: {resource.name} is {seen.state if seen else 'not responding'}"
        )
    if resource.reported:
        what = count(spec.hosts, "host") if spec.role == "tpu" else "controller"
        return Event(slice_id, f"{resource.name} is ready ({what}, {resource.zone})", "done")
    hosts = observation.hosts or ()
    if observation.boot_errors or any(host.problem for host in hosts):
        return Event(slice_id, f"waiting for {unready_hosts(spec, hosts, observation.boot_errors)}")
    if resource.may_delete is False and record.limits.any_set:
        return Event(
            slice_id, f"waiting for {record.service_account} to get permission to delete it"
        )
    if spec.role == "vm":
        return Event(slice_id, "installing the controller" if hosts else "booting")
    return Event(slice_id, f"booting: {len(hosts)} of {count(spec.hosts, 'host')} ready")
