"""Says when every user's `~/work` on this machine is restored and saved."""

import logging
import re
from pathlib import Path

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.machine import Machine
from tpuctl.agent.sync.work_copy import Each, WorkCopy
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.work import PERIOD_SECONDS, WorkSummary, total

STEP_SECONDS = 0.25
_AGAIN_SECONDS = 5.0
_USER = re.compile(r"\w[\w.@-]*", re.ASCII)

log = logging.getLogger(__name__)


class Keeper:
    """A thread of its own calls `step`. The agent uses the rest, none of which waits."""

    def __init__(
        self, machine: Machine, me: Identity, bucket: Bucket, clock: Clock, each: Each = map
    ) -> None:
        self._machine, self._bucket, self._clock, self._each = machine, bucket, clock, each
        self.prefix = paths.work(me.worker if me.config.part == "tpu" else None)
        self._copies: dict[str, WorkCopy] = {}
        self._allowed, self._leaving = False, ""
        self._due = 0.0
        self._tried_for = self._saved_for = ""
        self.summary = WorkSummary()

    def direct(self, *, allowed: bool, leaving: str) -> None:
        """`allowed` while the bucket is this cluster's; `leaving` says why the machine is to go."""
        self._allowed, self._leaving = allowed, leaving

    @property
    def holds_files(self) -> bool:
        """Whether a folder had any at the last look, here or from here in the bucket."""
        return bool(self.summary.files) or any(c.holds_files for c in list(self._copies.values()))

    @property
    def finished(self) -> bool:
        """The machine is to go, and a save that began after that was known has ended."""
        return bool(self._leaving) and (self._saved_for == self._leaving or not self._allowed)

    def step(self) -> None:
        if not self._allowed:
            return
        leaving, homes = self._leaving, self._homes()
        # An OS Login user's home appears at the first login, and its files are wanted at once.
        news = leaving != self._tried_for or homes.keys() != self._copies.keys()
        if not news and self._clock.time() < self._due:
            return
        self._tried_for, self._due = leaving, self._clock.time() + _AGAIN_SECONDS
        self._copies = {user: self._copies.get(user) or self._copy(homes[user]) for user in homes}
        synced = [self._sync(user, copy) for user, copy in self._copies.items()]
        self.summary = total(copy.summary for copy in self._copies.values())
        self._saved_for = leaving if all(synced) or not leaving else self._saved_for
        # Whoever is still logged in may write until the machine is gone.
        pause = PERIOD_SECONDS if all(synced) and not leaving else _AGAIN_SECONDS
        self._due = self._clock.time() + pause

    def _sync(self, user: str, copy: WorkCopy) -> bool:
        """False if it should be tried again soon."""
        try:
            copy.sync(lambda: not self._leaving)
        except Unreachable as error:
            log.warning("could not save the work of %s: %s", user, error)
            return False
        except OSError as error:
            log.warning("cannot use the work folder of %s: %s", user, error)
        return True

    def _homes(self) -> dict[str, Path]:
        homes = (self._machine.root / "home").iterdir()
        return {home.name: home for home in homes if _USER.fullmatch(home.name) and home.is_dir()}

    def _copy(self, home: Path) -> WorkCopy:
        state = self._machine.state / "work" / home.name
        return WorkCopy(self._bucket, f"{self.prefix}{home.name}/", home, state, self._each)
