"""A handle on one run."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tpuctl import errors
from tpuctl.api.error_translation import readable
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.cluster.history import deleted
from tpuctl.cluster.lookup import ClusterRef, with_record
from tpuctl.config.names import RUNS_FOLDER
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import write_record_once
from tpuctl.protocol.machine_spec import ROLES
from tpuctl.protocol.runs.records import Cancel, Marker, RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS
from tpuctl.runs import fetch
from tpuctl.runs.info import RunInfo
from tpuctl.runs.logs import Output
from tpuctl.runs.record.final_metrics import with_final_metrics
from tpuctl.session import Session

if TYPE_CHECKING:
    from tpuctl.cluster.down.plan import DownPlan
    from tpuctl.cluster.runs.follow import Follower
    from tpuctl.protocol.stacks.records import Stacks
    from tpuctl.runs.record.details import RunDetails

OnOutput = Callable[[Output], None]


class Run:
    """A run that has been queued. It continues whether or not this object is kept."""

    def __init__(
        self, session: Session, ref: ClusterRef, request: RunRequest, on_event: OnEvent
    ) -> None:
        self._session, self._last_ref, self._request = session, ref, request
        self._on_event = on_event
        self.down = request.down
        self.worker = request.worker
        """The host that it runs on, if it uses only one. Its output still counts as worker 0's."""
        self.id, self.number, self.cluster = request.id, request.number, ref.name
        self.cluster_id = request.cluster_id
        self.sweep = request.sweep.sweep_id if request.sweep else None
        """The ID of the sweep that queued it, if one did."""
        self.submitted_by = request.submitted_by or ref.owner_account
        not_yours = f"Run {self.id} was submitted by {self.submitted_by}."
        self.needs_consent = () if session.is_me(self.submitted_by) else (not_yours,)
        """A reason to ask before cancelling it, if it is another person's."""

    def __repr__(self) -> str:
        return f"<Run {self.id} on cluster {self.cluster}>"

    @readable
    def info(self) -> RunInfo:
        """The run's current state."""
        return self._with_metrics(self._follower().poll_once())

    @readable
    def details(self) -> "RunDetails":
        """Its `info`, and its command, variables, packages, TPU and attempts. No secret's value."""
        from tpuctl.runs.record.details import read_details

        info = self._with_metrics(self._follower().poll_once(), any_size=True)
        return read_details(self._store, self.cluster, self._ref.record, self._request, info)

    @readable
    def waits_for(self) -> int | None:
        """The number of the earlier run that is using the TPU, if there is one."""
        record = with_record(self._session, self._ref).record
        if not record or record.id != self.cluster_id:
            return None
        return RunStore(self._store).ahead_of(self._request, record)

    @readable
    def wait(self, *, timeout: float | None = None) -> RunInfo:
        """Return when it has ended, however it ended. A TimeoutError does not stop the run."""
        return self._with_metrics(self._follower().until_finished(timeout))

    @readable
    def logs(
        self,
        on_output: OnOutput,
        *,
        follow: bool = False,
        workers: Collection[int] | str | None = None,
        tail: int | None = None,
    ) -> RunInfo:
        """Call `on_output` with the job's output.

        By default that is all of worker 0's, lines that only another worker prints, and the last
        lines of a worker that fails. `workers` is a list of numbers, or "all". With `tail`, the
        output starts that many lines from the end.
        """
        follower = self._follower()
        follower.relay(on_output, workers, tail)
        return self._with_metrics(follower.until_finished(None) if follow else follower.poll_once())

    @readable
    def stacks(self, *, timeout: float | None = None) -> "Stacks":
        """Where its Python is on every host, grouped. The job is not paused.

        A host that has not answered in `timeout` seconds, by default 30, is in `silent_workers`.
        For a run that failed as stalled, they are those taken then.
        """
        from tpuctl.cluster.runs.stacks import take

        return take(self._session, self._ref, self._request, timeout, self._on_event)

    @readable
    def cancel(self, *, wait: bool = True, yes: bool = False) -> RunInfo:
        """The job gets SIGTERM, and 20 seconds to save its work. A finished run stays as it is."""
        if not self.info().finished:
            errors.require_consent(self.needs_consent, yes=yes)
            cancel = Cancel(self._session.clock.time(), self._session.account)
            write_record_once(self._store, paths.cancel(self.number), cancel)
        return self.wait() if wait else self.info()

    @readable
    def output_bytes(self) -> int:
        """How much `fetch` would download, besides the logs."""
        return fetch.output_bytes(self._store, self._request)

    @readable
    def has_checkpoints(self) -> bool:
        """Whether it has files that only `fetch(checkpoints=True)` downloads."""
        disposable = not self._request.keep_checkpoints and self.info().state == "succeeded"
        return not disposable and fetch.has_checkpoints(self._store, self.number)

    @readable
    def fetch(self, folder: str | Path | None = None, *, checkpoints: bool = False) -> Path:
        """Download the outputs and logs, by default to tpuctl-runs/ID. Returns the folder.

        With `checkpoints`, what a resume would use instead, by default to a folder inside that.
        No file of yours is replaced: the run's version gets the run's id in its name.
        """
        if deleted.is_deleted(self._ref):
            raise errors.NoCluster(
                f"The files of run {self.id} were deleted with its cluster's bucket.",
                cause="Only its records, code, logs and metrics were kept.",
                remedy=f"If they were downloaded before, look in {RUNS_FOLDER}/{self.id}.",
            )
        settings = self._session.settings
        default = Path(RUNS_FOLDER, self.id, CHECKPOINTS if checkpoints else "")
        target = settings.folder / Path(folder or default).expanduser()
        # Asked first: only a listing made after the run's end is sure to be complete.
        finished = self.info().finished
        request, on_event = self._request, self._on_event
        fetch.fetch(self._store, request, target, settings.home, on_event, checkpoints=checkpoints)
        if not finished:
            on_event(Event("fetch", "The run has not ended, so it may write more files.", "note"))
        # After `down` there is no request, and a marker would be left behind in a user's bucket.
        elif not checkpoints and self._store.read(paths.request(self.number)):
            marker = Marker(self._session.clock.time())
            write_record_once(self._store, paths.fetched(self.number), marker)
        return target

    def plan_down(self) -> 'DownPlan | Literal["already_down", "runs_queued"]':
        """The `down` that follows a run with `down=True`, or the reason to skip it.

        The hosts delete the hardware by themselves. This confirms that, and removes the bucket.
        """
        return plan_down_after(self._session, self.cluster, self.cluster_id, self._on_event)

    @property
    def _ref(self) -> ClusterRef:
        """Looked up each time, since this object may outlive the bucket."""
        self._last_ref = deleted.current(self._session, self._last_ref)
        return self._last_ref

    @property
    def _store(self) -> ObjectStore:
        return self._session.store(self._ref.location)

    def _with_metrics(self, info: RunInfo, *, any_size: bool = False) -> RunInfo:
        home = self._session.settings.home
        return with_final_metrics(self._store, home, [info], any_size=any_size)[0]

    def _follower(self) -> "Follower":
        # Imported late, so that the hosts already have the run while the reconciler loads.
        from tpuctl.cluster.runs.follow import Follower

        return Follower(self._session, self._ref, self._request, self._on_event)


def plan_down_after(
    session: Session, cluster: str, cluster_id: str, on_event: OnEvent
) -> 'DownPlan | Literal["already_down", "runs_queued"]':
    from tpuctl.cluster.down.plan import make

    plan = make(session, cluster, ROLES, purge=False, on_event=on_event)
    # A newer cluster may have the same name.
    if plan.is_for_another_than(cluster_id) or not (plan.deletes or plan.keeps):
        return "already_down"
    return "runs_queued" if plan.unfinished_runs else plan
