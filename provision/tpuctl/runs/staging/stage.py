"""Gets a job's data into the cluster's bucket: downloads, converts and uploads, each only once."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tpuctl.cloud.objects import ObjectStore
from tpuctl.config.settings import Settings
from tpuctl.data import kaggle, manifest, named, shards
from tpuctl.errors import BadInput
from tpuctl.events import Event, OnEvent
from tpuctl.protocol import paths
from tpuctl.runs.staging import files as data_files
from tpuctl.runs.staging.source import DataSource, Prepared
from tpuctl.runs.staging.transfer import Transfer

if TYPE_CHECKING:
    from tpuctl.data.convert import Progress


def prepare(
    source: DataSource, store: ObjectStore, settings: Settings, on_event: OnEvent, *, sample: bool
) -> DataSource:
    """Do all that needs no cluster. The bucket is only read, and need not exist."""
    if source.prepared or source.kind not in ("named", "kaggle", "local"):
        return source
    cache = settings.home / "data"

    def say(text: str) -> None:
        on_event(Event("data", text))

    with data_files.on_disk():
        if source.kind == "named":
            prefix = paths.data_set(named.locate(source.given, sample=sample))
            present = {entry.path.removeprefix(prefix) for entry in store.entries(prefix)}
            if manifest.FILE_NAME in present and paths.UNFINISHED not in present:
                return source
            folder = named.build(source.given, sample=sample, cache=cache, on_progress=say)
            return replace(source, prepared=Prepared(prefix, tuple(data_files.tfrecords(folder))))
        name = source.given.removeprefix(kaggle.SCHEME)
        path = source.path or kaggle.fetch(
            name, cache=cache, environment=settings.environment, on_progress=say
        )
        files = data_files.tfrecords(path, lambda others: _not_used(others, on_event))
        files = files or data_files.tfrecords(_convert(path, cache, on_event))
        say(f"checking {source.given}")
        prefix = paths.local_data(data_files.digest(files))
        return replace(source, prepared=Prepared(prefix, tuple(files)))


def stage(
    source: DataSource, store: ObjectStore, settings: Settings, on_event: OnEvent, *, sample: bool
) -> str:
    """Return the data's URL."""
    if source.kind == "pushed":
        return store.location.url(paths.pushed(source.given))
    if source.kind in ("none", "url"):
        return source.given
    if ready := prepare(source, store, settings, on_event, sample=sample).prepared:
        with data_files.on_disk():
            transfer = Transfer.of(store, ready.prefix, ready.files)
            transfer.apply(lambda text: on_event(Event("data", text)))
    prefix = ready.prefix if ready else paths.data_set(named.locate(source.given, sample=sample))
    what = source.given
    if sample and source.kind == "named":
        what = f"a sample of {what} that ships with tpuctl; nothing was downloaded"
    on_event(Event("data", f"TFRecords in the bucket: {what}", "done"))
    return store.location.url(prefix)


def _convert(path: Path, cache: Path, on_event: OnEvent) -> Path:
    from tpuctl.data.convert import convert, fingerprint

    try:
        folder = cache / "converted" / fingerprint(path)
        if shards.is_whole(folder):
            return folder
        converted = convert(path, folder, on_progress=narrator(path.name, on_event))
    except BadInput as error:
        push = f"`tpuctl data push {shlex.quote(str(path))} NAME`"
        remedy = (
            f"{error.remedy}\nIf your job reads these files as they are: {push}, then --data NAME."
        )
        raise BadInput(error.problem, cause=error.cause, remedy=remedy) from error
    for note in converted.notes:
        on_event(Event("data", note, "note"))
    _not_used(converted.skipped, on_event)
    return folder


def _not_used(names: Sequence[str], on_event: OnEvent) -> None:
    if names:
        some = ", ".join([*names[:5], *["..."] * (len(names) > 5)])
        on_event(Event("data", f"Files not used ({len(names):,}): {some}", "warning"))


def narrator(name: str, on_event: OnEvent) -> "Callable[[Progress], None]":
    """Turns a conversion's many reports into few events, since a pipe gets a line for each."""
    told = ""

    def tell(progress: "Progress") -> None:
        nonlocal told
        text = f"converting {name}: {progress.stage}"
        if progress.total and progress.total >= 1000:
            text += f" {progress.done * 10 // progress.total * 10}%"
        if text != told:
            on_event(Event("data", told := text))

    return tell
