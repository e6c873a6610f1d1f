"""The life of one attempt on a host: prepare, wait for the start, run the job, save its files."""

import contextlib
import logging
import math
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import STREAMS, Bucket
from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.periodic import Periodic
from tpuctl.agent.run import frameworks, mounts, outcome
from tpuctl.agent.run.compilation.caches import cache_of
from tpuctl.agent.run.compilation.sync import CacheSync
from tpuctl.agent.run.context import AttemptContext, PreparationFailed
from tpuctl.agent.run.debugging.host_stacks import StackTaker
from tpuctl.agent.run.logs import LogShipper
from tpuctl.agent.run.packages.tools import Tool
from tpuctl.agent.run.prepare import prepare
from tpuctl.agent.run.process.command import Ending
from tpuctl.agent.run.runtime.container import ContainerRuntime
from tpuctl.agent.run.runtime.host import HostRuntime
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.agent.run.secrets import SecretError
from tpuctl.agent.run.workspace import Workspace
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.agent.sync.mid_save.job_end import JobEnd
from tpuctl.agent.sync.snapshots.saver import Saver
from tpuctl.agent.sync.snapshots.schedule import POLL_SECONDS
from tpuctl.protocol.runs.records import Exit, Start
from tpuctl.protocol.snapshots.saved_run import SnapshotPruned

_LOG_SECONDS = 0.05
_WORK_SECONDS = 20.0
"""Between looks at `~/work`. A slice can be lost with no notice, and so with no last look."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    prepared: bool = False
    exit: Exit | None = None
    saved: bool = False
    """Its logs and files are in the bucket, and none of its processes is left."""
    waits_for_agent: bool = False
    """The agent is restoring files or installing, so the job's silence is not a stall."""
    printed_at: float = 0.0
    wrote_work: bool = False
    """`~/work` changed while the job ran, so the job may need it to resume."""
    restore_seconds: float = 0.0


