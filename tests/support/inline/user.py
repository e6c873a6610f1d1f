"""A scripted user of an inline host, who also stands in for the activity of its processes.

The files are real, and the agent's own code saves them.
"""

import os
from pathlib import Path

from tpuctl.agent.activity.monitor import ActivityMonitor, Usage
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.machine import USER, Machine
from tpuctl.agent.login.motd import FILE as BANNER
from tpuctl.agent.login.motd import Banner
from tpuctl.agent.login.service import LoginService
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.protocol.clock import Clock


class HostUser:
    def __init__(self, root: Path, clock: Clock) -> None:
        self._root, self._clock = root, clock
        self.stop_working()
        self.work().mkdir(parents=True)

    def stop_working(self) -> None:
        """Set these to play steady work, on the virtual clock."""
        self.cores = self.bytes_per_second = 0.0
        self.typing = self.holds_tpu = self._came_or_left = False
        self._sampled_at = self._clock.time()

    def logged_in_or_out(self) -> bool:
        news, self._came_or_left = self._came_or_left, False
        return news

    def sample(self, *, job_alive: bool) -> Usage:
        seconds, self._sampled_at = self._clock.time() - self._sampled_at, self._clock.time()
        interaction = "typing in a terminal" if self.typing else ""
        return Usage(interaction, self.cores * seconds, self.bytes_per_second * seconds, "python")

    def logins(self, me: Identity, bucket: Bucket) -> LoginService:
        """For a new boot, which no login or process survives."""
        self.stop_working()
        self.meter = bucket.meter
        activity = ActivityMonitor(self._clock, self, lambda: self.holds_tpu)
        work_folders = WorkFolders(Machine(self._root, {}), me, bucket, self._clock)
        return LoginService(activity, work_folders, Banner(self._root))

    def log_in(self, user: str = USER) -> str:
        """Return the part of the banner that the agent writes."""
        self.work(user).mkdir(parents=True, exist_ok=True)
        self._came_or_left = True
        return (self._root / BANNER).read_text(encoding="utf-8")

    def log_out(self) -> None:
        self.typing, self._came_or_left = False, True

    def work(self, user: str = USER) -> Path:
        return self._root / "home" / user / "work"

    def write(self, name: str, text: str, user: str = USER) -> None:
        file = self.work(user) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        os.utime(file, (self._clock.time(),) * 2)

    def texts(self, user: str = USER) -> dict[str, str]:
        work = self.work(user)
        files = (path for path in work.rglob("*") if path.is_file())
        return {f.relative_to(work).as_posix(): f.read_text(encoding="utf-8") for f in files}
