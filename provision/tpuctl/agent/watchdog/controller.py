"""Worker 0 replaces a controller VM that was deleted, since nothing else would replace the slice.

It follows the reconciler's rules: only a 404 means gone, and a resource is recorded before its
create is sent. The new controller then finds itself in the record, and carries on from there.
"""

import logging
from dataclasses import replace

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.machines import Machines
from tpuctl.protocol import limits
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, read_record, update_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord, ControllerRequest, ResourceRecord
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT_SECONDS, read_hosts
from tpuctl.protocol.notify import Notifier

RETRY_SECONDS = 300.0
"""The time between two creates. By then the first has either succeeded or been lost."""
_CHECK_SECONDS, _PREEMPTED_CHECK_SECONDS = 30.0, 3.0
_CREATE = "compute.instances.create"

log = logging.getLogger(__name__)


class ControllerWatch:
    def __init__(self, store: Store, machines: Machines, notifier: Notifier, clock: Clock) -> None:
        self._store, self._machines, self._notifier, self._clock = store, machines, notifier, clock
        self._checked_at = clock.time()

    def step(self, record: ClusterRecord, run: int | None, *, preempted: bool) -> None:
        """`run` is the one in progress. With none, and no preemption, no controller is needed."""
        pause = _PREEMPTED_CHECK_SECONDS if preempted else _CHECK_SECONDS
        if not (run or preempted) or self._clock.time() < self._checked_at + pause:
            return
        self._checked_at = self._clock.time()
        if record.spec("vm") is None:
            problem = (
                "the TPU is being preempted, and there is no controller VM" if preempted else ""
            )
        else:
            problem = self._repair(record, preempted=preempted)
        if problem and run and (failure := self._notifier.no_controller(record, run, problem)):
            log.warning(failure)

    def _repair(self, record: ClusterRecord, *, preempted: bool) -> str:
        """Return why the cluster is left without a controller, if it is."""
        vm, status, now = record.resource("vm"), record.status("vm"), self._clock.time()
        tries = [failure.at for failure in status.failures]
        tries += [vm.sent_at] if vm and not vm.reported else []
        if not status.established or any(now < at + RETRY_SECONDS for at in tries):
            return ""
        hosts = read_hosts(self._store, vm.name) if vm else ()
        last_heartbeat = max((host.at for host in hosts), default=0.0)
        if now < last_heartbeat + HEARTBEAT_TIMEOUT_SECONDS and not preempted:
            return ""
        try:
            state = self._machines.instance_state(vm.zone, vm.name) if vm else None
            # Before any change: a stopped VM can be started again, but not a deleted one.
            if state in (None, "TERMINATED") and self._machines.permitted(_CREATE) == []:
                return (
                    "the controller VM was deleted or stopped, and the TPU's service account "
                    f"cannot replace it (missing permission {_CREATE})"
                )
            if vm and state == "TERMINATED":
                self._machines.delete_other(vm.provisioner, vm.zone, vm.name)
            elif state is None:
                self._replace(record, vm, min(now, last_heartbeat + HEARTBEAT_SECONDS))
        except Unreachable as error:
            log.warning("could not replace the controller: %s", error)
            return f"the controller VM is not responding, and could not be replaced ({error})"
        return ""

    def _replace(self, record: ClusterRecord, old: ResourceRecord | None, ended_at: float) -> None:
        request = read_record(self._store, ControllerRequest, paths.controller_request(record.id))
        if request is None or (spec := record.spec("vm")) is None:
            raise Unreachable("its create request is missing from the bucket")
        now, name, rate = self._clock.time(), record.next_name("vm"), spec.rate(request.zone)
        new = ResourceRecord("vm", name, request.zone, spec.machine, rate.hourly, now, now)
        new = replace(new, price_note=rate.note, provisioner="instance")
        # The agent's client repeats a call that got no response, so two creates may be pending.
        new = replace(new, straggler_until=now + limits.UNANSWERED_CREATE_SECONDS)

        def swap(stored: ClusterRecord) -> ClusterRecord:
            # Any change since the check may be a `down`, or someone else's replacement.
            if stored != record:
                return stored
            charges = stored.charges
            if old:
                last = replace(old, ended_at=old.ended_at or ended_at)
                charges = limits.add_charge(charges, limits.charge(last, now))
            resources = (*(each for each in stored.resources if each != old), new)
            return replace(
                stored, resources=resources, charges=charges, incarnation=stored.incarnation + 1
            )

        stored = update_record(self._store, ClusterRecord, paths.CLUSTER, swap)
        if (
            stored
            and new in stored.resources
            and self._clock.time() <= now + limits.SEND_CREATE_SECONDS
        ):
            log.warning("the controller is gone: creating %s", name)
            self._machines.create_instance(request.zone, request.body.replace(request.name, name))
