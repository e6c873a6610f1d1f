"""The agent's logic, one step at a time. It never sleeps between steps; its caller does."""

import logging
from dataclasses import replace

from tpuctl.agent.follower import Follower
from tpuctl.agent.leader import Leader
from tpuctl.agent.metadata import Identity, Metadata
from tpuctl.agent.web import Unreachable
from tpuctl.agent.work import Service, Workshop
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import BadRecord
from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HostRecord
from tpuctl.protocol.store import Store, load, publish

# Quick while someone waits for a start or a verdict; slower while the job only runs.
_QUICK, _SLOW = 0.25, 1.0
_RECORD_SECONDS = 3.0
_WRITE_SECONDS = 1.1

log = logging.getLogger(__name__)


class Agent:
    """Give it a workshop on a TPU host, and a service on the controller VM."""

    def __init__(
        self,
        me: Identity,
        metadata: Metadata,
        store: Store,
        clock: Clock,
        *,
        rehearsal: bool,
        workshop: Workshop | None = None,
        service: Service | None = None,
    ) -> None:
        self._me, self._metadata, self._store, self._clock = me, metadata, store, clock
        self._workshop, self._service, self._rehearsal = workshop, service, rehearsal
        self._leader = Leader(me, store, workshop, clock) if workshop and me.worker == 0 else None
        self._follower: Follower | None = None
        self._record: ClusterRecord | None = None
        self._record_due = 0.0
        self._said: HostRecord | None = None

    def step(self) -> float:
        """Do what is due, and return the seconds until the next step."""
        try:
            self._read_record()
            self._beat()
            self._serve_runs()
        except (Unreachable, BadRecord) as error:
            problem = f"cannot use {self._store.location.url()}: {error}"
            log.warning(problem)
            self._metadata.complain(problem)
            return _SLOW
        self._metadata.complain("")
        return _SLOW if self._follower is None or self._follower.running else _QUICK

    @property
    def _wanted(self) -> bool:
        return self._record is not None and self._record.wants(self._me.config.resource)

    def _read_record(self) -> None:
        if self._clock.time() >= self._record_due:
            self._record = load(self._store, ClusterRecord, paths.CLUSTER)
            self._record_due = self._clock.time() + _RECORD_SECONDS

    def _beat(self) -> None:
        # A write after the end could land in a bucket that `down` is emptying.
        if not self._wanted:
            return
        now = self._clock.time()
        state, problem = self._service.state() if self._service else ("ready", "")
        news = HostRecord(self._me.worker, state, now, self._me.address, problem, self._rehearsal)
        if self._said:
            changed = replace(self._said, at=now) != news
            if now < self._said.at + (_WRITE_SECONDS if changed else HEARTBEAT_SECONDS):
                return
        publish(self._store, paths.host(self._me.config.resource, self._me.worker), news)
        self._said = news

    def _serve_runs(self) -> None:
        if self._follower is None and self._workshop and self._record and self._wanted:
            first = self._record.first_run
            self._follower = Follower(self._me, self._store, self._workshop, self._clock, first)
        if (follower := self._follower) is None:
            return
        if not self._wanted:
            follower.interrupt("its slice is being deleted")
        elif self._leader and follower.opening is None:
            self._leader.open(follower.run, follower.attempt)
        follower.step()
        if self._leader and follower.opening:
            self._leader.direct(follower.run, follower.attempt)
