"""Works out, from how a job ended, which of its last files may be incomplete."""

from dataclasses import dataclass, field

from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.sync.mid_save.signs import Sign
from tpuctl.agent.sync.mid_save.tracker import Shrunk

_LAST_SECONDS = 10.0
# A writer that is still writing this long after SIGTERM has caught the signal.
SURVIVED_SECONDS = 0.1


@dataclass(frozen=True)
class JobEnd:
    code: int
    at: float
    sigterm_at: float | None = None
    failed_at: float | None = None
    """When it failed, if it failed before being told to stop."""
    killed: bool = False
    open_at_sigterm: Writers = field(default_factory=dict)
    open_at_sigkill: Writers = field(default_factory=dict)
    last_seen_open: Writers = field(default_factory=dict)
    """The only evidence if the agent did not send the signal, as with the OOM killer."""

    @property
    def finished(self) -> bool:
        return self.code == 0 and self.sigterm_at is None

    def clears(self, sign: Sign) -> bool:
        """A job that exits by itself has finished any save that it began on SIGTERM."""
        on_sigterm = self.sigterm_at is not None and sign.began > self.sigterm_at
        return self.finished or (on_sigterm and not self.killed)

    def torn(self) -> Writers:
        """The files that were open when their writer was killed."""
        if self.sigterm_at is None:
            return (self.last_seen_open if self.code > 128 else {}) | self.open_at_sigkill
        at_sigterm = self.open_at_sigterm if self.code else {}
        return dict.fromkeys(at_sigterm, self.sigterm_at + SURVIVED_SECONDS) | self.open_at_sigkill

    def is_truncated(self, shrunk: Shrunk) -> bool:
        """Whether a shrunken file is incomplete. An exception closes a file half-written."""
        if self.failed_at is not None:
            return shrunk.written_at > self.failed_at - _LAST_SECONDS
        # A version that was captured before the signal had been closed, and is not the one cut.
        if self.sigterm_at is None or shrunk.captured_at < self.sigterm_at:
            return False
        was_open = self.open_at_sigterm | (self.last_seen_open if self.code > 128 else {})
        return any(inode == shrunk.inode for inode, _ in was_open)
