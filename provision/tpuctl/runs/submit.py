"""Puts a job's code in the bucket, and then the request that the hosts watch for."""

import tempfile
from dataclasses import replace
from pathlib import Path

from tpuctl import units
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import PreconditionFailed, Store
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.runs.store import RunStore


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
    number = max(RunStore(store).numbers(first_run), default=first_run - 1)
    while True:
        number += 1
        request = replace(draft, number=number, id=f"{number}-{draft.name}-{draft.id}")
        try:
            store.write(paths.request(number), encode(request), expect=0)
        except PreconditionFailed:
            continue
        return request
