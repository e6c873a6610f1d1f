"""The interface between the simulated APIs and whatever runs their machines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from tpuctl.sim.wire import Request, Response

LOOPBACK = "127.0.0.1"

Rights = Literal["user", "admin"]


class SshAuth(Protocol):
    """What a machine's SSH server needs from the guest agent. Safe to call from any thread."""

    def listening(self, port: int) -> None:
        """Record the server's port for this boot."""

    def host_key(self) -> bytes:
        """The seed of the machine's Ed25519 key."""

    def authorize(self, user: str, key: bytes) -> Rights | None:
        """Return the user's rights, or None to deny. `key` is in SSH's wire format."""


@dataclass(frozen=True, eq=False)
class Guest:
    """One machine: a Compute instance, or one host of a TPU node."""

    name: str
    """Unique for the simulator's lifetime, and safe as a folder name."""
    resource: str
    """The name of the node or group that it belongs to, or else of the instance."""
    worker: int
    chips: int
    """Zero on a machine without a TPU."""
    attributes: Mapping[str, str]
    """The instance metadata, `startup-script` included. It changes when the API changes it."""
    metadata: Callable[[Request], Response]
    """Answers as this machine's metadata server. Safe to call from any thread."""
    environment: Mapping[str, str]
    """Variables that point Google's clients at the simulator. They hold no credentials."""
    address: str = LOOPBACK
    """Where its SSH server listens."""
    ssh_auth: SshAuth | None = None
    """Without one it has no SSH server."""


class Hosts(Protocol):
    """Runs machines. Its methods are called without the simulator's lock held."""

    def memory_problem(self, count: int) -> str | None:
        """Return why this computer cannot run `count` more TPU hosts, if so."""

    def boot(self, guest: Guest) -> None:
        """Power the machine on. Its disk survives from an earlier boot."""

    def halt(self, guest: Guest, *, wipe: bool) -> None:
        """Cut the power, and with `wipe` discard the disk. Harmless on a halted machine."""

    def close(self) -> None:
        """Halt and wipe every machine."""
