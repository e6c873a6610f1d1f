"""Measures how long each host has sent no heartbeat, by the reader's clock and not the host's."""

from collections.abc import Iterable

from tpuctl.protocol.hosts import HostRecord


class HeartbeatMonitor:
    def __init__(self) -> None:
        self._last_change: dict[tuple[str, int], tuple[float | None, float]] = {}
        """Each host's latest heartbeat, and since when it has been seen unchanged."""

    def silences(
        self, resource: str, count: int, hosts: Iterable[HostRecord], now: float
    ) -> dict[int, float]:
        """Take in one listing, and return the seconds of silence of each of `count` workers."""
        beats, before = {host.worker: host.at for host in hosts}, self._last_change
        self._last_change = {}
        for worker in range(count):
            beat, since = before.get((resource, worker), (None, now))
            latest = beats.get(worker)
            self._last_change[resource, worker] = (latest, since if beat == latest else now)
        return {worker: now - since for (_, worker), (_, since) in self._last_change.items()}

    def forget(self) -> None:
        """Call after a failed listing, so that an outage does not count as a host's silence."""
        self._last_change = {}
