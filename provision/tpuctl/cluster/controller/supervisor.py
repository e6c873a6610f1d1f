"""The supervisor: replaces lost machines, enforces limits and sends notifications.

The controller runs it. Where there is no controller, an attached `run` or `logs -f` does.
"""

import json
from collections.abc import Callable
from functools import partial

from tpuctl import errors
from tpuctl.cloud.create_requests import instance_body
from tpuctl.cluster import quota
from tpuctl.cluster.controller import policy
from tpuctl.cluster.controller.liveness import LivenessMonitor
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import IdleChecker
from tpuctl.cluster.reconcile.loop import Policy, Reconciler, StepResult, shortest_pause
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.autoscaler import Autoscaler
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, encode
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, ControllerRequest, ResourceRecord
from tpuctl.protocol.limits import Activity, expired, read_activity
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources.machine_request import create_request
from tpuctl.resources.machines import ResourceClient
from tpuctl.runs.info import checkpoint_warning
from tpuctl.session import Session

STEADY_SECONDS = 5.0
_NOTICE_POLL_SECONDS = 0.5


class Supervisor(Policy):
    def __init__(
        self, session: Session, location: Location, cluster_id: str, on_event: OnEvent, vm: str = ""
    ) -> None:
        """`vm` names the VM that this runs on, if it runs on one of the cluster's."""
        self._session, self._id, self._vm, self._on_event = session, cluster_id, vm, on_event
        self._store = session.store(location)
        self._reconciler = Reconciler(session, self._store)
        self._notifier = Notifier(self._store, session.clock)
        self._liveness = LivenessMonitor(session)
        self._idle = IdleChecker(session.cloud, self._store)
        self._autoscaler = Autoscaler(self._store)
        self._integrity = None if vm else Integrity(session, location)
        self._activity = Activity()
        self._has_observed = self._staged = self._check_failed = self._prepared = False
        self.has_read_record = False
        self.integrity_error: errors.SetupError | None = None
        """Set on a laptop when the record fails its checksums, so that nothing is created."""

    def step(self) -> float:
        """Do what is due, and return the seconds until the next step."""
        try:
            result = self._reconciler.step(self)
            self._liveness.update(result, self._activity)
            self._has_observed |= result is not None
            for api_error in self._reconciler.api_errors.values():
                self._warn(api_error.error.summary)
            if result is None or result.record is None:
                return STEADY_SECONDS
            steady = policy.is_steady(result.record) or bool(result.unavailable)
            if steady:
                self.close()
            self._notify(result)
            self._stage_own_request(result.record)
            if self._prepare_for_loss(result.record, result):
                return max(_NOTICE_POLL_SECONDS, shortest_pause(result.record))
        except (errors.TpuctlError, BadRecord) as error:
            self._liveness.update(None, self._activity)
            self._warn(str(error))
            return STEADY_SECONDS
        return max(STEADY_SECONDS, shortest_pause(result.record)) if steady else result.pause

    def close(self) -> None:
        self._reconciler.lease.release()

    def desired(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        if (record := stored) is None or record.id != self._id:
            return None
        self.has_read_record, now = True, self._session.clock.time()
        if record.tombstone or record.parked:
            return record
        # The hard limits first, since they need nothing more from the bucket.
        if (deadline := expired(record, None, now)) is None or not self._has_observed:
            self._activity = read_activity(self._store, record.first_run)
            waiting = policy.awaits_first_slice(record)
            deadline = None if waiting else self._idle.expired(record, self._activity, now)
        # Until it has been observed, a TPU that is already gone still counts toward the budget.
        if deadline and (self._has_observed or deadline.limit != "budget"):
            return record.ended(deadline.reason, now, failure=deadline.limit == "stuck")
        for name, reason in self._liveness.dead.items():
            record = record.with_lost(name, reason)
        guest_activity = partial(self._idle.guest_activity, record)
        record = self._autoscaler.step(record, self._activity.runs, guest_activity, now)
        for spec in record.wanted_specs:
            if record.spec(spec.slice_id):
                record = self._maintain(record, spec, now)
        return record if record.specs else record.ended(record.lost, now)

    def _maintain(self, record: ClusterRecord, spec: MachineSpec, now: float) -> ClusterRecord:
        busy, on_controller = self._activity.busy, bool(self._vm)
        action = policy.next_action(record, spec, now, busy=busy, on_controller=on_controller)
        if action is None or (action in policy.NEEDS_LEASE and not self._reconciler.lease.hold()):
            return record
        failed = record.failures if action == "give_up" else ()
        return policy.apply(
            record, spec, action, now, quota.usage(self._session.cloud, failed, spec)
        )

    def may_create(self, record: ClusterRecord) -> bool:
        if record.spec("tpu") is None or record.outdated:
            return False
        if self._integrity:
            # A steady cluster needs nothing created, so skip the call.
            if policy.is_steady(record):
                return False
            try:
                self._integrity.require(record)
            except errors.SetupError as error:
                # Only the second time, since a single 403 looks the same.
                self.integrity_error, self._check_failed = (
                    error if self._check_failed else None,
                    True,
                )
                return False
        self.integrity_error, self._check_failed = None, False
        requested = any(record.status(spec.slice_id).requested_at for spec in record.tpu_specs)
        return self._activity.busy or requested or not record.status("tpu").established

    def may_delete(self, record: ClusterRecord, resource: ResourceRecord) -> bool:
        """The controller deletes itself last, so that it can confirm that the TPU is gone."""
        if resource.name != self._vm or record.tombstone is None:
            return True
        if record.tpus:
            return False
        self._post(self._notifier.ended, record)
        return True

    def _prepare_for_loss(self, record: ClusterRecord, result: StepResult) -> bool:
        """Whether a slice has had a notice. If so, load the client that creates the next one."""
        for tpu in record.tpus:
            observation, spec = result.observations.get(tpu.name), record.spec(tpu.slice_id)
            hosts = observation.hosts if observation and tpu.phase == "ready" else None
            if spec and not spec.external and policy.has_notice(hosts or (), result.at):
                if not self._prepared:
                    self._prepared, client = True, ResourceClient(self._session.cloud, record, tpu)
                    client.creation(spec, self._store.location)
                return True
        return False

    def _stage_own_request(self, record: ClusterRecord) -> None:
        """So that worker 0, which has none of Google's clients, can replace this VM."""
        spec, own = record.spec("vm"), record.resource("vm")
        if self._staged or not (spec and own and own.name == self._vm) or record.tombstone:
            return
        request = create_request(record, spec, own, self._store.location)
        body = json.dumps(instance_body(request, record.project))
        staged = ControllerRequest(own.name, own.zone, body)
        self._store.write(paths.controller_request(record.id), encode(staged))
        self._staged = True

    def _notify(self, result: StepResult) -> None:
        record = result.record
        if record and self._integrity:
            record = self._integrity.notifiable(record)
        if record is None or not record.notify:
            return
        if policy.is_ready(record):
            self._post(self._notifier.ready, record)
        runs = RunStore(self._store)
        for state in runs.tail(record.first_run):
            if state.verdict:
                self._warn(self._notifier.run_ended(record, state.number))
            elif text := checkpoint_warning(self._store, state, record, self._session.clock.time()):
                self._warn(self._notifier.warning(record, state.number, text))

    def _post(self, send: Callable[[ClusterRecord], str], record: ClusterRecord) -> None:
        try:
            self._warn(send(record))
        except errors.TpuctlError as error:
            self._warn(error.summary)

    def _warn(self, text: str) -> None:
        if text:
            self._on_event(Event("cluster", text, "warning"))
