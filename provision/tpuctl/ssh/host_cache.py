"""Caches each host's SSH keys and user name on disk. A corrupt file only costs time."""

import contextlib
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl.private_files import write_privately
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode


@dataclass(frozen=True)
class CachedHost:
    keys: tuple[str, ...] = ()
    instance: str = ""
    account: str = ""
    user: str = ""
    """The user name with which that account last logged in."""


@dataclass(frozen=True)
class _CacheFile:
    resource: str
    hosts: dict[str, CachedHost] = field(default_factory=dict)


class HostCache:
    """By host id, because addresses are reused. A replacement slice starts a new file."""

    def __init__(self, path: Path, resource: str) -> None:
        self.path, self._resource = path, resource
        self._lock, self._changes = threading.Lock(), dict[str, CachedHost]()
        self._stored = self._read()

    def get(self, host_id: str) -> CachedHost:
        return self._changes.get(host_id) or self._stored.get(host_id, CachedHost())

    def set_keys(self, host_id: str, keys: tuple[str, ...], instance: str = "") -> None:
        with self._lock:
            old = self.get(host_id)
            self._update(host_id, replace(old, keys=keys, instance=instance or old.instance))

    def set_user(self, host_id: str, account: str, user: str) -> None:
        with self._lock:
            self._update(host_id, replace(self.get(host_id), account=account, user=user))

    def save(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._changes:
                # Read again, to keep what another command has learned meanwhile.
                self._stored, self._changes = self._read() | self._changes, {}
                write_privately(self.path, encode(_CacheFile(self._resource, self._stored)))

    def _update(self, host_id: str, host: CachedHost) -> None:
        if host != self.get(host_id):
            self._changes[host_id] = host

    def _read(self) -> dict[str, CachedHost]:
        try:
            stored = decode(_CacheFile, self.path.read_bytes(), str(self.path))
        except (OSError, BadRecord):
            return {}
        return stored.hosts if stored.resource == self._resource else {}
