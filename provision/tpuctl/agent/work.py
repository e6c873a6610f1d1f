"""What the agent's logic needs from the machine. Simulated inline hosts bring their own."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tpuctl.protocol.runs import Exit, RunRequest, Start


@dataclass(frozen=True)
class Progress:
    prepared: bool = False
    exit: Exit | None = None
    saved: bool = False
    """Its logs and files are in the bucket, and none of its processes is left."""


class Work(Protocol):
    """One attempt on this host. It prepares as soon as it is made, and no method blocks."""

    def progress(self) -> Progress: ...

    def start(self, start: Start) -> None: ...

    def stop(self, *, grace: float, interruption: str = "") -> None:
        """End it within `grace` seconds. `interruption` says why, if worker 0 did not order it."""


class Workshop(Protocol):
    def begin(self, request: RunRequest, attempt: int) -> Work: ...

    def salvage(self, request: RunRequest, attempt: int) -> bool:
        """Save the log of an attempt that an earlier agent began here. False if none did."""

    def free_port(self) -> int: ...


class Service(Protocol):
    """The controller program, which the agent on the controller VM installs and keeps alive."""

    def state(self) -> tuple[Literal["installing", "ready", "failed"], str]:
        """Its state, and the problem if there is one."""
