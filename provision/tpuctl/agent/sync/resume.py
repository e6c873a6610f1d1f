"""Gives a run its own copy of an earlier run's checkpoints, which so stay as they were."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.protocol import paths
from tpuctl.protocol.runs import Marker, RunRequest
from tpuctl.protocol.store import publish_once

_STREAMS = 8


def inherited(bucket: Bucket, request: RunRequest, *, leads: bool, now: float) -> bool:
    """Whether the checkpoints are there. The leader copies them, once; the others ask again."""
    earlier, mark = request.resumes, paths.inherited(request.number)
    if earlier is None or bucket.read(mark):
        return True
    if not leads:
        return False
    source = replace(bucket, location=earlier.location)
    old, new = paths.checkpoints(earlier.run), paths.checkpoints(request.number)
    names = [entry.path[len(old) :] for entry in source.entries(old)]
    if not names:
        raise OSError(f"{earlier.location.url(old)} is empty, so there is nothing to resume")
    manifests = paths.checkpoint_manifests(earlier.run)[len(old) :]
    with ThreadPoolExecutor(_STREAMS) as pool:
        # Manifests last, since a checkpoint counts as whole once it has one.
        for last in (False, True):
            some = [name for name in names if name.startswith(manifests) == last]
            list(pool.map(lambda name: source.copy(old + name, bucket, new + name), some))
    publish_once(bucket, mark, Marker(now))
    return True
