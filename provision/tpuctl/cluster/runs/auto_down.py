"""The rules of `run --down`, which deletes the cluster after its last queued run.

The hosts delete the hardware by themselves. A command that is still following the run also runs
`down`, which confirms the deletion and removes the bucket.
"""

from collections.abc import Sequence
from typing import Literal

from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.runs.store import RunStore

SkipReason = Literal["already_down", "runs_queued"]


def is_requested(store: Store, record: ClusterRecord) -> bool:
    """Whether the last unfinished run has --down. A run queued behind it inherits that."""
    runs = RunStore(store)
    requests = (runs.request(state.number) for state in runs.unfinished(record.first_run)[-1:])
    return any(request and request.down for request in requests)


def skip_reason(
    *, name_reused: bool, has_resources: bool, unfinished_runs: Sequence[int]
) -> SkipReason | None:
    """Why `down` must not follow a run that has ended. A newer cluster may have its name."""
    if name_reused or not has_resources:
        return "already_down"
    return "runs_queued" if unfinished_runs else None
