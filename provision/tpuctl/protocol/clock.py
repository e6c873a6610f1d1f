"""Time as a dependency, so that tests can run hours in milliseconds."""

from typing import Protocol


class Clock(Protocol):
    """The `time` module is the real one."""

    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...
