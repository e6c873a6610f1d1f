"""Follows some runs' saved files: it says when each has changed, and reads it again."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.errors import NotFound, TpuctlError
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Entry, read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.snapshots.saved_run import SavedRun, SnapshotPruned
from tpuctl.runs.fetch import read_saved
from tpuctl.runs.info import RunInfo, describe
from tpuctl.runs.metrics import text_logs
from tpuctl.runs.metrics.curves import Curve, RunCurves
from tpuctl.runs.metrics.reader import Downloads, RunMetrics

POLL_SECONDS = 5.0
_RESCAN_SECONDS = 30.0
"""What a job writes straight to TPUCTL_CHECKPOINT_URL changes no snapshot."""


class WatchedRun:
    def __init__(self, store: ObjectStore, request: RunRequest, params: Mapping[str, str]) -> None:
        self.store, self.request, self.downloads = store, request, Downloads()
        self._lock = threading.Lock()
        self._snapshots: list[Entry] | None = None
        self._version: object = None
        self._skipped: Sequence[str] = ()
        self._rescan_at = -math.inf
        self.curves = RunCurves(request.id, request.number, "queued", False, dict(params))

    def poll(self, info: RunInfo, now: float) -> None:
        with self._lock:
            self._poll(info, now)

    def _poll(self, info: RunInfo, now: float) -> None:
        if info.started_at is not None:
            snapshots = None if info.finished else self.store.entries(paths.snapshots(info.number))
            if info.finished or snapshots != self._snapshots or now >= self._rescan_at:
                self._read_saved(succeeded=info.state == "succeeded")
                self._snapshots, self._rescan_at = snapshots, now + _RESCAN_SECONDS
        self.curves = replace(self.curves, state=info.state, finished=info.finished)

    def take(self, metrics: RunMetrics) -> None:
        """Called with the run's files each time that they have changed."""
        series = {n: Curve.of(s) for n, s in metrics.series.items() if not text_logs.is_axis(n)}
        last = {name: curve.values[-1] for name, curve in series.items()}
        results = {n: value for n, value in metrics.results.items() if not text_logs.is_axis(n)}
        self.curves = replace(self.curves, series=series, metrics=last | results)

    def _read_saved(self, *, succeeded: bool) -> None:
        def read(saved: SavedRun) -> Sequence[str]:
            metrics = RunMetrics(self.store, saved, succeeded=succeeded, downloads=self.downloads)
            version = (succeeded, [(file.key, file.entry, file.version) for file in metrics.files])
            if version != self._version:
                self.take(metrics)
                self._version, self._skipped = version, metrics.skipped
            return self._skipped

        try:
            problems = read_saved(self.store, self.request, read)
        except BadRecord as error:
            problems = [str(error).strip(". ")]
        except TpuctlError as error:
            if not isinstance(error.__cause__, SnapshotPruned | NotFound):
                raise
            problems = [f"its newest files could not be read: {error.cause.strip('. ')}"]
        self.curves = replace(self.curves, problems=tuple(dict.fromkeys(problems)))


def poll(runs: Sequence[WatchedRun], now: Callable[[], float]) -> None:
    """The states before the files: once a run has ended, its files are complete."""
    unfinished = [run for run in runs if not run.curves.finished]
    for location in {run.store.location for run in unfinished}:
        here = [run for run in unfinished if run.store.location == location]
        store = here[0].store
        record = read_record(store, ClusterRecord, paths.CLUSTER)
        states = RunStore(store).states([run.request.number for run in here])
        pairs = zip(here, states, strict=True)
        infos = [(run, describe(run.request, state, record, now())) for run, state in pairs]
        try:
            parallel_map(lambda each: each[0].poll(each[1], now()), infos)
        except KeyboardInterrupt:
            for run in here:
                run.downloads.stop.set()
            raise
