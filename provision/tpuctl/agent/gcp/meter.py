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
        self._sent, self._rate = 0, 0.0

    def set_pending(self, owner: Hashable, size: int) -> None:
        with self._lock:
            self._pending[owner] = size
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
            return Uploads(sum(self._pending.values()), self._sent, round(self._rate))
