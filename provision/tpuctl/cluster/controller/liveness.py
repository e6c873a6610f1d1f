"""Detects dead hosts, and tells them apart from hosts that only cannot reach the bucket."""

from tpuctl import errors
from tpuctl.cluster.reconcile.loop import StepResult
from tpuctl.protocol.formatting import duration, workers
from tpuctl.protocol.heartbeat_monitor import HeartbeatMonitor
from tpuctl.protocol.limits import Activity
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session

DEAD_SECONDS = 300.0
"""Longer than a reboot."""
REPAIR_SECONDS = 1800.0
"""When Google says that it is working on the node, or guest attributes cannot be read."""
_CHECK_SECONDS = 60.0


class LivenessMonitor:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._heartbeats = HeartbeatMonitor()
        self._next_check = 0.0
        self.dead: tuple[str, str] | None = None
        """The name of a TPU that must be replaced, and the reason."""

    def update(self, result: StepResult | None, activity: Activity) -> None:
        record, now = result.record if result else None, self._session.clock.time()
        resource, spec = (record.resource("tpu"), record.spec("tpu")) if record else (None, None)
        observation = result.observations.get(resource.name) if result and resource else None
        self.dead = None
        seen, hosts = (observation.seen, observation.hosts) if observation else (None, None)
        if not (record and resource and spec and seen) or hosts is None:
            self._heartbeats.forget()
            return
        silences = self._heartbeats.silences(resource.name, spec.hosts, hosts, now)
        timeout = DEAD_SECONDS if seen.phase == "ready" else REPAIR_SECONDS
        silent = {worker: seconds for worker, seconds in silences.items() if seconds > timeout}
        if silent and activity.busy and resource.phase == "ready" and now >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            client = ResourceClient(self._session.cloud, record, resource)
            if dead := self._dead_workers(client, silent, spec.hosts):
                quiet = duration(min(silent[worker] for worker in dead))
                reason = f"TPU {resource.name} had no heartbeat from {workers(dead)} for {quiet}."
                self.dead = resource.name, reason

    def _dead_workers(
        self, client: ResourceClient, silent: dict[int, float], hosts: int
    ) -> list[int]:
        try:
            alive = client.boot_errors(since=self._session.clock.time() - DEAD_SECONDS)
        except errors.Unavailable:
            return []
        except errors.TpuctlError:
            # With guest attributes off, no heartbeat from any host is more likely an outage.
            timeout = REPAIR_SECONDS if len(silent) == hosts else 0.0
            return [worker for worker, seconds in silent.items() if seconds > timeout]
        return [worker for worker in silent if worker not in alive]
