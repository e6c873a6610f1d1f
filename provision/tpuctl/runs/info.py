"""A run as the user sees it."""

from dataclasses import dataclass, replace
from pathlib import Path

from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.runs import RunPhase, RunRequest, RunState


@dataclass(frozen=True)
class RunInfo:
    id: str
    number: int
    name: str
    state: RunPhase
    attempts: int
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    """The job's own, once it has ended. A cancelled run has 1."""
    worker: int | None = None
    """The one that failed first."""
    reason: str = ""
    outputs: Path | None = None
    """The local folder, once they have been fetched to one."""

    @property
    def finished(self) -> bool:
        return self.exit_code is not None


def describe(request: RunRequest, state: RunState, record: ClusterRecord | None) -> RunInfo:
    starts = [attempt.start.at for attempt in state.attempts if attempt.start]
    info = RunInfo(
        request.id,
        request.number,
        request.name,
        state.phase,
        len(state.attempts),
        request.submitted_at,
        started_at=starts[0] if starts else None,
    )
    if verdict := state.verdict:
        ended = replace(info, ended_at=verdict.at, exit_code=verdict.exit_code)
        return replace(ended, worker=verdict.worker, reason=verdict.reason)
    cancelled = replace(info, state="cancelled", exit_code=1)
    if state.finished and state.cancel:
        return replace(cancelled, ended_at=state.cancel.at, reason="it was cancelled")
    if record is None or record.id != request.cluster_id:
        return replace(cancelled, reason="its cluster was taken down")
    if record.tombstone and not (state.live_attempt and record.intent("tpu")):
        reason = f"its cluster ended: {record.tombstone.reason}"
        return replace(cancelled, ended_at=record.tombstone.at, reason=reason)
    return info
