"""One attempt on a real host: prepare, wait for the start, run, and save what it made."""

import contextlib
import logging
import math
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host import device
from tpuctl.agent.host.open_files import Writers, being_written
from tpuctl.agent.periodic import Periodic
from tpuctl.agent.run import copies, frameworks, grants, mounts, secrets, skypilot
from tpuctl.agent.run.files import AttemptFiles
from tpuctl.agent.run.logs import Log, LogShipper
from tpuctl.agent.run.packages import staged
from tpuctl.agent.run.packages.installer import Installer
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.process.command import Command, Ending
from tpuctl.agent.run.workspace import Workspace
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.agent.sync.mid_save.job_end import JobEnd
from tpuctl.agent.sync.snapshots.resume import inherited
from tpuctl.agent.sync.snapshots.saver import Saver
from tpuctl.agent.sync.snapshots.schedule import POLL_SECONDS
from tpuctl.agent.sync.uploader import STREAMS
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.packages import for_uv
from tpuctl.protocol.runs.records import Exit, Start
from tpuctl.protocol.secrets import bucket_secrets, code_tokens
from tpuctl.protocol.snapshots.saved_run import SnapshotPruned

T = TypeVar("T")

_LOG_SECONDS, _LAST_OUTPUT_BYTES = 0.05, 4096
_OUTAGE_SECONDS = 1800.0
# The agent's own commands may be silent for this long before it counts towards a stall.
_INSTALL_SECONDS = 600.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    prepared: bool = False
    exit: Exit | None = None
    saved: bool = False
    """Its logs and files are in the bucket, and none of its processes is left."""
    waits_for_agent: bool = False
    """The agent is restoring files or the like, so the job's silence is no stall."""
    printed_at: float = 0.0


class _Ended(Exception):
    def __init__(self, code: int, problem: str = "") -> None:
        self.code, self.problem = code, problem


@dataclass(frozen=True)
class _StopCommand:
    deadline: float
    interruption: str


