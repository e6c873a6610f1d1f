"""A host's side of `protocol.saving`: hear a request to save, have it done, and answer."""

from collections.abc import Callable
from dataclasses import replace

from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.hosts import HostConfig, Uploads
from tpuctl.protocol.saving import SaveRequest, read_request

_SAMPLE_SECONDS = 10.0
_URGENT_SECONDS = 2.0
"""Most saves take no longer, and someone is waiting for the answer."""


class Drain:
    def __init__(
        self,
        config: HostConfig,
        store: Store,
        work_folders: WorkFolders,
        read_meter: Callable[[], Uploads],
        clock: Clock,
    ) -> None:
        self._config, self._store, self._work_folders, self._clock = (
            config,
            store,
            work_folders,
            clock,
        )
        self._read_meter = read_meter
        self._request: SaveRequest | None = None
        self.uploads = Uploads()
        self._backlog_began = (clock.time(), 0)
        """When nothing was last pending, and the bytes sent by then."""
        self._ending = self._occasion = ""
        self._working = False
        self._poll_due = self._asked_at = 0.0

    def poll(self, period: float) -> None:
        if self._clock.time() >= self._poll_due:
            self._poll_due = self._clock.time() + period
            self._request = read_request(self._store)

    def direct(
        self, *, allowed: bool, ending: str, notice: str, job_alive: bool, working: bool
    ) -> None:
        """`ending` and `notice` say why tpuctl, or Google, is about to take the machine away."""
        request = self.request
        occasion = (ending or (request.id if request else "")) + notice
        # Each new text brings a new save, and a job can write to ~/work until it exits.
        occasion += " (job alive)" if occasion and job_alive else ""
        if occasion != self._occasion:
            self._occasion, self._asked_at = occasion, self._clock.time()
        self._ending, self._working = ending, working
        self._work_folders.direct(allowed=allowed, leaving=occasion)

    def measure(self) -> Uploads:
        read, now = self._read_meter(), self._clock.time()
        moved_at = now if read.sent_bytes != self.uploads.sent_bytes else self.uploads.moved_at
        if not read.pending_bytes:
            self._backlog_began = (now, read.sent_bytes)
        began, sent = self._backlog_began
        # The meter knows no rate until a first upload has ended, and that one may be the longest.
        so_far = (read.sent_bytes - sent) / (now - began) if now > began + _SAMPLE_SECONDS else 0.0
        rate = read.bytes_per_second or round(so_far)
        self.uploads = replace(read, bytes_per_second=rate, moved_at=moved_at)
        return self.uploads

    @property
    def request(self) -> SaveRequest | None:
        """The one that stands for this machine."""
        request = self._request
        stands = request and request.asks(self._config.resource, self._clock.time())
        return request if stands else None

    @property
    def saving(self) -> bool:
        """It has been asked to save, and has not finished."""
        return bool(self._occasion) and (self._working or not self._work_folders.finished)

    @property
    def urgent(self) -> bool:
        return bool(self._occasion) and self._clock.time() < self._asked_at + _URGENT_SECONDS

    @property
    def saved_for(self) -> str:
        request = self.request
        answers = request and self._occasion.startswith(request.id) and not self.saving
        return request.id if request and answers else ""

    @property
    def drained(self) -> bool:
        return bool(self._ending) and not self.saving
