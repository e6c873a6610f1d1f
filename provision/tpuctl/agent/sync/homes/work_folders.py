"""Schedules the restoring and saving of each user's `~/work` and home directory."""

import contextlib
import json
import logging
import math
import os
import re
import shutil
import sqlite3
import stat
import time
from collections.abc import Hashable, Iterator
from pathlib import Path

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host import logins
from tpuctl.agent.host.machine import USER, Machine
from tpuctl.agent.host.open_files import Writers, being_written
from tpuctl.agent.sync.homes.mirror import Mirror
from tpuctl.agent.sync.tree import Tree, is_cache, is_excluded_from_home
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.work_summary import PERIOD_SECONDS, WorkSummary, printable_names, total

STEP_SECONDS = 0.25
_RETRY_SECONDS = 5.0
_MAX_SPANS = 1000
_USER = re.compile(r"\w[\w.@-]*", re.ASCII)

log = logging.getLogger(__name__)


def _work_tree(home: Path) -> Tree:
    return Tree(home / "work", home, skip=lambda path, _: is_cache(path))


class RunTimes:
    """When runs were active on this host, so that the mirror leaves out the files they made."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            # A span that an earlier agent left open ended when that agent did.
            spans = [(a, min(b, time.time())) for a, b in json.loads(file.read_bytes())]
        except (OSError, ValueError, TypeError):
            spans = []
        self._spans: list[tuple[float, float]] = spans

    def changed_in_run(self, status: os.stat_result) -> bool:
        for began, ended in reversed(self._spans):
            if status.st_ctime >= began:
                return status.st_ctime <= ended
        return False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        earlier, began = self._spans[-_MAX_SPANS:], time.time()
        self._store([*earlier, (began, math.inf)])
        try:
            yield
        finally:
            self._store([*earlier, (began, time.time())])

    def _store(self, spans: list[tuple[float, float]]) -> None:
        self._spans = spans
        with contextlib.suppress(OSError):
            self._file.write_text(json.dumps(spans))


class WorkFolders:
    """`step` runs in its own thread. The other methods never wait for the bucket."""

    def __init__(self, machine: Machine, me: Identity, bucket: Bucket, clock: Clock) -> None:
        self._machine, self._bucket, self._clock = machine, bucket, clock
        on_tpu = me.config.role == "tpu"
        place = (slice_index(me.config.slice_id), me.worker) if on_tpu else (0, None)
        self._adopted = me.config.provisioner == "adopted"
        self.prefix, self._home_prefix = paths.work(*place), paths.home(*place)
        # Removing a hard link changes its file's ctime, which must fall in the run that made it.
        shutil.rmtree(machine.pins, ignore_errors=True)
        self.run_times = RunTimes(machine.state / "run-times.json")
        self._mirrors: dict[Path, list[Mirror]] = {}
        self.restored = False
        """Whether the files that earlier machines saved are back, so that a job can use them."""
        self._allowed, self._due = False, 0.0
        self._leaving: Hashable = None
        self._tried_for: Hashable = None
        self._saved_for: Hashable = None
        self.summary = WorkSummary()

    def configure(self, *, allowed: bool, leaving: Hashable) -> None:
        """`allowed` is true while this cluster owns the bucket.

        `leaving` is set when the machine is about to be deleted. Each new value starts a new save.
        """
        self._allowed, self._leaving = allowed, leaving

    @property
    def finished(self) -> bool:
        """Whether a save that began after the latest `leaving` has completed."""
        return bool(self._leaving) and (self._saved_for == self._leaving or not self._allowed)

    @property
    def all_saved(self) -> bool:
        """Whether the latest save before leaving has completed, and left out nothing."""
        return self._saved_for is not None and self.finished and not self.summary.left_out

    def written_since(self, moment: float) -> bool:
        """Whether a file in the jobs' `~/work` has changed. It reads the whole folder if not."""
        with contextlib.suppress(OSError):
            found = (status for _, status in _work_tree(self._machine.home).scan())
            return any(each.st_ctime >= moment and not stat.S_ISDIR(each.st_mode) for each in found)
        return False

    def step(self) -> None:
        if not self._allowed:
            return
        leaving, homes = self._leaving, self._homes()
        # An OS Login user's home appears at the first login, and its files are wanted at once.
        urgent = leaving != self._tried_for or homes != self._mirrors.keys()
        if not urgent and self._clock.time() < self._due:
            return
        self._tried_for, self._due = leaving, self._clock.time() + _RETRY_SECONDS
        self._mirrors = {
            home: self._mirrors.get(home) or self._open(home) for home in sorted(homes)
        }
        mirrors: list[Mirror] = []
        for home, (work, rest) in self._mirrors.items():
            # Every login creates ~/work, so a home without it came with the image.
            mirrors += (work, rest) if os.path.lexists(home / "work") else (work,)
        synced = all([self._sync(mirror) for mirror in mirrors])  # noqa: C419 (no short-circuit)
        self.summary = total(mirror.summary for mirror in mirrors)
        self.restored = self.restored or synced
        self._saved_for = leaving if synced or not leaving else self._saved_for
        # Whoever is still logged in may write until the machine is gone.
        pause = PERIOD_SECONDS if synced and not leaving else _RETRY_SECONDS
        self._due = self._clock.time() + pause

    def _sync(self, mirror: Mirror) -> bool:
        """False if it should be tried again soon."""
        try:
            mirror.sync(self._writers, lambda: bool(self._leaving))
        except Unreachable as error:
            log.warning("could not save %s: %s", mirror.root, error)
            return False
        except (OSError, sqlite3.Error) as error:
            log.warning("cannot use %s: %s", mirror.root, error)
            mirror.summary = WorkSummary(
                left_out=1, biggest=printable_names([f"{mirror.root} ({error})"])
            )
        return True

    def _writers(self) -> Writers:
        return being_written(self._machine.root / "home")

    def _homes(self) -> set[Path]:
        # On an adopted host the other homes are not ours to read, or to restore into.
        homes = [self._machine.home] if self._adopted else (self._machine.root / "home").iterdir()
        return {home for home in homes if _USER.fullmatch(home.name) and home.is_dir()}

    def _open(self, home: Path) -> list[Mirror]:
        state, runs_jobs = self._machine.state / "work" / home.name, home.name == USER

        def outside(path: str, _: bool) -> bool:
            return is_excluded_from_home(path) or (runs_jobs and path == "run")

        work = _work_tree(home)
        rest = Tree(home, home, skip=outside, group=logins.group_id() if runs_jobs else None)
        bucket, clock = self._bucket, self._clock
        work_prefix, home_prefix = self.prefix, self._home_prefix
        in_run = self.run_times.changed_in_run if runs_jobs else None
        return [
            Mirror(bucket, f"{work_prefix}{home.name}/", work, state / "work", clock),
            Mirror(bucket, f"{home_prefix}{home.name}/", rest, state / "home", clock, in_run),
        ]
