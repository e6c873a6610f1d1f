"""Says when a job's output is sent: at once while somebody reads it, and otherwise in batches.

Each upload is a class A operation and leaves an object, where a look for readers costs a twelfth.
"""

from tpuctl.agent.logs import Log
from tpuctl.protocol import pace, paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.runs import RunRequest
from tpuctl.protocol.store import Store

_ASK_SECONDS = 3.0


class Courier:
    def __init__(
        self, log: Log, store: Store, request: RunRequest, worker: int, hosts: int, clock: Clock
    ) -> None:
        self._log, self._store, self._clock = log, store, clock
        self._mark = paths.watched(request.number, first=worker == 0)
        self._prompt = pace.prompt_logs(worker, hosts)
        # A stall is judged by what has reached the bucket.
        self._batch = min(pace.BATCH_SECONDS, (request.stall_timeout or float("inf")) / 10)
        self._generation, self._ask_due = 0, 0.0
        self._sent_at = float("-inf")
        # Whoever started the run is most likely still there.
        self._watched_until = clock.time() + pace.WATCHED_SECONDS

    def step(self, *, hurry: bool = False) -> None:
        now = self._clock.time()
        waited = now - self._sent_at
        if not self._log.unsent or waited < min(self._prompt, self._batch):
            return
        if hurry or waited >= self._batch or self._log.has_full_piece or self._watched(now):
            self._sent_at = now
            self._log.ship()

    def _watched(self, now: float) -> bool:
        """By whether the mark has changed, and not by its time, which is a laptop's."""
        if now >= max(self._watched_until, self._ask_due):
            self._ask_due = now + _ASK_SECONDS
            if (mark := self._store.read(self._mark)) and mark.generation != self._generation:
                self._generation, self._watched_until = mark.generation, now + pace.WATCHED_SECONDS
        return now < self._watched_until