class Job:
    """Works in threads of its own, so that no transfer delays a stop or a heartbeat."""

    def __init__(self, space: Workspace, bucket: Bucket, work_folders: WorkFolders) -> None:
        self._space, self._bucket, self._work_folders = space, bucket, work_folders
        run, worker = space.request.number, space.me.worker
        self._logs = Log(bucket, space.spool, (run, space.attempt, worker), time)
        self._secrets: dict[str, str] = {}
        self._pool = ThreadPoolExecutor(STREAMS)
        self._files = AttemptFiles(space, bucket, time, self._pool, self._say)
        self._saver: Saver | None = None
        self._last_output = b""
        self._progress = Progress()
        self._start: Start | None = None
        self._stop: _StopCommand | None = None
        self._ordered = threading.Event()
        self._timed_from, self._printed_at = math.inf, 0.0
        threading.Thread(target=self._live, daemon=True).start()

    def progress(self) -> Progress:
        waits = not self._progress.prepared and time.monotonic() < self._timed_from
        return replace(self._progress, waits_for_agent=waits, printed_at=self._printed_at)

    def start(self, start: Start) -> None:
        self._start = start
        self._ordered.set()

    def stop(self, *, grace: float, interruption: str = "") -> None:
        self._stop = self._stop or _StopCommand(time.monotonic() + grace, interruption)
        self._ordered.set()
        if self._saver and interruption:
            self._saver.hurry()

    def _live(self) -> None:
        me, request = self._space.me, self._space.request
        shipper = LogShipper(self._logs, self._bucket, request, me.worker, me.config.hosts, time)
        with self._pool, Periodic(lambda: shipper.step(hurry=self._stop is not None), _LOG_SECONDS):
            try:
                if frameworks.runs_on(request.framework, me.worker):
                    self._await_work_folder()
                    with self._work_folders.run_times.running(), contextlib.closing(self._files):
                        self._run(self._prepare())
                else:
                    self._stand_by()
            except _Ended as ended:
                self._finish(ended.code, ended.problem)
            except secrets.SecretError as error:
                self._finish(1, str(error))
            except Exception as error:
                log.exception("the attempt failed in the agent")
                self._finish(1, f"the host could not run the job: {error}")
        self._save(lambda: self._logs.ship(final=True))
        self._progress = replace(self._progress, saved=True)

    def _await_work_folder(self) -> None:
        """A job may keep its checkpoints there, and would start afresh if they came late."""
        tell_at = time.monotonic() + 5.0
        while not (self._work_folders.restored or self._stop):
            if time.monotonic() > tell_at:
                tell_at = math.inf
                self._say("waiting for ~/work to be restored")
            time.sleep(0.05)

    def _prepare(self) -> Saver:
        space, files = self._space, self._files
        self._patiently(lambda: space.lay_out(self._bucket))
        self._inherit()
        self._read_secrets()
        space.fill_in_tokens(self._secrets)
        space.machine.give_to_user(space.folder)
        values = list(self._secrets.values())
        self._patiently(lambda: files.restore_before_setup(values, lambda: self._stop is not None))
        self._patiently(self._await_grants)
        self._patiently(lambda: staged.download(space.machine, space.request, self._bucket))
        skypilot.link_workdir(space)
        self._patiently(
            lambda: copies.place(space, self._bucket, self._pool, lambda: bool(self._stop))
        )
        installer = Installer(space, self._secrets, self._require, self._say)
        if not space.is_set_up:
            self._set_up(installer)
        installer.add_libtpu()
        self._patiently(lambda: installer.keep_versions(self._bucket))
        if space.request.mounts:
            self._prepare_mounts()
        if frameworks.frees_device(space.request.framework, space.me.config.hosts):
            self._free_device()
        root = space.machine.root
        files.inotify.start()
        self._saver = self._patiently(
            lambda: files.restore_after_setup(lambda: being_written(root))
        )
        self._progress = Progress(prepared=True)
        self._ordered.wait()
        return self._saver

    def _stand_by(self) -> None:
        """On a host that runs nothing of the job, but is part of the slice that it drives."""
        self._progress = Progress(prepared=True)
        self._ordered.wait()
        self._finish(0)

    def _inherit(self) -> None:
        request, leads = self._space.request, self._space.me.worker == 0
        while not self._patiently(
            lambda: inherited(self._bucket, request, leads=leads, now=time.time(), pool=self._pool)
        ):
            if self._stop:
                raise _Ended(1, "stopped before it began")
            time.sleep(1.0)

    def _await_grants(self) -> None:
        granted = self._space.request.granted
        grants.wait(self._bucket, granted, time, cancelled=lambda: bool(self._stop), say=self._say)

    def _read_secrets(self) -> None:
        wanted = self._space.request.secrets
        stored = self._patiently(lambda: bucket_secrets.read(self._bucket, wanted))
        self._secrets = stored | secrets.fetch(
            self._bucket.api,
            Endpoints.from_environment(self._space.machine.environment),
            {name: version for name, version in wanted.items() if name not in stored},
            time,
            cancelled=lambda: self._stop is not None,
            say=self._say,
        )

    def _set_up(self, installer: Installer) -> None:
        space = self._space
        if not space.was_set_up:
            installer.make_environment()
        with space.setting_up():
            source = skypilot.prelude(space.request, space.setup, is_setup=True) + space.setup
            if space.request.skypilot and space.request.mounts and space.request.setup:
                self._prepare_mounts()
                source = mounts.commands(space) + source
            try:
                installer.run("the job's setup", source)
            finally:
                mounts.release(space)

    def _prepare_mounts(self) -> None:
        space = self._space
        self._require(
            "installing gcsfuse", ["bash", "-c", mounts.INSTALL], space.machine.environment
        )
        mounts.prepare(space)

    def _require(
        self,
        what: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        untimed: float = _INSTALL_SECONDS,
    ) -> None:
        self._timed_from = time.monotonic() + untimed
        # Later runs skip the setup, and count on a container that it has started.
        ending = self._command(command, environment, keeps_containers=True).run()
        self._timed_from = math.inf
        if ending.code:
            raise _Ended(ending.code, ending.problem(f"{what} failed"))
        # It may have been cut short, and must not be remembered as done.
        if self._stop:
            raise _Ended(1, "stopped before it began")

    def _free_device(self) -> None:
        root = self._space.machine.root
        deadline = time.monotonic() + device.WAIT_SECONDS
        if holder := device.holder(root):
            self._say(f"waiting for the TPU: {holder}")
        while holder:
            if self._stop or time.monotonic() > deadline:
                raise _Ended(1, f"the TPU is busy: {holder}")
            time.sleep(0.25)
            holder = device.holder(root)
        if device.clear_stale_lock(root):
            self._say("cleared a stale libtpu lock")

    def _run(self, saver: Saver) -> None:
        if self._stop:
            # Other hosts may have begun, and their last snapshot needs this one's part.
            self._finish(1, "stopped before it began")
            end = JobEnd(1, time.time(), sigterm_at=time.time())
        else:
            end = self._run_job(saver)
        self._save(lambda: saver.finish(end))
        if done := self._progress.exit:
            self._progress = replace(self._progress, exit=replace(done, withheld=saver.withheld))
        with contextlib.suppress(Unreachable, SnapshotPruned):
            saver.tidy()
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            mounts.release(self._space)

    def _run_job(self, saver: Saver) -> JobEnd:
        space, request = self._space, self._space.request
        environment = space.environment(self._start.coordinator if self._start else "")
        environment = skypilot.variables(space) | environment
        prelude = mounts.commands(space) + skypilot.prelude(
            request, request.command, is_setup=False
        )
        words = (prelude + request.command, request.name, *request.arguments)
        filled = (code_tokens.fill_placeholders(word, self._secrets) for word in words)
        script = space.machine.as_user(shell.command(*filled))
        looks: list[tuple[float, Writers]] = []

        def look() -> None:
            looks.append((time.time(), saver.before_signal()))

        job = self._command(script, for_uv(environment | self._secrets), before_signal=look)
        with Periodic(lambda: saver.step(job.running), POLL_SECONDS):
            try:
                ending = job.run()
                self._finish_job(ending)
            finally:
                saver.halt()
        return JobEnd.of(ending, looks)

    def _command(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        *,
        before_signal: Callable[[], None] = lambda: None,
        keeps_containers: bool = False,
    ) -> Command:
        if self._stop:
            raise _Ended(1, "stopped before it began")
        return Command(
            words,
            root=self._space.machine.root,
            folder=self._space.code,
            environment=environment,
            log=self._print,
            deadline=lambda: self._stop.deadline if self._stop else None,
            secrets=list(self._secrets.values()),
            before_signal=before_signal,
            keeps_containers=keeps_containers,
        )

    def _finish_job(self, ending: Ending) -> None:
        problem = ending.problem("the job exited") if ending.cause else ""
        at = ending.failed_at or ending.at
        end = Exit(self._space.me.worker, "exited", ending.code, at, problem[:500])
        if ending.code:
            output = self._last_output.decode(errors="replace")
            end = replace(end, in_the_way=self._files.in_the_way(output)[:200])
        # A host that had failed before the stop reached it has failed too.
        self._conclude(end, stopped=self._stop is not None and ending.failed_at is None)

    def _finish(self, code: int, problem: str = "") -> None:
        if problem and not self._stop:
            self._say(problem)
        end = Exit(self._space.me.worker, "exited", code, time.time(), problem[:500])
        self._conclude(end, stopped=self._stop is not None)

    def _conclude(self, end: Exit, *, stopped: bool) -> None:
        # Even with code 0: a job that leaves because it was told to has not finished.
        if self._stop and self._stop.interruption:
            end = replace(end, outcome="interrupted", problem=self._stop.interruption)
        elif stopped:
            end = replace(end, outcome="stopped", problem="")
        self._progress = replace(self._progress, exit=end)

    def _save(self, upload: Callable[[], tuple[str, ...] | None]) -> None:
        """`upload` may return what it could not store. A job that lost files has not succeeded."""
        try:
            unsaved = self._patiently(upload, stoppable=False)
        except Exception as error:
            log.exception("could not save the attempt's files")
            unsaved = (f"its last files or log ({str(error)[:200]})",)
        if unsaved and (end := self._progress.exit):
            self._say(f"NOT SAVED: {', '.join(unsaved)}")
            end = replace(end, unsaved=(*end.unsaved, *unsaved))
            if end.outcome == "exited" and end.code == 0:
                end = replace(
                    end, code=1, problem="the job ended well, but not all of it was saved"
                )
            self._progress = replace(self._progress, exit=end)

    def _patiently(self, transfer: Callable[[], T], *, stoppable: bool = True) -> T:
        """An outage of the bucket is not the job's failure, so wait it out."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return transfer()
            except Unreachable as error:
                hopeless = error.status in (400, 404) or time.monotonic() > deadline
                if hopeless or (stoppable and self._stop):
                    raise
                time.sleep(1.0)

    def _print(self, output: bytes) -> None:
        self._printed_at = time.time()
        self._last_output = (self._last_output + output)[-_LAST_OUTPUT_BYTES:]
        self._logs.write(output)

    def _say(self, message: str) -> None:
        self._logs.write(f"tpuctl: {message}\n".encode(errors="replace"))
