"""Saves an attempt's folders on one host: each snapshot when it is due, and the final one."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.run.folders import RunFolders
from tpuctl.agent.run.workspace import Workspace
from tpuctl.agent.sync.mid_save.job_end import SURVIVED_SECONDS, JobEnd
from tpuctl.agent.sync.snapshots.prune import KEPT, prune
from tpuctl.agent.sync.snapshots.schedule import POLL_SECONDS, Pace, Schedule
from tpuctl.agent.sync.snapshots.writer import Snapshots
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.manifests import (
    CHECKPOINTS,
    MID_SAVE_TIMEOUT_SECONDS,
    WORKDIR,
    Manifest,
)
from tpuctl.protocol.work import name_list, printable_names

# How long the checkpoint folder waits for the others. Nobody knows how long a notice will last.
_PATIENCE_SECONDS, _HURRY_SECONDS = 600.0, 2.0
# A killed writer's files are closed a moment before its job is seen to have ended.
_DYING_SECONDS = 0.25
_PRUNE_SECONDS = 10.0
_LARGE_WORKDIR_BYTES = 10 * 10**9

log = logging.getLogger(__name__)


class Saver:
    """One thread calls `step`, and then `finish`. Any may call the methods above those."""

    def __init__(
        self,
        space: Workspace,
        bucket: Bucket,
        layout: RunFolders,
        snapshots: Snapshots,
        clock: Clock,
        pool: Executor | None,
        say: Callable[[str], None],
        writers: Callable[[], Writers],
    ) -> None:
        self._bucket, self._clock, self._pool, self._say = bucket, clock, pool, say
        self._run, self._layout, self._snapshots = space.request.number, layout, snapshots
        start = self._published = snapshots.manifest
        self._first, self._find_writers = start.number, writers
        self._others = [name for name in snapshots.folders if name != CHECKPOINTS]
        self._pace = Pace(clock)
        self._schedule = Schedule(bucket, self._run, start.attempt, start.rank, start.hosts, clock)
        self._instant: float | None = None
        self._taken = False
        """A snapshot has been captured, and is on its way."""
        self._hurried_at, self._halted, self._ended = float("inf"), False, False
        self._last_open: Writers = {}
        self._signalled: Writers = {}
        self._pruning: Iterator[None] | None = None
        # The others only look whether worker 0 has finished, and left it to them.
        self._prune_seconds = _PATIENCE_SECONDS if start.rank else _PRUNE_SECONDS
        self._prune_due = clock.time() + self._prune_seconds if start.rank else 0.0
        self._pruned = start.number
        self._cost, self._said = 0.0, set[str]()
        self.withheld: tuple[str, ...] = ()
        """The first few files that were left out for holding a key or a secret."""

    def hurry(self) -> None:
        """The host is about to go."""
        self._hurried_at = min(self._hurried_at, self._clock.time())

    def before_signal(self) -> Writers:
        """Return what the job has open. If its writer dies, such a file only seems closed."""
        found = self._find_writers()
        self._signalled = self._signalled | dict.fromkeys(
            found, self._clock.time() + 2 * SURVIVED_SECONDS
        )
        return found

    def halt(self) -> None:
        """The job has ended, so only its final snapshot matters now."""
        self._halted = True

    def step(self, alive: Callable[[], bool] = lambda: True) -> float:
        """Return the seconds until the next step. One that raises can be repeated."""
        try:
            if not self._taken:
                if self._instant is None:
                    self._instant = self._next_instant()
                if self._instant is None:
                    return 0.05 if self._prune_some() else POLL_SECONDS
                if (wait := self._instant - self._clock.time()) > 0:
                    return wait
                self._capture(self._instant, self._writers)
                self._clock.sleep(_DYING_SECONDS)
                self._taken = alive() and not self._halted
            if self._taken:
                self._store(lambda: self._halted)
            return POLL_SECONDS / 4
        finally:
            self._report_pending()

    def finish(self, ending: JobEnd) -> tuple[str, ...]:
        """Store the final snapshot, and return what it lacks. One that raises can be repeated."""
        snapshots = self._snapshots
        ending = replace(ending, last_seen_open=self._last_open)
        # The final one may turn out to be in mid-save, which this one is older than.
        if self._taken and not ending.finished:
            self._store(lambda: False)
        if not self._ended:
            self._taken = False
            self._capture(ending.at, ending.torn, afresh=True)
            self._ended = True
        snapshots.upload([CHECKPOINTS], lambda: False)
        if not snapshots.upload(self._others, self._overdue()):
            snapshots.commit([CHECKPOINTS])
            self._tell(snapshots.publish(ending))
            snapshots.upload(self._others, lambda: False)
        snapshots.commit(list(snapshots.folders))
        self._tell(snapshots.publish(ending))
        return self._last_words()

    def tidy(self) -> None:
        """After `finish`, if there is time."""
        deadline, self._prune_due = self._clock.time() + _PRUNE_SECONDS, 0.0
        if self._hurried_at == float("inf") and self._published.rank == 0:
            self._pruned = 0
            while self._clock.time() < deadline and self._prune_some():
                pass

    def close(self) -> None:
        self._bucket.meter.set_pending(self, 0)

    def _writers(self) -> Writers:
        self._last_open = self._find_writers()
        return self._signalled | self._last_open

    def _next_instant(self) -> float | None:
        snapshots, now = self._snapshots, self._clock.time()
        folders, hurry = snapshots.folders.values(), now >= self._hurried_at
        for folder in folders:
            folder.poll(self._writers, now=hurry)
        news, said, judged = (
            {folder.news for folder in folders},
            self._published,
            snapshots.judged(later=now),
        )
        lapsed = (said.mid_save and not judged.mid_save) or (said.deleted and not judged.deleted)
        # Only all the manifests together show whether hosts were a save apart.
        lapsed = lapsed or (
            said.hosts > 1 and said.at < snapshots.last_write + MID_SAVE_TIMEOUT_SECONDS < now
        )
        wanted = self._pace.wants(
            files="files" in news or bool(lapsed) or said.partial,
            logs="logs" in news,
            settled=all(folder.settled for folder in folders),
            hurry=hurry,
        )
        number = snapshots.manifest.number
        return self._schedule.instant(number, first=number == self._first, wanted=wanted)

    def _capture(self, at: float, writers: Callable[[], Writers], *, afresh: bool = False) -> None:
        began = time.thread_time()
        self._snapshots.capture(at, writers, afresh=afresh)
        self._cost = time.thread_time() - began
        self._report_pending()

    def _store(self, pause: Callable[[], bool]) -> None:
        snapshots = self._snapshots
        if not snapshots.upload([CHECKPOINTS], pause):
            return
        overdue = self._overdue()
        whole = snapshots.upload(self._others, lambda: pause() or overdue())
        if pause() and not whole:
            return
        snapshots.commit(list(snapshots.folders) if whole else [CHECKPOINTS])
        self._tell(snapshots.publish())
        snapshots.advance()
        self._pace.taken(self._cost, self._clock.time() - snapshots.manifest.at)
        self._instant, self._taken = None, False

    def _overdue(self) -> Callable[[], bool]:
        began = self._clock.time()
        return lambda: (
            self._clock.time()
            > min(began + _PATIENCE_SECONDS, max(began, self._hurried_at) + _HURRY_SECONDS)
        )

    def _prune_some(self) -> bool:
        """A little at a time, so that no snapshot waits for it. Returns whether there is more."""
        manifest, now = self._snapshots.manifest, self._clock.time()
        # A first attempt has no fragments of others to clear away.
        enough = manifest.number > KEPT + 1 or manifest.attempt > 1
        due = enough and manifest.number > self._pruned and now >= self._prune_due
        if self._pruning is None and due and now < self._hurried_at:
            self._pruned = manifest.number
            self._pruning = prune(
                self._bucket, self._run, manifest.attempt, manifest.rank, self._pool
            )
        if pruning := self._pruning:
            began, self._pruning = time.thread_time(), None
            self._pruning = pruning if next(pruning, "done") is None else None
            spent = 100 * (time.thread_time() - began)
            self._prune_due = max(self._prune_due, now + self._prune_seconds) + spent
        return self._pruning is not None

    def _report_pending(self) -> None:
        self._bucket.meter.set_pending(self, self._snapshots.pending_bytes)

    def _tell(self, manifest: Manifest) -> None:
        self._published = manifest
        if manifest.partial and manifest.listings[CHECKPOINTS].files:
            self._once(
                "the checkpoint folder was saved alone, as the other folders are still uploading"
            )
        if manifest.listings[WORKDIR].bytes > _LARGE_WORKDIR_BYTES:
            self._once(
                "the job has put over 10 GB in its working folder, and all of it is being saved. "
                "To leave data out, list it in .tpuctlignore or keep it in /tmp"
            )
        for folder in self._snapshots.folders.values():
            if failed := folder.capture.failed:
                self._once(f"could not save {name_list(list(failed))}")
            if names := folder.capture.credentials:
                self.withheld = printable_names(dict.fromkeys((*self.withheld, *names)))
                self._once(
                    f"not saved, as it holds a key or a secret's value: {name_list(names)}. "
                    "Give keys "
                    "with --secret, and keep them out of the files that the job writes"
                )
            if names := folder.masked:
                self._once(f"saved with a secret's value replaced by stars: {name_list(names)}")

    def _last_words(self) -> tuple[str, ...]:
        captures = [folder.capture for folder in self._snapshots.folders.values()]
        if held := [path for capture in captures for path in capture.held]:
            self._say(f"still being written at the end, so saved as last closed: {name_list(held)}")
        if (unmatched := self._layout.unmatched) and self._published.rank == 0:
            self._say(f"`outputs` matched nothing here: {', '.join(map(str, unmatched))}")
        failed = {path: why for capture in captures for path, why in capture.failed.items()}
        names = [
            f"{name} ({why})"
            for name, why in zip(printable_names(failed), failed.values(), strict=False)
        ]
        more = len(failed) - len(names)
        return (*names, f"{more:,} more files") if more else tuple(names)

    def _once(self, message: str) -> None:
        if message not in self._said and len(self._said) < 20:
            self._said.add(message)
            self._say(message)
