"""Counts uploaded and pending bytes, so that deletions can wait for uploads."""

import contextlib
import threading
from collections.abc import Hashable, Iterator

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.protocol.hosts import Uploads

# Less than this says more about a request's latency than about the link.
_SAMPLE_BYTES = 1_000_000
_TRIES = 3


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[Hashable, int] = {}
        """For each owner, what the count of sent bytes will be when its files are up."""
        self._sent, self._rate = 0, 0.0
        self._unstored: dict[str, int] = {}
        """The bytes sent so far, in all tries, of each object that is not yet stored."""

    def set_pending(self, owner: Hashable, size: int) -> None:
        with self._lock:
            self._pending[owner] = self._sent + size
            if not size:
                del self._pending[owner]

    def add_sent(self, size: int) -> None:
        with self._lock:
            self._sent += size

    def add_part(self, path: str, size: int, *, of: int) -> None:
        """Resending the same bytes does not count as progress, or `down` would wait forever."""
        with self._lock:
            self._unstored[path] = self._unstored.get(path, 0) + size
            if self._unstored[path] <= _TRIES * of:
                self._sent += size

    @contextlib.contextmanager
    def uploading(self, path: str) -> Iterator[None]:
        """Only bucket errors count as a file's retries. A file that has changed starts over."""
        refused = False
        try:
            yield
        except Unreachable:
            refused = True
            raise
        finally:
            if not refused:
                with self._lock:
                    self._unstored.pop(path, None)

    def note_rate(self, size: int, seconds: float) -> None:
        if size >= _SAMPLE_BYTES and seconds > 0:
            self._rate = size / seconds

    def read(self) -> Uploads:
        with self._lock:
            # Only its owner can say that nothing is left.
            pending = sum(max(1, goal - self._sent) for goal in self._pending.values())
            return Uploads(pending, self._sent, round(self._rate))
