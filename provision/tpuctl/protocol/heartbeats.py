"""How long each host has been silent, by the listener's own clock and not by the host's."""

from collections.abc import Iterable

from tpuctl.protocol.hosts import HostRecord


class HeartbeatMonitor:
    def __init__(self) -> None:
        self._heard: dict[tuple[str, int], tuple[float | None, float]] = {}
        """Each host's latest heartbeat, and since when it has been seen unchanged."""

    def silences(
        self, resource: str, count: int, hosts: Iterable[HostRecord], now: float
    ) -> dict[int, float]:
        """Take in one listing, and return the seconds of silence of each of `count` workers."""
        beats, before = {host.worker: host.at for host in hosts}, self._heard
        self._heard = {}
        for worker in range(count):
            beat, since = before.get((resource, worker), (None, now))
            latest = beats.get(worker)
            self._heard[resource, worker] = (latest, since if beat == latest else now)
        return {worker: now - since for (_, worker), (_, since) in self._heard.items()}

    def forget(self) -> None:
        """Silence counts only while one can listen, so an outage starts it afresh."""
        self._heard = {}
