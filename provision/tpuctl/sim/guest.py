"""The seam between the simulated APIs and whatever plays their machines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from tpuctl.sim.wire import Request, Response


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
    """The instance metadata at boot, `startup-script` included."""
    metadata: Callable[[Request], Response]
    """Answers as this machine's metadata server. Safe to call from any thread."""
    environment: Mapping[str, str]
    """Variables that point Google's clients at the simulator. They hold no credentials."""


class Hosts(Protocol):
    """Plays machines. Its methods are called without the simulator's lock held."""

    def refusal(self, count: int) -> str | None:
        """Say why `count` more TPU hosts cannot be played here, or return None."""

    def boot(self, guest: Guest) -> None:
        """Power the machine on. Its disk survives from an earlier boot."""

    def halt(self, guest: Guest, *, wipe: bool) -> None:
        """Cut the power, and with `wipe` discard the disk. Harmless on a halted machine."""

    def close(self) -> None:
        """Halt and wipe every machine."""
