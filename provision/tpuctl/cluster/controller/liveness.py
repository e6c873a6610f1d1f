"""Tells a dead host from one that only cannot reach the bucket, and gives up on its slice."""

from tpuctl import errors
from tpuctl.cluster.reconcile.loop import Situation
from tpuctl.protocol.formatting import duration, workers
from tpuctl.protocol.heartbeats import HeartbeatMonitor
from tpuctl.protocol.limits import Activity
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session

DEAD_SECONDS = 300.0
"""Longer than a reboot."""
REPAIR_SECONDS = 1800.0
"""When Google says that it is working on the node, or the hosts' own word cannot be had."""
_ASK_SECONDS = 60.0


class SilenceWatch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._beats = HeartbeatMonitor()
        self._ask_due = 0.0
        self.dead: tuple[str, str] | None = None
        """The name of a TPU that must be replaced, and the reason."""

    def note(self, situation: Situation | None, activity: Activity) -> None:
        record, now = situation.record if situation else None, self._session.clock.time()
        resource, spec = (record.resource("tpu"), record.spec("tpu")) if record else (None, None)
        observation = situation.observations.get(resource.name) if situation and resource else None
        self.dead = None
        if (
            not (record and resource and spec and observation and observation.seen)
            or observation.hosts is None
        ):
            self._beats.forget()
            return
        silences = self._beats.silences(resource.name, spec.hosts, observation.hosts, now)
        patience = DEAD_SECONDS if observation.seen.phase == "ready" else REPAIR_SECONDS
        silent = {worker: seconds for worker, seconds in silences.items() if seconds > patience}
        if silent and activity.busy and resource.phase == "ready" and now >= self._ask_due:
            self._ask_due = now + _ASK_SECONDS
            if dead := self._confirmed(
                ResourceClient(self._session.cloud, record, resource), silent, spec.hosts
            ):
                quiet = duration(min(silent[worker] for worker in dead))
                reason = f"TPU {resource.name} had no heartbeat from {workers(dead)} for {quiet}."
                self.dead = resource.name, reason

    def _confirmed(self, client: ResourceClient, silent: dict[int, float], hosts: int) -> list[int]:
        try:
            alive = client.boot_errors(since=self._session.clock.time() - DEAD_SECONDS)
        except errors.Unavailable:
            return []
        except errors.TpuctlError:
            # With guest attributes off, all hosts falling silent at once looks more like an outage.
            patience = REPAIR_SECONDS if len(silent) == hosts else 0.0
            return [worker for worker, seconds in silent.items() if seconds > patience]
        return [worker for worker in silent if worker not in alive]