class Job:
    """Works in its own threads, so that no transfer delays a stop or a heartbeat."""

    def __init__(
        self, space: Workspace, bucket: Bucket, work_folders: WorkFolders, py_spy: Tool
    ) -> None:
        self._space, self._work_folders = space, work_folders
        self._pool = ThreadPoolExecutor(STREAMS)
        self._context = context = AttemptContext(space, replace(bucket, pool=self._pool))
        in_run = work_folders.run_times.changed_in_run
        self._files = AttemptFiles(space, context.bucket, time, context.say, in_run)
        image = space.request.image
        self._runtime = ContainerRuntime(context, image) if image else HostRuntime(context)
        cache = cache_of(space)
        self._cache = CacheSync(cache, bucket, context.stopped) if cache else None
        self._saver: Saver | None = None
        self._prepared = self._saved = self._wrote_work = False
        self._exit: Exit | None = None
        self._coordinator = ""
        self._started_or_stopped = threading.Event()
        self._stacks = StackTaker(context, py_spy, self._stage)
        threading.Thread(target=self._main, daemon=True).start()

    def progress(self) -> Progress:
        # Read first: once it is true, the exit no longer changes.
        saved, prepared, context = self._saved, self._prepared, self._context
        waits = not prepared and time.monotonic() < context.stall_timer_from
        restore = self._files.restore_seconds
        return Progress(
            prepared, self._exit, saved, waits, context.printed_at, self._wrote_work, restore
        )

    def start(self, start: Start) -> None:
        self._coordinator = start.coordinator
        self._started_or_stopped.set()

    def say(self, message: str) -> None:
        self._context.say(message)

    def stop(self, *, grace: float, interruption: str = "") -> None:
        context = self._context
        context.stop = context.stop or outcome.StopRequest(time.monotonic() + grace, interruption)
        self._started_or_stopped.set()
        if self._saver and interruption:
            self._saver.hurry()

    def send_stacks(self, request: int) -> None:
        self._stacks.answer(request)

    def _stage(self) -> str:
        if not self._prepared:
            command = self._context.latest_command
            return "in setup" if command and command.running() else "getting the run's files"
        return "" if self._coordinator else "set up, and waiting for the other hosts"

    def _main(self) -> None:
        me, request, context = self._space.me, self._space.request, self._context
        shipper = LogShipper(context.log, context.bucket, request, me.worker, me.config.hosts, time)
        with self._pool, Periodic(lambda: shipper.step(hurry=context.stopped()), _LOG_SECONDS):
            try:
                if frameworks.runs_on(request.framework, me.worker):
                    with (
                        contextlib.ExitStack() as in_home,
                        self._cache or contextlib.nullcontext(),
                        contextlib.closing(self._runtime),
                        contextlib.closing(self._files),
                    ):
                        self._saver = prepare(
                            context, self._runtime, self._files, lambda: self._enter_home(in_home)
                        )
                        self._wait_for_start()
                        self._run_and_save(self._saver)
                else:
                    # This host runs no part of the job, but is in the slice that the job drives.
                    self._wait_for_start()
                    self._end(0)
            except PreparationFailed as failure:
                self._end(failure.code, failure.problem)
            except SecretError as error:
                self._end(1, str(error))
            except Exception as error:
                log.exception("the attempt failed in the agent")
                self._end(1, f"the host could not run the job: {error}")
        self._save(lambda: context.log.ship(final=True))
        self._saved = True

    def _enter_home(self, until: contextlib.ExitStack) -> None:
        with self._files.timed():
            self._wait_for_work_folder()
        until.enter_context(self._work_folders.run_times.running())

    def _wait_for_work_folder(self) -> None:
        """A job may keep checkpoints in `~/work`, and would start over if they arrived late."""
        say_at = time.monotonic() + 5.0
        while not (self._work_folders.restored or self._context.stop):
            if time.monotonic() > say_at:
                say_at = math.inf
                self._context.say("waiting for ~/work to be restored")
            time.sleep(0.05)

    def _wait_for_start(self) -> None:
        self._prepared = True
        self._started_or_stopped.wait()

    def _run_and_save(self, saver: Saver) -> None:
        began = time.time()
        if self._context.stop:
            # Other hosts may have started, and their final snapshot needs this host's part.
            self._end(1)
            end = JobEnd(1, time.time(), sigterm_at=time.time())
        else:
            with Periodic(lambda: self._check_work_folder(began), _WORK_SECONDS):
                end = self._run_job(saver)
        self._save(lambda: self._files.save_final(end))
        self._check_work_folder(began)
        self._exit = self._exit and replace(self._exit, withheld=saver.report.withheld)
        with contextlib.suppress(Unreachable, SnapshotPruned):
            saver.prune()
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            mounts.release(self._space)

    def _check_work_folder(self, since: float) -> None:
        self._wrote_work = self._wrote_work or self._work_folders.written_since(since)

    def _run_job(self, saver: Saver) -> JobEnd:
        signals: list[tuple[float, Writers]] = []
        if self._cache:
            self._cache.hand_over(self._space.folder)
        job = self._runtime.command(
            self._coordinator, lambda: signals.append((time.time(), saver.before_signal()))
        )
        with Periodic(lambda: saver.step(job.running), POLL_SECONDS), self._runtime.while_running():
            try:
                ending = job.run()
                self._exit = self._exit_of(ending)
                if self._cache:
                    self._cache.note_exit(ending.code)
            finally:
                saver.halt()
        return outcome.job_end(ending, signals)

    def _exit_of(self, ending: Ending) -> Exit:
        problem = ending.problem("the job exited") if ending.cause else ""
        at = ending.failed_at or ending.at
        end = Exit(self._space.me.worker, "exited", ending.code, at, problem[:500])
        if ending.code:
            output = self._context.last_output.decode(errors="replace")
            end = replace(end, in_the_way=self._files.in_the_way(output)[:200])
        return outcome.with_stop(end, self._context.stop, failed_first=ending.failed_at is not None)

    def _end(self, code: int, problem: str = "") -> None:
        """End the attempt without a result from the job's own command."""
        if problem and not self._context.stop:
            self._context.say(problem)
        end = Exit(self._space.me.worker, "exited", code, time.time(), problem[:500])
        self._exit = outcome.with_stop(end, self._context.stop)

    def _save(self, upload: Callable[[], tuple[str, ...] | None]) -> None:
        """`upload` may return the files that it could not store."""
        try:
            unsaved = self._context.retry(upload, stoppable=False)
        except Exception as error:
            log.exception("could not save the attempt's files")
            unsaved = (f"the job's last files or log ({str(error)[:200]})",)
        if unsaved and self._exit:
            self._context.say(f"NOT SAVED: {', '.join(unsaved)}")
            self._exit = outcome.with_unsaved(self._exit, unsaved)
