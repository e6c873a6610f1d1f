"""Saves this host's files before it is deleted, and reports when that is done.

This is the host's side of `protocol.saving`.
"""

from dataclasses import replace
from typing import NamedTuple

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.drain import SaveRequest, read_request
from tpuctl.protocol.hosts import Uploads

_SAMPLE_SECONDS = 10.0
_URGENT_SECONDS = 2.0
"""Most saves take no longer, and someone is waiting for the answer."""


class _Cause(NamedTuple):
    """Why the host must save. Any change starts a new save."""

    shutdown: str
    request_id: str
    notice: str
    job_alive: bool
    """A job can write to ~/work until it exits."""


class Drain:
    def __init__(
        self, resource: str, bucket: Bucket, work_folders: WorkFolders, clock: Clock
    ) -> None:
        self._resource, self._bucket = resource, bucket
        self._work_folders, self._clock = work_folders, clock
        self._request: SaveRequest | None = None
        self.uploads = Uploads()
        self._backlog_began = (clock.time(), 0)
        """When nothing was last pending, and the bytes sent by then."""
        self._cause: _Cause | None = None
        self._working = False
        self._poll_due = self._asked_at = 0.0

    def poll(self, period: float) -> None:
        if self._clock.time() >= self._poll_due:
            self._poll_due = self._clock.time() + period
            self._request = read_request(self._bucket)

    def update(
        self, *, allowed: bool, shutdown: str, notice: str, job_alive: bool, working: bool
    ) -> None:
        """`shutdown` says why tpuctl is about to delete the machine, and `notice` why Google is."""
        request = self.request
        request_id = request.id if request and not shutdown else ""
        must_save = shutdown or request_id or notice
        cause = _Cause(shutdown, request_id, notice, job_alive) if must_save else None
        if cause != self._cause:
            self._cause, self._asked_at = cause, self._clock.time()
        self._working = working
        self._work_folders.configure(allowed=allowed, leaving=cause)

    def measure(self) -> Uploads:
        read, now = self._bucket.meter.read(), self._clock.time()
        moved_at = now if read.sent_bytes != self.uploads.sent_bytes else self.uploads.moved_at
        if not read.pending_bytes:
            self._backlog_began = (now, read.sent_bytes)
        began, sent = self._backlog_began
        # The meter has no rate until the first upload ends, and that one may be the longest.
        so_far = (read.sent_bytes - sent) / (now - began) if now > began + _SAMPLE_SECONDS else 0.0
        rate = read.bytes_per_second or round(so_far)
        self.uploads = replace(read, bytes_per_second=rate, moved_at=moved_at)
        return self.uploads

    @property
    def request(self) -> SaveRequest | None:
        """The unexpired request for this machine, if there is one."""
        request = self._request
        return request if request and request.covers(self._resource, self._clock.time()) else None

    @property
    def saving(self) -> bool:
        """It has been asked to save, and has not finished."""
        return self._cause is not None and (self._working or not self._work_folders.finished)

    @property
    def urgent(self) -> bool:
        return self._cause is not None and self._clock.time() < self._asked_at + _URGENT_SECONDS

    @property
    def saved_for(self) -> str:
        request, cause = self.request, self._cause
        answered = request and cause and cause.request_id == request.id and not self.saving
        return request.id if request and answered else ""

    @property
    def drained(self) -> bool:
        return bool(self._cause and self._cause.shutdown) and not self.saving
