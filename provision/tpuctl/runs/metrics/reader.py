"""A run's metrics, from its `metrics.json` and from its TensorBoard, CSV and JSON-lines logs."""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from tpuctl import units
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.parallel import parallel_map, unlocked_cached_property
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.runs.metrics import files, names, text_logs
from tpuctl.runs.metrics.files import MAX_FILES, FileKey, Kind, MetricsFile
from tpuctl.runs.metrics.growing_file import GrowingFile
from tpuctl.runs.metrics.series import Series, by_name, continued
from tpuctl.runs.metrics.text_files import MAX_TEXT_BYTES, TextFile

if TYPE_CHECKING:
    from tpuctl.runs.metrics.event_files import Scalars


class Downloads:
    """What earlier readings of a run have downloaded, so that the next gets only what is new."""

    def __init__(self) -> None:
        self.texts: dict[FileKey, TextFile] = {}
        self.events: dict[FileKey, Scalars] = {}
        self.stop = threading.Event()

    def keep_only(self, keys: Collection[FileKey]) -> None:
        self.texts = {key: file for key, file in self.texts.items() if key in keys}
        self.events = {key: file for key, file in self.events.items() if key in keys}


class RunMetrics:
    """Reads only when it is asked, and only the files that it needs."""

    def __init__(
        self,
        store: ObjectStore,
        saved: SavedRun,
        *,
        succeeded: bool,
        downloads: Downloads | None = None,
    ) -> None:
        """Unless the run `succeeded`, a CSV line with no line end may be half of one."""
        self._store, self._succeeded = store, succeeded
        self._downloads = downloads or Downloads()
        self.files = files.find(saved)
        self._downloads.keep_only({file.key for file in self.files})
        self.skipped: list[str] = []
        """The files that were meant to have metrics and could not be read, each with why."""

    def final(self, wanted: str = "") -> dict[str, float]:
        """The numbers in `metrics.json`, or else the last value of each series.

        If that file does not have the `wanted` metric, the last values are added to its numbers.
        """
        found = self.results
        if found and (not wanted or names.matching(wanted, found)):
            return found
        return {name: samples[-1].value for name, samples in self.series.items()} | found

    @unlocked_cached_property
    def results(self) -> dict[str, float]:
        """The numbers in `metrics.json`."""
        return text_logs.values(self._result_rows)

    @unlocked_cached_property
    def series(self) -> Series:
        """If formats share a name, TensorBoard's series is used, then the CSV file's."""
        return self.text_series | self._of_kind("events")

    @unlocked_cached_property
    def text_series(self) -> Series:
        """Those from CSV and JSON files. Some jobs keep a whole history in `metrics.json`."""
        history = continued([by_name(text_logs.samples(self._result_rows))])
        history = {name: samples for name, samples in history.items() if samples[1:]}
        return history | self._of_kind("json") | self._of_kind("csv")

    @unlocked_cached_property
    def _result_rows(self) -> list[text_logs.Row]:
        for file in files.best_first(self.files)[:MAX_FILES]:
            if text_logs.values(rows := list(self._rows(file))):
                return rows
            if not rows and file.size <= MAX_TEXT_BYTES:
                self.skipped.append(f"{file.path} is not a valid JSON object")
        return []

    def _of_kind(self, kind: Kind) -> Series:
        logs = files.logs(self.files, kind)
        parallel_map(self._download, list(itertools.chain(*logs.values())))
        return _named({log: self._of_log(parts) for log, parts in logs.items()})

    def _of_log(self, parts: list[MetricsFile]) -> Series:
        """Where several hosts logged a metric in an attempt, the lowest worker's values count.

        The host that logs may change from one attempt to the next, as JAX's process 0 does.
        """
        loggers: dict[tuple[int, str], int] = {}
        epochs: dict[int, text_logs.Epochs] = defaultdict(text_logs.Epochs)
        pieces = []
        for file in parts:
            attempt, rank = file.item.attempt, file.item.rank
            if file.kind == "events":
                found = self._downloads.events[file.key].samples
            else:
                found = by_name(text_logs.samples(self._rows(file), epochs[rank]))
            own = (name for name in found if loggers.setdefault((attempt, name), rank) == rank)
            pieces.append({name: found[name] for name in own})
        return continued(pieces)

    def _download(self, file: MetricsFile) -> None:
        if file.kind == "events":
            # protobuf is slow to import, and most jobs have a metrics.json.
            from tpuctl.runs.metrics.event_files import Scalars

            copy: GrowingFile = self._downloads.events.setdefault(file.key, Scalars())
        else:
            copy = self._downloads.texts.setdefault(file.key, TextFile(file))
        copy.update(self._store, file, self._downloads.stop)

    def _rows(self, file: MetricsFile) -> Iterable[text_logs.Row]:
        self._download(file)
        text = self._downloads.texts[file.key]
        if text.too_large:
            self.skipped.append(f"{file.path} is over {units.size(MAX_TEXT_BYTES)}")
        return text.rows(ended=self._succeeded)


def _named(logs: Mapping[tuple[str, ...], Series]) -> Series:
    """A name that several logs use gets what tells their paths apart, as in train/loss."""
    uses = Counter(name for series in logs.values() for name in series)
    found: Series = {}
    for log, series in logs.items():
        for name, samples in series.items():
            rivals = [other for other in logs if name in logs[other]] if uses[name] > 1 else [log]
            own = [part for part in log if not all(part in other for other in rivals)]
            found["/".join((*own, name))] = samples
    return found
