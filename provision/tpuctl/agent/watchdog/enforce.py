"""Deletes this machine, and with an ended cluster the other too, when nobody else does."""

import contextlib
import logging

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.machines import GuestAttributes, Machines
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.watchdog.policy import Knowledge, Load, ShutdownDecision, ShutdownPolicy
from tpuctl.protocol import saving
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HostRecord, read_hosts
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS
from tpuctl.protocol.notify import Notifier

_RETRY_SECONDS = 30.0
_SAVING_POLL_SECONDS = 3.0
_DISOWNED_SECONDS = 60.0
_STUCK_CONTROLLER_SECONDS = 1800.0

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(
        self, me: Identity, store: Store, machines: Machines, notifier: Notifier, clock: Clock
    ) -> None:
        self._me, self._machines, self._notifier, self._clock = me, machines, notifier, clock
        attributes = GuestAttributes(machines.api, machines.endpoints, me.config.project)
        self._store, self._policy = store, ShutdownPolicy(me, store, attributes, clock)
        self._others: list[HostRecord] = []
        """The other hosts that would be deleted with this one, as last seen."""
        self._since = self._delete_due = self._probe_due = 0.0
        self.booted_at = self._policy.booted_at
        self.may_delete: bool | None = None
        self.reason = ""
        """Why this machine is about to go, if it is."""

    def step(self, known: Knowledge, load: Load, *, controller_alive: bool) -> None:
        now = self._clock.time()
        # Not before the bucket's grant works: a role given just before it may be as slow.
        asks = self._me.worker == 0 and known.record and not self.may_delete
        if asks and now >= self._probe_due:
            self.may_delete, self._probe_due = self._machines.may_delete(), now + _RETRY_SECONDS
        decision = self._policy.review(known, load)
        self._since = self._since if self.reason else now
        self.reason = (decision.reason or "its cluster ended") if decision else ""
        if decision and now >= self._delete_due:
            stopping = SAVE_GRACE_SECONDS if load.in_attempt else 0.0
            if now < self._since + max(stopping, self._deference(decision, controller_alive)):
                return
            if now < self._uploads_end(decision, known.record, load):
                # A listing grows with the slice, so only worker 0 looks often.
                pause = _RETRY_SECONDS if self._me.worker else _SAVING_POLL_SECONDS
                self._delete_due = now + pause
                return
            self._delete_due = now + _RETRY_SECONDS
            self._carry_out(decision)

    def _uploads_end(
        self, decision: ShutdownDecision, record: ClusterRecord | None, load: Load
    ) -> float:
        """Until when the machines that would be deleted are kept, for what they have not saved."""
        resources = decision.cluster.resources if decision.cluster else ()
        config = self._me.config
        # A hard stop does not wait for a bucket that has never said that there is a reason to.
        with contextlib.suppress(Unreachable, BadRecord):
            self._others = [
                host
                for name in {config.resource, *(resource.name for resource in resources)}
                for host in read_hosts(self._store, name)
                if (name, host.worker) != (config.resource, self._me.worker)
            ]
        since, now = self._since, self._clock.time()
        uploads = [host.uploads for host in saving.undrained(self._others, since=since, now=now)]
        uploads += [load.uploads] if load.saving else []
        if not uploads or record is None or record.id != config.cluster_id:
            return 0.0
        return saving.wait_until(record, uploads, load.request, since=since, now=now)

    def _deference(self, decision: ShutdownDecision, controller_alive: bool) -> float:
        """How long others, who can confirm a deletion and record it, get to act first."""
        turn = 30.0 + self._me.worker if self._me.worker else 0.0
        if decision.cluster is None:
            return _DISOWNED_SECONDS + turn
        if self._me.config.role == "vm":
            on_record = controller_alive and decision.cluster.tombstone is not None
            return _STUCK_CONTROLLER_SECONDS if on_record else SAVE_GRACE_SECONDS + 30
        return (20.0 if decision.cluster.resource("vm") else 5.0) + turn

    def _carry_out(self, decision: ShutdownDecision) -> None:
        log.warning("deleting %s: %s", self._me.config.resource, decision.reason)
        cluster, on_tpu = decision.cluster, self._me.config.role == "tpu"
        if cluster:
            with contextlib.suppress(Unreachable):
                self._notifier.ended(cluster.ended(decision.reason, self._since))
        for other in cluster.resources if cluster else ():
            try:
                if other.name != self._me.config.resource:
                    self._machines.delete_other(other.provisioner, other.zone, other.name)
            except Unreachable as error:
                log.warning("could not delete %s: %s", other.name, error)
                # The controller is cheap, and stays for as long as the slice needs it.
                if not on_tpu:
                    return
        try:
            self._machines.delete_self()
        except Unreachable as error:
            log.warning("could not delete this machine: %s", error)
