"""Notices when no host of an attempt has printed anything for too long."""

from tpuctl.protocol import paths
from tpuctl.protocol.store import Store

# Looks are counted, not seconds, so that an outage of the bucket is not taken for a stall.
_LOOKS = 5


class StallWatch:
    def __init__(self, store: Store, run: int, attempt: int, hosts: int, timeout: float) -> None:
        self._store, self._run, self._attempt = store, run, attempt
        self._offsets = [0] * hosts
        self._interval = timeout / _LOOKS
        self._due = 0.0
        self._quiet_looks = -1

    def stalled(self, now: float) -> bool:
        if now >= self._due:
            others = range(1, len(self._offsets))
            heard = self._printed(0) or sum(map(self._printed, others)) > 0
            self._quiet_looks = 0 if heard else self._quiet_looks + 1
            self._due = now + self._interval
        return self._quiet_looks >= _LOOKS

    def _printed(self, worker: int) -> bool:
        place = (self._run, self._attempt, worker)
        start = paths.log_chunk(*place, self._offsets[worker])
        news = sum(entry.size for entry in self._store.entries(paths.log(*place), start=start))
        self._offsets[worker] += news
        return news > 0
