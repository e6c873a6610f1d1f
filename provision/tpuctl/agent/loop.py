"""The agent's logic, one step at a time. It never sleeps between steps; its caller does."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from tpuctl.agent import heartbeat
from tpuctl.agent.drain import Drain
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.machines import Machines
from tpuctl.agent.gcp.metadata import Identity, Metadata
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.login import motd
from tpuctl.agent.login.service import LoginService
from tpuctl.agent.run.follower import Follower
from tpuctl.agent.run.leader import Leader
from tpuctl.agent.run.runner import Runner, Service
from tpuctl.agent.watchdog.controller import ControllerWatch
from tpuctl.agent.watchdog.enforce import Watchdog
from tpuctl.agent.watchdog.policy import Knowledge, Load
from tpuctl.protocol import polling
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import read_record, write_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.notify import Notifier

_SLOW = 1.0
_DUTY_SECONDS = 0.5
_RECORD_SECONDS = 3.0
_URGENT_SECONDS = 0.05
_PREEMPTED = "its slice was preempted"

log = logging.getLogger(__name__)


class Agent:
    """Give it a runner on a TPU host, and a service on the controller VM."""

    def __init__(
        self,
        me: Identity,
        metadata: Metadata,
        store: Bucket,
        machines: Machines,
        clock: Clock,
        *,
        simulated: bool,
        logins: LoginService,
        runner: Runner | None = None,
        service: Service | None = None,
    ) -> None:
        self._logins = logins
        self._me, self._metadata, self._store, self._clock = me, metadata, store, clock
        self._runner, self._service, self._simulated = runner, service, simulated
        self._leader = Leader(me, store, runner, clock) if runner and me.worker == 0 else None
        self._notifier = Notifier(store, clock)
        self._watchdog = Watchdog(me, store, machines, self._notifier, clock)
        self._controller = ControllerWatch(store, machines, self._notifier, clock)
        self._drain = Drain(me.config, store, logins.work_folders, store.meter.read, clock)
        self._follower: Follower | None = None
        self._known = Knowledge()
        self._record_due = self._duties_due = 0.0
        self._stage: tuple[object, ...] = ()
        self._stage_since = 0.0
        self._said: HostRecord | None = None
        self._controller_alive = False
        self._notice = self._maintenance = ""
        self._unannounced: list[int] = []

    @property
    def working(self) -> bool:
        """Whether this host has a job, or files that are not yet in the bucket."""
        return self._drain.saving or (self._follower is not None and self._follower.working)

    def give_notice(self, why: str) -> None:
        """This machine is going away: have the job save its work, and begin no other."""
        self._notice = self._notice or why
        self._direct_drain()

    def step(self) -> float:
        """Do what is due, and return the seconds until the next step."""
        problem, now = "", self._clock.time()
        duties: list[Callable[[], None]] = [self._serve_runs]
        # The notice is read at every step of a job, whose failure it would explain.
        alive = self._follower is not None and self._follower.working
        if self._runner and (alive or now >= self._duties_due) and self._metadata.preempted():
            self.give_notice(_PREEMPTED)
        if now >= self._duties_due:
            self._duties_due = now + _DUTY_SECONDS
            duties[:0] = (
                self._read_record,
                self._hear_request,
                self._keep_limits,
                self._tend_logins,
                self._beat,
            )
            duties.append(self._mind_controller)
        # Each duty is tried even if the one before it failed: limits must hold in an outage.
        for duty in duties:
            try:
                duty()
            except (Unreachable, BadRecord) as error:
                problem = f"cannot use {self._store.location.url()}: {error}"
                log.warning(problem)
        self._metadata.report_boot_error(self._me.worker, problem)
        return _SLOW if problem else self._pause()

    def _pause(self) -> float:
        follower, hosts, now = self._follower, self._me.config.hosts, self._clock.time()
        if self._drain.urgent:
            self._duties_due = now
            return _URGENT_SECONDS
        if follower is None:
            return _DUTY_SECONDS
        if follower.stage != self._stage:
            # The limits must hear of every attempt, however short.
            self._stage, self._stage_since, self._duties_due = follower.stage, now, now
        if follower.assignment is None:
            return polling.idle_host(hosts)
        return polling.busy_host(hosts, now - self._stage_since)

    @property
    def _record(self) -> ClusterRecord | None:
        """The cluster's, while it wants this machine."""
        record = self._known.record
        wanted = record and record.wants(self._me.config.resource) and not self._watchdog.reason
        return record if wanted else None

    @property
    def _own_record(self) -> ClusterRecord | None:
        """The cluster's, ended or not, unless the bucket has passed to another."""
        record = self._known.record
        return record if record and record.id == self._me.config.cluster_id else None

    @property
    def _idle(self) -> float | None:
        record = self._own_record
        return record.limits.idle if record else self._me.config.idle

    def _read_record(self) -> None:
        if self._clock.time() >= self._record_due:
            record = read_record(self._store, ClusterRecord, paths.CLUSTER)
            self._known = Knowledge(record, self._clock.time())
            self._record_due = self._clock.time() + _RECORD_SECONDS

    def _hear_request(self) -> None:
        if self._own_record:
            busy = self._follower is not None and self._follower.in_attempt
            # Under a job, stopping it takes longer than a late look does.
            self._drain.poll(
                _RECORD_SECONDS if busy else polling.save_request(self._me.config.hosts)
            )

    def _mind_controller(self) -> None:
        follower, record = self._follower, self._record
        if self._leader and follower and record and not self._drain.request:
            run = follower.run if follower.in_attempt else None
            self._controller.step(record, run, preempted=self._notice == _PREEMPTED)

    def _keep_limits(self) -> None:
        follower, activity = self._follower, self._logins.activity
        load, printed_at = Load(), 0.0
        if follower:
            load = Load(follower.in_attempt, follower.job_alive, follower.may_stall)
            printed_at = follower.printed_at
        activity.direct(idle=self._idle, job_alive=load.job_alive, printed_at=printed_at)
        drain = self._drain
        load = replace(
            load,
            used_at=activity.used_at,
            saving=not drain.drained,
            uploads=drain.measure(),
            request=drain.request,
        )
        self._watchdog.step(self._known, load, controller_alive=self._controller_alive)

    def _tend_logins(self) -> None:
        logins, leaving = self._logins, self._notice or self._watchdog.reason
        self._direct_drain()
        self._metadata.tell_use(logins.activity.used_at, ongoing=bool(logins.activity.use))
        if record := self._own_record:
            url, now = self._store.location.url(logins.work_folders.prefix), self._clock.time()
            logins.banner.show(motd.words(record, url, logins.work_folders.summary, leaving, now))

    def _direct_drain(self) -> None:
        follower = self._follower
        self._drain.direct(
            allowed=self._own_record is not None,
            ending=self._watchdog.reason,
            notice=self._notice,
            job_alive=follower is not None and follower.job_alive,
            working=follower is not None and follower.working,
        )

    def _beat(self) -> None:
        state, problem = self._service.state() if self._service else ("ready", "")
        self._controller_alive = state == "ready"
        logins, said, now = self._logins, self._said, self._clock.time()
        drain, record = self._drain, self._own_record
        # A write after the end could land in a bucket that `down` is emptying. But `down` does not
        # begin on that while the record lists this machine, whose deletion waits for its answer.
        listed = record and any(each.name == self._me.config.resource for each in record.resources)
        if not (record and listed) or (drain.drained and said and said.drained):
            return
        path = paths.host(self._me.config.resource, self._me.worker)
        if said is None:
            self._recall_use(path)
        news = HostRecord(
            worker=self._me.worker,
            state=state,
            at=now,
            booted_at=self._watchdog.booted_at,
            address=self._me.address,
            problem=problem,
            simulated=self._simulated,
            may_delete=self._watchdog.may_delete,
            limits_heard=record.limits.revision,
            instance=self._me.instance,
            ssh_port=logins.ssh_port,
            use=logins.activity.use,
            used_at=logins.activity.used_at,
            holds_tpu=logins.activity.holds_tpu,
            transferring=self._follower is not None and self._follower.transferring,
            work=logins.work_folders.summary,
            uploads=drain.uploads,
            saved_for=drain.saved_for,
            drained=drain.drained,
        )
        if heartbeat.is_due(said, news, saving=drain.saving):
            write_record(self._store, path, news)
            self._said = news

    def _recall_use(self, path: str) -> None:
        """Or a reboot would turn the hours of use before it into idle ones."""
        with contextlib.suppress(BadRecord):
            if before := read_record(self._store, HostRecord, path):
                self._logins.activity.used_at = max(self._logins.activity.used_at, before.used_at)

    def _serve_runs(self) -> None:
        if self._follower is None and self._runner and (record := self._record):
            first = record.first_run
            self._follower = Follower(self._me, self._store, self._runner, self._clock, first)
        if (follower := self._follower) is None:
            return
        request, run = self._drain.request, follower.run
        asked = f"{request.who} asked to take it down" if request else ""
        # It is announced up to an hour ahead, so it stops no job. But a job may leave for it.
        if follower.just_exited or self._maintenance:
            due = self._metadata.maintenance_due()
            self._maintenance = "its host is due for maintenance" if due else ""
        leaving = self._notice or self._watchdog.reason or asked or self._maintenance
        if self._leader and follower.assignment is None and not leaving:
            self._leader.open(follower.run, follower.attempt)
        follower.step(leaving)
        if self._leader and follower.run != run:
            self._unannounced.append(run)
        if self._leader and follower.assignment:
            self._leader.direct(follower.run, follower.attempt, self._idle)
        while self._unannounced and self._known.record:
            if failure := self._notifier.run_ended(self._known.record, self._unannounced[0]):
                log.warning(failure)
            del self._unannounced[0]
