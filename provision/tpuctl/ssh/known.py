"""What earlier logins learned of a slice or a controller. Damage to the file only costs time."""

import contextlib
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl.private import write_privately
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode


@dataclass(frozen=True)
class Pin:
    keys: tuple[str, ...] = ()
    instance: str = ""
    account: str = ""
    user: str = ""
    """The name under which that account last got in."""


@dataclass(frozen=True)
class _Pins:
    resource: str
    hosts: dict[str, Pin] = field(default_factory=dict)


class Known:
    """By machine id, since addresses are reused. A replacement's pins take the old ones' place."""

    def __init__(self, path: Path, resource: str) -> None:
        self.path, self._resource = path, resource
        self._lock, self._changes = threading.Lock(), dict[str, Pin]()
        self._stored = self._read()

    def get(self, machine: str) -> Pin:
        return self._changes.get(machine) or self._stored.get(machine, Pin())

    def pin(self, machine: str, keys: tuple[str, ...], instance: str = "") -> None:
        with self._lock:
            old = self.get(machine)
            self._note(machine, replace(old, keys=keys, instance=instance or old.instance))

    def remember(self, machine: str, account: str, user: str) -> None:
        with self._lock:
            self._note(machine, replace(self.get(machine), account=account, user=user))

    def save(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._changes:
                # Read again, to keep what another command has learned meanwhile.
                self._stored, self._changes = self._read() | self._changes, {}
                write_privately(self.path, encode(_Pins(self._resource, self._stored)))

    def _note(self, machine: str, pin: Pin) -> None:
        if pin != self.get(machine):
            self._changes[machine] = pin

    def _read(self) -> dict[str, Pin]:
        try:
            pins = decode(_Pins, self.path.read_bytes(), str(self.path))
        except (OSError, BadRecord):
            return {}
        return pins.hosts if pins.resource == self._resource else {}
