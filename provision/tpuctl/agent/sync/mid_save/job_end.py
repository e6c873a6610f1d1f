"""What the way in which a job ended says about the files that it wrote last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.run.process.command import Ending
from tpuctl.agent.sync.mid_save.signs import Sign
from tpuctl.agent.sync.mid_save.tracker import Shrunk

_LAST_SECONDS = 10.0
# A writer that is still at it this long after SIGTERM has caught the signal.
SURVIVED_SECONDS = 0.1


@dataclass(frozen=True)
class JobEnd:
    code: int
    at: float
    sigterm_at: float | None = None
    failed_at: float | None = None
    """When it failed, if it did so unasked."""
    killed: bool = False
    open_at_sigterm: Writers = field(default_factory=dict)
    open_at_sigkill: Writers = field(default_factory=dict)
    last_seen_open: Writers = field(default_factory=dict)
    """All that there is to go by when the signal was not ours, as for lack of memory."""

    @classmethod
    def of(cls, ending: Ending, looks: Sequence[tuple[float, Writers]]) -> "JobEnd":
        """`looks` has what was open just before each signal that we sent, with the time."""
        at_sigterm = [found for at, found in looks if at <= (ending.sigterm_at or 0.0)][-1:]
        at_sigkill = (found for _, found in looks if not any(found is each for each in at_sigterm))
        return cls(
            *(ending.code, ending.at, ending.sigterm_at, ending.failed_at, ending.killed),
            open_at_sigterm=next(iter(at_sigterm), {}),
            open_at_sigkill={file: math.inf for found in at_sigkill for file in found},
        )

    @property
    def finished(self) -> bool:
        return self.code == 0 and self.sigterm_at is None

    def clears(self, sign: Sign) -> bool:
        """A job that leaves by itself has finished a save that it began on SIGTERM."""
        on_sigterm = self.sigterm_at is not None and sign.began > self.sigterm_at
        return self.finished or (on_sigterm and not self.killed)

    def torn(self) -> Writers:
        """The files that were open when their writer was killed."""
        if self.sigterm_at is None:
            return (self.last_seen_open if self.code > 128 else {}) | self.open_at_sigkill
        at_sigterm = self.open_at_sigterm if self.code else {}
        return dict.fromkeys(at_sigterm, self.sigterm_at + SURVIVED_SECONDS) | self.open_at_sigkill

    def cut_short(self, shrunk: Shrunk) -> bool:
        """For a file that is smaller than its predecessor: an exception closes it half-written."""
        if self.failed_at is not None:
            return shrunk.written_at > self.failed_at - _LAST_SECONDS
        # A version that was captured before the signal had been closed, and is not the one cut.
        if self.sigterm_at is None or shrunk.captured_at < self.sigterm_at:
            return False
        was_open = self.open_at_sigterm | (self.last_seen_open if self.code > 128 else {})
        return any(inode == shrunk.inode for inode, _ in was_open)
