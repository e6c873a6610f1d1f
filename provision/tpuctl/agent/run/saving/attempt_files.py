"""Restores an attempt's folders on one host from the last snapshot, and sets up their saving."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import PurePath

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host import logins
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.run import frameworks
from tpuctl.agent.run.saving.container_files import ContainerFiles
from tpuctl.agent.run.saving.run_folders import RunFolders
from tpuctl.agent.run.workspace import Workspace
from tpuctl.agent.sync.folder import Folder
from tpuctl.agent.sync.mid_save.job_end import JobEnd
from tpuctl.agent.sync.mid_save.renames import Inotify
from tpuctl.agent.sync.snapshots.personal_files import PersonalFiles
from tpuctl.agent.sync.snapshots.restore import Restore, agree_on_base
from tpuctl.agent.sync.snapshots.saver import Saver
from tpuctl.agent.sync.snapshots.writer import SnapshotWriter
from tpuctl.agent.sync.tree import Tree
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import read_record
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.runs.records import Verdict
from tpuctl.protocol.snapshots.manifests import (
    CHECKPOINTS,
    CONTAINER,
    HOME,
    OLD_WORKDIR_PREFIX,
    OUTPUTS,
    WORKDIR,
    Listing,
    Manifest,
)
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.protocol.work_summary import name_list

_BEFORE_SETUP = (CHECKPOINTS, OUTPUTS)
_WORKING = (WORKDIR, CONTAINER)
_TITLES = {
    CHECKPOINTS: "checkpoint folder",
    OUTPUTS: "output folder",
    WORKDIR: "working directory",
    CONTAINER: "container",
}
# Errors about an existing path, but not lines that report resuming from one.
_EXISTS = re.compile(r"(?i)^(?!.*(resuming|skipping|loading)).*((?<!\.)exists|not empty|overwrit)")
# A manifest travels in an object's metadata, which Google limits to 8 KiB.
_MAX_OLD_WORKDIRS, _MAX_NAMES = 16, 5000


class AttemptFiles:
    """Each method is safe to retry after an error from the bucket."""

    def __init__(
        self,
        space: Workspace,
        bucket: Bucket,
        clock: Clock,
        say: Callable[[str], None],
        changed_in_run: Callable[[os.stat_result], bool] = lambda _: True,
    ) -> None:
        self._space, self._bucket, self._clock = space, bucket, clock
        self._say, self._layout = say, RunFolders(space)
        hosts = range(space.me.config.hosts)
        self._hosts = sum(frameworks.runs_on(space.request.framework, each) for each in hosts)
        self._folders: dict[str, Folder] = {}
        self._personal = PersonalFiles(Tree(space.machine.home, space.machine.home), changed_in_run)
        self._restore: Restore | None = None
        self._saver: Saver | None = None
        self._first, self.inotify = 1, Inotify()
        self._restored_names = set[str]()
        self._prefetched = space.pins / "prefetched"
        self.restore_seconds, self._began = 0.0, time.time()

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Count the time as spent waiting for saved files, and not on setup."""
        began = self._clock.time()
        try:
            yield
        finally:
            self.restore_seconds += self._clock.time() - began

    def restore_before_setup(
        self, secrets: Sequence[str], stopped: Callable[[], bool] = lambda: False
    ) -> None:
        space, bucket, run = self._space, self._bucket, self._space.request.number
        self._folders = self._folders or self._layout.open(bucket, secrets, self._clock)
        if space.attempt == 1 and not space.request.resumes:
            return
        saved = SavedRun(bucket, run)
        base = agree_on_base(bucket, saved, run, space.attempt)
        if base.number and not saved.find(base.attempt, base.number):
            saved = SavedRun(bucket, run)
        self._first, snapshot = base.first, saved.find(base.attempt, base.number)
        if snapshot:
            place, roots = (space.me.worker, self._hosts), self._layout.roots
            self._restore = Restore(bucket, saved, snapshot, place, roots, self._personal, stopped)
            self._restore.note_edits_in_home()
            for name in _BEFORE_SETUP:
                self._restore.into(name, self._folders[name])
        if saved.newest and saved.newest.mid_save:
            instead = "an earlier one was restored" if snapshot else "the job starts from scratch"
            self._say(f"the latest snapshot is incomplete ({saved.newest.mid_save}), so {instead}")
        elif not snapshot:
            self._say("no snapshot had been stored yet, so there are no files to restore")

    def prefetch(self) -> None:
        """Between the two restores, download what the second will need."""
        if self._restore:
            working = (WORKDIR,) * self._space.request.restore_workdir
            self._restore.prefetch((*working, HOME), self._prefetched)

    def add_container(self, files: ContainerFiles, secrets: Sequence[str]) -> None:
        folder = self._layout.open_container(files, self._bucket, secrets, self._clock)
        self._folders[CONTAINER] = folder

    def restore_after_setup(self, writers: Callable[[], Writers]) -> Saver:
        """Restore the job's files over its code. The result is the baseline for snapshots."""
        space, restore = self._space, self._restore
        clean = restore is not None and self._starts_clean()
        for name, folder in self._folders.items():
            if restore and name not in _BEFORE_SETUP and not (clean and name in _WORKING):
                with self.timed():
                    restore.into(name, folder)
        shutil.rmtree(self._prefetched, ignore_errors=True)
        self._report_restored()
        for name, folder in self._folders.items():
            if name in (*_WORKING, HOME):
                folder.set_shipped_baseline(partial(self._is_shipped, name))
            else:
                folder.set_baseline()
        start = Manifest(
            *(space.attempt, self._first, space.me.worker, self._hosts, self._clock.time()),
            listings=self._old_workdirs(clean),
            written=restore.snapshot.written if restore else 0,
        )
        run, bucket, clock = space.request.number, self._bucket, self._clock
        writer = SnapshotWriter(bucket, run, start, self._folders, clock, self.inotify)
        self._saver = Saver(bucket, writer, clock, self._say, writers)
        return self._saver

    def save_final(self, end: JobEnd) -> tuple[str, ...]:
        """Store the final snapshot, and return the files that could not be saved."""
        unsaved = self._saver.finish(end) if self._saver else ()
        if (patterns := self._layout.missing_outputs()) and self._space.me.worker == 0:
            self._say(f"`outputs` matched nothing on worker 0: {', '.join(map(str, patterns))}")
        return unsaved

    def in_the_way(self, output: str) -> str:
        """The restored path that a failed job's last lines complain of, as `mkdir out` would."""
        for line in filter(_EXISTS.search, output.strip().splitlines()[-3:]):
            for word in re.findall(r"[\w.@=+~/-]+", line):
                if word.rstrip("./").rpartition("/")[2] in self._restored_names:
                    return str(word)
        return ""

    def close(self) -> None:
        self.inotify.close()
        if self._saver:
            self._saver.close()
        for folder in self._folders.values():
            folder.close()

    def _is_shipped(self, name: str, path: str, status: os.stat_result) -> bool:
        """False for what a login has added to the run's folders, which nothing else would save."""
        if name == HOME and self._personal.was_renamed(path):
            return False
        if name == CONTAINER or not logins.made_by_login(status) or status.st_ctime < self._began:
            return True
        above = (self._folders[name].tree.status(str(p)) for p in list(PurePath(path).parents)[:-1])
        return name == HOME and all(each and logins.made_by_login(each) for each in above)

    def _starts_clean(self) -> bool:
        space = self._space
        if not space.request.restore_workdir:
            return True
        path = paths.command(space.request.number, space.attempt - 1, "verdict")
        verdict = read_record(self._bucket, Verdict, path)
        if verdict and verdict.in_the_way:
            self._say(
                "starting with a clean working directory, because the job failed when it found the "
                f"restored {verdict.in_the_way}. `tpuctl fetch` still downloads the earlier files"
            )
        return bool(verdict and verdict.in_the_way)

    def _old_workdirs(self, clean: bool) -> dict[str, Listing]:
        """Keep listing the working directorys that are not restored, as they may hold results."""
        kept: dict[str, Listing] = {}
        for manifest in self._restore.snapshot.manifests if self._restore else ():
            if manifest.rank % self._hosts == self._space.me.worker:
                listings = manifest.listings
                kept |= {n: listings[n] for n in listings if n.startswith(OLD_WORKDIR_PREFIX)}
                for name, end in zip(_WORKING, ("", "c"), strict=True) if clean else ():
                    if (old := listings.get(name)) and old.files:
                        kept[f"{OLD_WORKDIR_PREFIX}{manifest.attempt}/{manifest.rank}{end}"] = old
        return dict(list(kept.items())[-_MAX_OLD_WORKDIRS:])

    def _report_restored(self) -> None:
        found = []
        for name, folder in self._folders.items():
            tops = dict[str, None]()
            for path in (row.item.path for row in folder.index.rows() if row.stamp):
                if len(tops) < _MAX_NAMES:
                    tops[path.partition("/")[0]] = None
                if name in _WORKING and len(self._restored_names) < _MAX_NAMES:
                    self._restored_names.add(path.rpartition("/")[2])
            if tops:
                title = _TITLES.get(name, "home directory or elsewhere")
                found.append(f"{name_list(list(tops))} in the {title}")
        if names := sorted(self._personal.renamed):
            self._say(f"files of yours in the home were in the way, and are now {name_list(names)}")
        if (restore := self._restore) and found:
            age = duration(self._clock.time() - restore.snapshot.at)
            self._say(f"restored from the bucket, as of {age} ago: {'; '.join(found)}")
            if restore.snapshot.partial:
                self._say("that snapshot has only the checkpoint folder, so other files are older")
            if held := [name for each in restore.snapshot.manifests for name in each.held]:
                self._say(f"older or missing (still being written at the time): {name_list(held)}")
            if restore.overridden:
                self._say(
                    f"not restored, because your code has files of the same name: "
                    f"{name_list(restore.overridden)}. To resume from the saved ones, remove "
                    "yours from the job's folder and run again"
                )
            if restore.own_only:
                self._say("restored only this host's files: those of all hosts do not fit its disk")
