"""Counts the bytes of files on their way to the bucket, for the limits that wait for them."""

import threading
from collections.abc import Hashable

from tpuctl.protocol.hosts import Uploads

# Less than this says more about a request's latency than about the link.
_SAMPLE_BYTES = 1_000_000


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[Hashable, int] = {}
        """For each owner, what the count of sent bytes will be when its files are up."""
        self._sent, self._rate = 0, 0.0

    def set_pending(self, owner: Hashable, size: int) -> None:
        with self._lock:
            self._pending[owner] = self._sent + size
            if not size:
                del self._pending[owner]

    def add_sent(self, size: int) -> None:
        with self._lock:
            self._sent += size

    def note_rate(self, size: int, seconds: float) -> None:
        if size >= _SAMPLE_BYTES and seconds > 0:
            self._rate = size / seconds

    def read(self) -> Uploads:
        with self._lock:
            # Only its owner can say that nothing is left.
            pending = sum(max(1, goal - self._sent) for goal in self._pending.values())
            return Uploads(pending, self._sent, round(self._rate))
