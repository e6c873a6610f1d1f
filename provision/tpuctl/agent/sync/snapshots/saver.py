"""The save loop of one attempt on one host: each snapshot when it is due, and the final one."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.sync.mid_save.job_end import SURVIVED_SECONDS, JobEnd
from tpuctl.agent.sync.snapshots.prune import Pruner
from tpuctl.agent.sync.snapshots.report import SaveReport
from tpuctl.agent.sync.snapshots.schedule import POLL_SECONDS, Schedule, Trigger
from tpuctl.agent.sync.snapshots.writer import SnapshotWriter
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS

# How long the checkpoint folder waits for the others: normally, and after a preemption notice.
_WAIT_SECONDS, _HURRIED_WAIT_SECONDS = 600.0, 2.0
# A killed writer's files are closed a moment before its job is seen to have ended.
_DYING_SECONDS = 0.25


class Saver:
    """One thread calls `step`, then `finish`. Any may call `hurry`, `before_signal` and `halt`."""

    def __init__(
        self,
        bucket: Bucket,
        writer: SnapshotWriter,
        clock: Clock,
        say: Callable[[str], None],
        writers: Callable[[], Writers],
    ) -> None:
        self._meter, self._writer, self._clock = bucket.meter, writer, clock
        start = writer.manifest
        self._first, self._find_writers = start.number, writers
        self._others = [name for name in writer.folders if name != CHECKPOINTS]
        self._trigger, self._schedule = Trigger(clock), Schedule(bucket, writer.run, start, clock)
        self._pruner = Pruner(bucket, writer.run, start, clock)
        self.report = SaveReport(writer.folders, say)
        self._instant: float | None = None
        self._captured = self._captured_final = self._halted = False
        self._hurried_at = math.inf
        self._last_open: Writers = {}
        self._open_at_signal: Writers = {}

    def hurry(self) -> None:
        """Call when the host is about to be preempted or deleted."""
        self._hurried_at = min(self._hurried_at, self._clock.time())

    def before_signal(self) -> Writers:
        """Return the job's open files. If their writer dies, they only seem to have been closed."""
        found = self._find_writers()
        until = self._clock.time() + 2 * SURVIVED_SECONDS
        self._open_at_signal = self._open_at_signal | dict.fromkeys(found, until)
        return found

    def halt(self) -> None:
        """Call when the job has ended, so that only its final snapshot matters."""
        self._halted = True

    def step(self, alive: Callable[[], bool] = lambda: True) -> float:
        """Return the seconds until the next step. Safe to retry after an error."""
        try:
            if not self._captured:
                if self._instant is None:
                    self._instant = self._next_instant()
                if self._instant is None:
                    more = self._pruner.step(self._writer.manifest.number, self._hurried)
                    more = (not self._hurried and self._writer.compact()) or more
                    return 0.05 if more else POLL_SECONDS
                if (wait := self._instant - self._clock.time()) > 0:
                    return wait
                self._capture(self._instant, self._writers)
                self._clock.sleep(_DYING_SECONDS)
                self._captured = alive() and not self._halted
            if self._captured:
                self._store(lambda: self._halted)
                number = self._writer.manifest.number
                self._pruner.keep_up(number, lambda: self._halted or self._hurried)
            return POLL_SECONDS / 4
        finally:
            self._report_pending()

    def finish(self, end: JobEnd) -> tuple[str, ...]:
        """Store the final snapshot, and return what could not be saved. Safe to retry."""
        writer, end = self._writer, replace(end, last_seen_open=self._last_open)
        # The final snapshot may turn out to be mid-save, and then this earlier one is restored.
        if self._captured and not end.finished:
            self._store(lambda: False)
        if not self._captured_final:
            self._captured = False
            self._capture(end.at, end.torn, final=True)
            self._captured_final = True
        writer.upload([CHECKPOINTS], lambda: False)
        if not writer.upload(self._others, self._overdue()):
            self._publish(whole=False, end=end)
            writer.upload(self._others, lambda: False)
        self._publish(whole=True, end=end)
        return self.report.finish()

    def prune(self) -> None:
        """Call after `finish`. It does nothing if the host is about to go."""
        if not self._hurried:
            self._pruner.finish(self._writer.manifest.number)

    def close(self) -> None:
        self._meter.set_pending(self, 0)

    @property
    def _hurried(self) -> bool:
        return self._clock.time() >= self._hurried_at

    def _writers(self) -> Writers:
        self._last_open = self._find_writers()
        return self._open_at_signal | self._last_open

    def _next_instant(self) -> float | None:
        writer, now, hurry = self._writer, self._clock.time(), self._hurried
        folders = writer.folders.values()
        for folder in folders:
            folder.poll(self._writers, now=hurry)
        changes = {folder.changed for folder in folders}
        wanted = self._trigger.wants(
            files="files" in changes or writer.needs_republishing(now),
            logs="logs" in changes,
            stable=all(folder.stable for folder in folders),
            hurry=hurry,
        )
        number = writer.manifest.number
        return self._schedule.instant(number, first=number == self._first, wanted=wanted)

    def _capture(self, at: float, writers: Callable[[], Writers], *, final: bool = False) -> None:
        began = time.thread_time()
        self._writer.capture(at, writers, final=final)
        self._trigger.capture_cpu_seconds = time.thread_time() - began
        self._report_pending()

    def _store(self, pause: Callable[[], bool]) -> None:
        writer = self._writer
        if not writer.upload([CHECKPOINTS], pause):
            return
        overdue = self._overdue()
        whole = writer.upload(self._others, lambda: pause() or overdue())
        if pause() and not whole:
            return
        self._publish(whole=whole)
        writer.advance()
        self._trigger.stored(writer.manifest.at)
        self._instant, self._captured = None, False

    def _publish(self, *, whole: bool, end: JobEnd | None = None) -> None:
        self._writer.commit(list(self._writer.folders) if whole else [CHECKPOINTS])
        self.report.published(self._writer.publish(end))

    def _overdue(self) -> Callable[[], bool]:
        """Return a test of whether the checkpoint folder has waited long enough for the others."""
        began = self._clock.time()

        def overdue() -> bool:
            hurried = max(began, self._hurried_at) + _HURRIED_WAIT_SECONDS
            return self._clock.time() > min(began + _WAIT_SECONDS, hurried)

        return overdue

    def _report_pending(self) -> None:
        self._meter.set_pending(self, self._writer.pending_bytes)
