"""Progress, as values. The library reports it; only the command line prints it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Level = Literal["working", "done", "over", "note", "warning"]


@dataclass(frozen=True)
class Event:
    subject: str
    """What it is about, such as "bucket", "vm", "tpu" or "run"."""
    message: str
    level: Level = "working"
    """A "working" event is shown until its subject is "done", or is cleared by "over"."""


OnEvent = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of callers who do not want progress."""
