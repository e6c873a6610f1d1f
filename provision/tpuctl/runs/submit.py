"""Puts a job's code and data in the bucket, and then the request that the hosts watch for."""

import tempfile
from dataclasses import replace
from pathlib import Path

from tpuctl import units
from tpuctl.cloud.objects import ObjectStore
from tpuctl.data import named
from tpuctl.errors import BadInput
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import side_by_side
from tpuctl.protocol import paths
from tpuctl.protocol.codec import encode
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.runs import RunRequest
from tpuctl.protocol.store import Stale, Store
from tpuctl.runs.bundle import Bundle

_MANIFEST = "manifest.json"


def check_data(data: str) -> None:
    if data and not data.startswith("gs://") and data not in named.NAMES:
        raise BadInput(
            f"There is no data set {data!r}.",
            cause=f"`data` takes a gs:// URL or a name: {', '.join(named.NAMES)}.",
            remedy="Copy local data to a bucket in the TPU's region, and give its URL.",
        )


def stage_data(
    store: ObjectStore, data: str, *, sample: bool, cache: Path, on_event: OnEvent
) -> str:
    """Return the data's URL."""
    if not data or data.startswith("gs://"):
        return data
    prefix = paths.data_set(named.locate(data, sample=sample))
    present = {entry.path for entry in store.entries(prefix)}
    if prefix + _MANIFEST not in present:
        folder = named.build(
            data, sample=sample, cache=cache, on_progress=lambda text: on_event(Event("data", text))
        )
        on_event(Event("data", f"uploading {data}"))
        shards = [f for f in folder.glob("*.tfrecord") if prefix + f.name not in present]
        side_by_side(lambda shard: store.upload(prefix + shard.name, shard), shards)
        # Last, so that a set with a manifest is whole.
        store.upload(prefix + _MANIFEST, folder / _MANIFEST)
    what = f"a sample of {data} that ships with tpuctl; nothing was downloaded" if sample else data
    on_event(Event("data", f"TFRecords in the bucket: {what}", "done"))
    return store.location.url(prefix)


def stage_code(store: ObjectStore, bundle: Bundle, on_event: OnEvent) -> str | None:
    if not bundle.members:
        return None
    path = paths.bundle(bundle.digest)
    what = f"{units.count(len(bundle.members), 'file')}, {units.size(bundle.size)}"
    if not store.entries(path):
        on_event(Event("code", f"uploading {what}"))
        with tempfile.TemporaryDirectory() as scratch:
            bundle.write(archive := Path(scratch, "code.tar.gz"))
            store.upload(path, archive)
    on_event(Event("code", f"in the bucket: {what}", "done"))
    return path


def enqueue(store: Store, draft: RunRequest, first_run: int) -> RunRequest:
    """Take the next free number. The draft's id is the random end of the final one."""
    number = max(RunBook(store).numbers(first_run), default=first_run - 1)
    while True:
        number += 1
        request = replace(draft, number=number, id=f"{number}-{draft.name}-{draft.id}")
        try:
            store.write(paths.request(number), encode(request), expect=0)
        except Stale:
            continue
        return request
