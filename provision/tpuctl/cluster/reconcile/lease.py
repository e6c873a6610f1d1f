"""Lets one reconciler at a time send creates.

It only prevents contention. Safety comes from the record, which names each resource before it is
created, because no lease can stop a request that is already on its way.
"""

import contextlib
import os
import socket

import psutil

from tpuctl.cluster.reconcile.clock_skew import MAX_SKEW_SECONDS
from tpuctl.config.names import login_name
from tpuctl.errors import TpuctlError
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode
from tpuctl.protocol.bucket.store import PreconditionFailed, Store
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import LeaseRecord
from tpuctl.session import token

DURATION_SECONDS = 60.0


class Lease:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._holder = f"{socket.gethostname()}/{os.getpid()}/{token(8)}"
        self._generation: int | None = None
        self._expires_at = 0.0
        self.other_holder: LeaseRecord | None = None

    @property
    def held(self) -> bool:
        return self._clock.time() < self._expires_at

    def hold(self) -> bool:
        """Acquire or renew the lease. Returns False if another process holds it."""
        now = self._clock.time()
        if now < self._expires_at - DURATION_SECONDS / 2:
            return True
        self._expires_at, self.other_holder = 0.0, None
        stored = self._store.read(paths.LEASE)
        with contextlib.suppress(BadRecord):
            other = decode(LeaseRecord, stored.data, paths.LEASE) if stored else None
            if other and other.holder != self._holder and not _is_expired(other, now):
                self.other_holder = other
                return False
        who = f"{login_name()}@{socket.gethostname()}"
        mine = LeaseRecord(self._holder, who, now + DURATION_SECONDS)
        try:
            expect = stored.generation if stored else 0
            self._generation = self._store.write(paths.LEASE, encode(mine), expect=expect)
        except PreconditionFailed:
            return False
        self._expires_at = mine.expires_at
        return True

    def release(self) -> None:
        generation, self._generation, self._expires_at = self._generation, None, 0.0
        if generation is not None:
            # If this fails, it expires by itself.
            with contextlib.suppress(PreconditionFailed, TpuctlError):
                self._store.delete(paths.LEASE, expect=generation)


def _is_expired(lease: LeaseRecord, now: float) -> bool:
    host, _, rest = lease.holder.partition("/")
    pid = rest.partition("/")[0]
    died_here = host == socket.gethostname() and pid.isdigit() and not psutil.pid_exists(int(pid))
    # One that ends too far ahead is from an earlier tpuctl, on a laptop with a fast clock.
    return died_here or not now < lease.expires_at <= now + DURATION_SECONDS + MAX_SKEW_SECONDS
