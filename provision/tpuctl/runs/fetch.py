"""`fetch`: downloads a run's outputs and logs, or its checkpoints."""

import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from tpuctl import errors, units
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS
from tpuctl.protocol.snapshots.saved_run import SavedRun, SnapshotPruned
from tpuctl.protocol.work_summary import name_list
from tpuctl.runs import outputs
from tpuctl.runs.download import Download
from tpuctl.runs.logs import save_logs

T = TypeVar("T")
_TRIES = 3


def output_bytes(store: ObjectStore, request: RunRequest) -> int:
    return read_saved(store, request, lambda saved: outputs.size_of(outputs.of_outputs(saved)))


def has_checkpoints(store: ObjectStore, number: int) -> bool:
    snapshot = SavedRun(store, number).restorable
    in_snapshot = snapshot and snapshot.files(CHECKPOINTS)
    return bool(in_snapshot or store.entries(paths.shared_checkpoints(number)))


def fetch(
    store: ObjectStore,
    request: RunRequest,
    target: Path,
    state_folder: Path,
    on_event: OnEvent,
    *,
    checkpoints: bool,
) -> None:
    download = Download(target, request.id, state_folder, checkpoints=checkpoints)
    fetch_checkpoints = f"tpuctl fetch {request.number} --checkpoints"

    def from_snapshot(saved: SavedRun) -> str:
        files = outputs.of_checkpoints(saved) if checkpoints else outputs.of_outputs(saved)
        if checkpoints and not files:
            raise errors.BadInput(
                f"Run {request.id} has no checkpoint to fetch.",
                cause="The run has not saved a complete checkpoint.",
                remedy=f"`tpuctl fetch {request.number}` downloads its outputs and logs.",
            )
        summary = f"{units.count(len(files), 'file')}, {units.size(outputs.size_of(files))}"
        on_event(Event("fetch", f"downloading {summary}" if files else "downloading the logs"))
        with download, tempfile.TemporaryDirectory() as scratch:
            download.fetch(store, files)
            if not checkpoints:
                save_logs(store, {request.number: Path(scratch)})
            for log in Path(scratch).iterdir():
                download.copy(log, PurePosixPath(outputs.LOGS_FOLDER, log.name))
        if not checkpoints and outputs.is_mid_save(saved):
            message = "These files are from the middle of a save, and may be incomplete. "
            message += f"`{fetch_checkpoints}` downloads the last complete save."
            on_event(Event("fetch", message, "warning"))
        return summary

    try:
        on_event(Event("fetch", read_saved(store, request, from_snapshot), "over"))
    except OSError as error:
        command = fetch_checkpoints if checkpoints else f"tpuctl fetch {request.number}"
        raise errors.TpuctlError(
            f"Could not save the files of run {request.id} to {target}.",
            cause=f"{error}.",
            remedy=f"They are safe in the bucket. Run `{command} --to FOLDER`.",
        ) from error
    if renamed := sorted(download.renamed.items()):
        names = name_list([f"{name} as {used.name}" for name, used in renamed])
        message = f"Kept your files in {target.resolve()}, and saved the run's {names}."
        on_event(Event("fetch", message, "warning"))


def read_saved(store: ObjectStore, request: RunRequest, read: Callable[[SavedRun], T]) -> T:
    """While a job runs, a snapshot can be pruned before all of it has been read."""
    for _ in range(_TRIES):
        try:
            return read(SavedRun(store, request.number))
        except (SnapshotPruned, errors.NotFound) as error:
            failure = error
    raise errors.TpuctlError(
        f"Could not read the files of run {request.id}.",
        cause=f"{failure}",
        remedy="If the run is still in progress, try again when it has ended.",
    ) from failure
