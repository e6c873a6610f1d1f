"""`RunInfo`: a run's state, duration and cost, derived from its records."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl.protocol.bucket.store import Store
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.drain import MAX_UNATTENDED_SECONDS
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS, deadlines
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.protocol.runs.records import RunPhase, RunState, RunSummary
from tpuctl.protocol.runs.retry import latest_checkpoint
from tpuctl.runs.record import masking
from tpuctl.runs.time_split import TimeSplit, split, spot_saved

NO_CHECKPOINT_SECONDS = 30 * 60.0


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
    """The worker that failed first."""
    reason: str = ""
    outputs: Path | None = None
    """The local folder, once they have been fetched to one."""
    duration: float = 0.0
    """The seconds for which it has had a slice, setup included, over all its attempts."""
    cost: float = 0.0
    """What the slice cost in that time, by the plan's price."""
    unsaved: tuple[str, ...] = ()
    """The files that could not be uploaded, and why."""
    withheld: tuple[str, ...] = ()
    """The first few files that were not stored because they contain a key or a secret."""
    submitted_by: str = ""
    """The account that queued it. Empty if an earlier tpuctl did not record that."""
    cancelled_by: str | None = None
    """The account that cancelled it, or deleted its cluster. None if a limit did, or nobody."""
    slices: tuple[int, ...] = ()
    """The slices that it is on, or that it ended on. Empty while it waits."""
    time: TimeSplit = field(default_factory=TimeSplit)
    """Its seconds of `waiting`, `setup`, `restore`, `running`, and work that was `lost`."""
    spot_saved: float | None = None
    """Dollars, after what preemptions cost. None unless it ran on spot at a known price."""
    price_note: str = ""
    """Why `cost` is not simply from the list price, as when that is only an upper bound."""
    run_name: str | None = None
    """From `--run-name`. `name` is the job's."""
    args: tuple[str, ...] = ()
    """The words after `--`, with any secret masked."""
    params: dict[str, str] = field(default_factory=dict, hash=False)
    """Its values, if it is part of a sweep."""
    git_commit: str | None = None
    """None unless its files came from a git repository."""
    git_dirty: bool | None = None
    """Whether a tracked file had been changed, or an untracked one was uploaded."""
    metrics: dict[str, float] = field(default_factory=dict, hash=False)
    """Its final metrics, once it has ended; `status` omits them. In JSON, NaN is null."""
    _cancel_requested: bool = field(default=False, repr=False, compare=False)

    @property
    def finished(self) -> bool:
        return self.exit_code is not None

    @property
    def cancelled_on_request(self) -> bool:
        """A user cancelled it, as opposed to its cluster shutting down."""
        return self.state == "cancelled" and self._cancel_requested


def describe(
    request: RunSummary, state: RunState, record: ClusterRecord | None, now: float
) -> RunInfo:
    state = _without_empty_attempt(state)
    info = _current(request, state, record, now)
    # With its cluster's record gone, nothing says when an attempt with no verdict ended.
    end = info.ended_at or 0.0 if info.finished else now
    time = split(request.submitted_at, state.attempts, end)
    return replace(
        info,
        duration=round(time.on_slice, 1),
        cost=round(time.on_slice / 3600 * request.hourly, 4),
        time=time,
        spot_saved=spot_saved(request, state.attempts, end),
        price_note=request.price_note,
        cancelled_by=one_word(_cancelled_by(request, info, state, record)) or None,
    )


def _cancelled_by(
    request: RunSummary, info: RunInfo, state: RunState, record: ClusterRecord | None
) -> str:
    if info.state in ("succeeded", "failed"):
        return ""
    if state.cancel:
        return state.cancel.by
    return (
        record.tombstone.by
        if record and record.tombstone and record.id == request.cluster_id
        else ""
    )


def _without_empty_attempt(state: RunState) -> RunState:
    """Format 1 opened an attempt for a run that was cancelled as it waited, only to close it."""
    last = state.attempts[-1] if state.attempts else None
    if last and state.cancel and not last.start and last.assignment.at > state.cancel.at:
        return replace(state, attempts=state.attempts[:-1])
    return state


def _current(
    request: RunSummary, state: RunState, record: ClusterRecord | None, now: float
) -> RunInfo:
    starts = [attempt.start.at for attempt in state.attempts if attempt.start]
    placed = [attempt.assignment.slices for attempt in state.attempts if attempt.assignment.slices]
    slices = placed[-1] if placed and not state.waiting else ()
    info = RunInfo(
        request.id,
        request.number,
        request.name,
        state.phase,
        len(placed),
        request.submitted_at,
        started_at=starts[0] if starts else None,
        submitted_by=one_word(request.submitted_by),
        slices=tuple(slice_index(each.slice_id) for each in slices if _is_slice(each.slice_id)),
        run_name=one_word(request.run_name) or None,
        args=masking.arguments(request.arguments),
        params=masking.variables(request.params),
        git_commit=one_word(request.git.commit) if request.git else None,
        git_dirty=request.git.dirty if request.git else None,
        _cancel_requested=state.cancel is not None,
    )
    if verdict := state.verdict:
        ended = replace(info, ended_at=verdict.at, exit_code=verdict.exit_code)
        return replace(
            ended,
            worker=request.worker_of(verdict.worker),
            reason=verdict.reason,
            unsaved=verdict.unsaved,
            withheld=verdict.withheld,
        )
    cancelled = replace(info, state="cancelled", exit_code=1)
    if state.finished and state.cancel:
        return replace(cancelled, ended_at=state.cancel.at, reason="it was cancelled")
    if record is None or record.id != request.cluster_id:
        return replace(cancelled, reason="its cluster was deleted")
    if (end := record.tombstone) is None:
        return info
    # A hard limit may have stopped the job early, to leave time for its uploads.
    hard = min((deadline.at for deadline in deadlines(record, None, now)), default=end.at)
    last = hard if end.at < hard <= end.at + MAX_UNATTENDED_SECONDS else end.at
    if state.live_attempt and record.tpus and now < last + 2 * SAVE_GRACE_SECONDS:
        return replace(info, state="stopping")
    ended = replace(cancelled, ended_at=end.at, reason=f"its cluster ended: {end.reason}")
    return replace(ended, state="failed") if end.failure else ended


def _is_slice(text: str) -> bool:
    """A job can write an assignment."""
    return bool(re.fullmatch(r"tpu[0-9]{0,3}", text))


def one_word(text: str) -> str:
    """A job can write an account or a name, which must not pose as another row of a table."""
    return "_".join(text.split())


def checkpoint_warning(store: Store, state: RunState, record: ClusterRecord, now: float) -> str:
    """For a run that a preemption would send back to its start."""
    spec = record.spec("tpu")
    started = next((attempt.start.at for attempt in state.attempts if attempt.start), now)
    preemptible = (
        spec is not None and spec.capacity not in ("on-demand", "reserved") and not state.finished
    )
    too_early = now < started + NO_CHECKPOINT_SECONDS
    if not preemptible or too_early or latest_checkpoint(store, state.number).fingerprint:
        return ""
    return (
        f"Run {state.number} has saved no checkpoint in {duration(NO_CHECKPOINT_SECONDS)}, so a "
        "preemption would lose all its work. Save checkpoints as it trains, anywhere but /tmp."
    )
