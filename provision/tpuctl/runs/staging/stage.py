"""Gets a job's data into the cluster's bucket: downloads, converts and uploads, each only once."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tpuctl import units
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.config.settings import Settings
from tpuctl.data import atomic_folder, manifest
from tpuctl.data.convert.fingerprint import fingerprint
from tpuctl.data.errors import NotADataSet
from tpuctl.data.public import kaggle, named
from tpuctl.errors import BadInput
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec.script import is_catch_all
from tpuctl.protocol.bucket import paths
from tpuctl.runs.staging import files as data_files
from tpuctl.runs.staging.files import LocalFile
from tpuctl.runs.staging.models import is_model
from tpuctl.runs.staging.source import DataSource, PreparedData
from tpuctl.runs.staging.transfer import Transfer

if TYPE_CHECKING:
    from tpuctl.data.convert.convert import Progress


def prepare_data(
    source: DataSource, store: ObjectStore, settings: Settings, on_event: OnEvent
) -> DataSource:
    """Do all that needs no cluster. The bucket is only read, and need not exist."""
    if source.prepared or source.kind not in ("named", "kaggle", "local"):
        return source
    cache, mirror = settings.home / "data", settings.data_mirror

    def say(text: str) -> None:
        on_event(Event("data", text))

    with data_files.disk_errors():
        if source.kind == "named":
            prefix = paths.data_set(named.locate(source.given, mirror))
            present = {entry.path.removeprefix(prefix) for entry in store.entries(prefix)}
            if manifest.FILE_NAME in present and paths.UNFINISHED not in present:
                return source
            folder = named.build(source.given, mirror=mirror, cache=cache, on_progress=say)
            files = data_files.tfrecords(folder)
            return replace(source, prepared=PreparedData(prefix, tuple(files)))
        name = source.given.removeprefix(kaggle.SCHEME)
        path = source.path or kaggle.fetch(
            name, cache=cache, environment=settings.environment, on_progress=say
        )
        files = _as_records(path, cache, on_event, required=source.records_only)
        if unconverted := not files:
            files = _unconverted_files(path, on_event)
        say(f"checking {source.given}")
        prefix = paths.local_data(data_files.digest(files))
        return replace(source, prepared=PreparedData(prefix, tuple(files), unconverted))


def stage_data(
    source: DataSource, store: ObjectStore, settings: Settings, on_event: OnEvent
) -> str:
    """Return the data's URL."""
    if source.kind == "pushed":
        return store.location.url(paths.pushed(source.given))
    if source.kind in ("none", "url"):
        return source.given
    if ready := prepare_data(source, store, settings, on_event).prepared:
        with data_files.disk_errors():
            transfer = Transfer.of(store, ready.prefix, ready.files)
            transfer.apply(lambda text: on_event(Event("data", text)))
    mirror = settings.data_mirror
    prefix = ready.prefix if ready else paths.data_set(named.locate(source.given, mirror))
    what = source.given
    if mirror and source.kind == "named":
        what = f"{what} from the local {mirror.name} folder; nothing was downloaded"
    form = "uploaded unconverted" if ready and ready.unconverted else "TFRecords in the bucket"
    on_event(Event("data", f"{form}: {what}", "done"))
    return store.location.url(prefix)


def _as_records(path: Path, cache: Path, on_event: OnEvent, *, required: bool) -> list[LocalFile]:
    """The data as TFRecord files, or nothing if it is to be uploaded unconverted."""
    file_set = data_files.file_set_of(path)
    if not (required or file_set.read_manifest()):
        if is_model(file_set.sizes):
            return []
        # Another tool's records need the files beside them, as those of TensorFlow Datasets do.
        if records := data_files.tfrecords_in(file_set, None):
            return records if len(records) == len(file_set.sizes) else []
    elif records := data_files.tfrecords_in(
        file_set, lambda others: _warn_unused(others, on_event)
    ):
        return records
    try:
        return data_files.tfrecords(_convert(path, cache, on_event))
    except BadInput as error:
        if isinstance(error, NotADataSet) and file_set.sizes and not required:
            return []
        quoted, remedy = shlex.quote(str(path)), error.remedy
        remedy += f"\nTo pass options, run `tpuctl data convert {quoted} OUT`, then use --data OUT."
        push = f"`tpuctl data push {quoted} NAME`"
        remedy += f"\nIf your job reads these files as they are: {push}, then --data NAME."
        raise BadInput(error.problem, cause=error.cause, remedy=remedy) from error


def _unconverted_files(path: Path, on_event: OnEvent) -> list[LocalFile]:
    if is_catch_all(path.resolve()):
        cause = "That would upload all of it, including any private files there."
        remedy = "Give a folder that contains only the data."
        raise BadInput(f"{path} is not a dataset.", cause=cause, remedy=remedy)
    files, warnings = data_files.list_files(path, hidden=True)
    for warning in warnings:
        on_event(Event("data", warning, "warning"))
    return files


def _convert(path: Path, cache: Path, on_event: OnEvent) -> Path:
    folder = cache / "converted" / fingerprint(path)
    if atomic_folder.is_complete(folder):
        return folder
    from tpuctl.data.convert.convert import convert

    converted = convert(path, folder, on_progress=conversion_progress(path.name, on_event))
    splits = (f"{count:,} {split}" for split, count in converted.counts.items())
    classes = [f"{len(converted.classes):,} classes"] * bool(converted.classes)
    facts = ", ".join([*splits, *classes, *sorted(set(converted.encodings.values()))])
    for note in (f"Read {path.name} as {converted.kind}: {facts}.", *converted.notes):
        on_event(Event("data", note, "note"))
    _warn_unused(converted.skipped, on_event)
    return folder


def _warn_unused(names: Sequence[str], on_event: OnEvent) -> None:
    if names:
        message = f"Files not used ({len(names):,}): {units.first_few(names)}"
        on_event(Event("data", message, "warning"))


def conversion_progress(name: str, on_event: OnEvent) -> "Callable[[Progress], None]":
    """Turns a conversion's many reports into few events, since a pipe gets a line for each."""
    last = ""

    def report(progress: "Progress") -> None:
        nonlocal last
        text = f"converting {name}: {progress.stage}"
        if progress.total and progress.total >= 1000:
            text += f" {progress.done * 10 // progress.total * 10}%"
        if text != last:
            on_event(Event("data", last := text))

    return report
