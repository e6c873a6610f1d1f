"""A handle on one run."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeVar

from tpuctl import errors, units
from tpuctl.api.records import readable
from tpuctl.cluster.discovery import ClusterRef, with_record
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec.bundle.pack import RUNS_FOLDER
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import write_record_once
from tpuctl.protocol.runs.records import Marker, RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS
from tpuctl.protocol.snapshots.saved_run import SavedRun, SnapshotPruned
from tpuctl.protocol.work import name_list
from tpuctl.runs import outputs
from tpuctl.runs.download import Download
from tpuctl.runs.info import RunInfo
from tpuctl.runs.logs import Output, save_logs
from tpuctl.session import Session

if TYPE_CHECKING:
    from tpuctl.cluster.runs.follow import Watch

T = TypeVar("T")
_TRIES = 3

OnOutput = Callable[[Output], None]


class Run:
    """A run that has been queued. It goes on whether or not anyone holds this."""

    def __init__(
        self, session: Session, ref: ClusterRef, request: RunRequest, on_event: OnEvent
    ) -> None:
        self._session, self._ref, self._request, self._on_event = session, ref, request, on_event
        self._store = session.store(ref.location)
        self.down = request.down
        self.worker = request.worker
        """The one host of a pod that it runs on, if so. Its output is numbered 0 all the same."""
        self.id, self.number, self.cluster = request.id, request.number, ref.name
        self.cluster_id = request.cluster_id
        self.submitted_by = request.submitted_by or ref.owner
        theirs = f"Run {self.id} was submitted by {self.submitted_by}."
        self.needs_consent = () if self.submitted_by == session.owner else (theirs,)
        """A reason to ask before cancelling it, if it is another person's."""

    def __repr__(self) -> str:
        return f"<Run {self.id} on cluster {self.cluster}>"

    @readable
    def info(self) -> RunInfo:
        """How it stands now."""
        return self._watch().look()

    @readable
    def waits_for(self) -> int | None:
        """The number of the earlier run that has the slice, if one has."""
        record = with_record(self._session, self._ref).record
        if not record or record.id != self.cluster_id:
            return None
        return RunStore(self._store).ahead_of(self.number, record.first_run)

    @readable
    def wait(self, *, timeout: float | None = None) -> RunInfo:
        """Return when it has ended, however it ended. Raises TimeoutError; the run goes on."""
        return self._watch().until_finished(timeout)

    @readable
    def logs(
        self,
        on_output: OnOutput,
        *,
        follow: bool = False,
        workers: Collection[int] | str | None = None,
        tail: int | None = None,
    ) -> RunInfo:
        """Pass on what the job printed: by default worker 0, and the end of one that fails.

        If another worker prints what worker 0 does not, that is passed on too.
        `workers` is a list of numbers, or "all". With `tail`, it starts at the last so many lines.
        """
        watch = self._watch()
        watch.relay(on_output, workers, tail)
        return watch.until_finished(None) if follow else watch.look()

    @readable
    def cancel(self, *, wait: bool = True, yes: bool = False) -> RunInfo:
        """The job gets SIGTERM, and 20 seconds to save its work. A finished run stays as it is."""
        if not self.info().finished:
            errors.require_consent(self.needs_consent, yes=yes)
            write_record_once(
                self._store, paths.cancel(self.number), Marker(self._session.clock.time())
            )
        return self.wait() if wait else self.info()

    @readable
    def output_bytes(self) -> int:
        """How much `fetch` would download, besides the logs."""
        return self._steadily(
            lambda: outputs.size_of(outputs.of_outputs(SavedRun(self._store, self.number)))
        )

    @readable
    def has_checkpoints(self) -> bool:
        """Whether it keeps files that only `fetch(checkpoints=True)` brings."""
        best = SavedRun(self._store, self.number).restorable
        spent = not self._request.keep_checkpoints and self.info().state == "succeeded"
        shared = paths.shared_checkpoints(self.number)
        return not spent and bool((best and best.files(CHECKPOINTS)) or self._store.entries(shared))

    @readable
    def fetch(self, folder: str | Path | None = None, *, checkpoints: bool = False) -> Path:
        """Download the outputs and logs, by default to tpuctl-runs/ID. Returns the folder.

        With `checkpoints`, what a resume would use instead, by default to a folder inside that.
        No file of yours is replaced: the run's version gets the run's id in its name.
        """
        usual = Path(RUNS_FOLDER, self.id, CHECKPOINTS if checkpoints else "")
        target = self._session.settings.folder / Path(folder or usual).expanduser()
        # Asked first: only a listing made after the end can hold everything.
        finished = self.info().finished
        download = Download(target, self.id, self._session.settings.home, checkpoints=checkpoints)
        try:
            what = self._steadily(lambda: self._download(download, checkpoints))
        except OSError as error:
            command = f"tpuctl fetch {self.number}{' --checkpoints' * checkpoints} --to FOLDER"
            raise errors.TpuctlError(
                f"Could not save the files of run {self.id} to {target}.",
                cause=f"{error}.",
                remedy=f"They are safe in the bucket: `{command}`.",
            ) from error
        if finished and not checkpoints:
            self._mark_fetched()
        self._on_event(Event("fetch", what, "over"))
        if beside := sorted(download.beside.items()):
            kept = name_list([f"{theirs} as {ours.name}" for theirs, ours in beside])
            where = target.resolve()
            message = f"Kept your files, and put the run's beside them in {where}: {kept}."
            self._on_event(Event("fetch", message, "warning"))
        if not finished:
            self._on_event(Event("fetch", "The run has not ended, so more may follow.", "note"))
        return target

    def _download(self, download: Download, checkpoints: bool) -> str:
        saved = SavedRun(self._store, self.number)
        files = outputs.of_checkpoints(saved) if checkpoints else outputs.of_outputs(saved)
        if checkpoints and not files:
            raise errors.BadInput(
                f"Run {self.id} has no checkpoint to fetch.",
                cause="It has stored no whole snapshot with files in it.",
                remedy=f"`tpuctl fetch {self.number}` brings its outputs and logs.",
            )
        what = f"{units.count(len(files), 'file')}, {units.size(outputs.size_of(files))}"
        self._on_event(Event("fetch", f"downloading {what}" if files else "downloading the logs"))
        with download, tempfile.TemporaryDirectory() as scratch:
            download.bring(self._store, files)
            if not checkpoints:
                save_logs(self._store, self.number, Path(scratch))
            for log in Path(scratch).iterdir():
                download.copy(log, PurePosixPath(outputs.LOGS_FOLDER, log.name))
        if not checkpoints and outputs.may_be_torn(saved):
            command = f"tpuctl fetch {self.number} --checkpoints"
            message = f"These are from the middle of a save. `{command}` gets the last whole one."
            self._on_event(Event("fetch", message, "warning"))
        return what

    def _steadily(self, read: Callable[[], T]) -> T:
        """While a job runs, a snapshot can be pruned before all of it has been read."""
        for _ in range(_TRIES):
            try:
                return read()
            except (SnapshotPruned, errors.NotFound) as error:
                failure = error
        raise errors.TpuctlError(
            f"Could not read the files of run {self.id}.",
            cause=f"{failure}",
            remedy="If it is still running, try again when it has ended.",
        ) from failure

    def _mark_fetched(self) -> None:
        # After `down` there is nothing to mark, and a mark would be left behind in a user's bucket.
        if self._store.read(paths.request(self.number)):
            write_record_once(
                self._store, paths.fetched(self.number), Marker(self._session.clock.time())
            )

    def _watch(self) -> "Watch":
        # Only now, so that the hosts already have the run while the reconciler is imported.
        from tpuctl.cluster.runs.follow import Watch

        return Watch(self._session, self._ref, self._request, self._on_event)
