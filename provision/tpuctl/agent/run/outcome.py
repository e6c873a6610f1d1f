"""Pure rules for how an attempt's end on one host is reported and saved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpuctl.agent.host.open_files import Writers
from tpuctl.agent.run.process.command import Ending
from tpuctl.agent.sync.mid_save.job_end import JobEnd
from tpuctl.protocol.runs.records import Exit


@dataclass(frozen=True)
class StopRequest:
    deadline: float
    """By `time.monotonic`."""
    interruption: str
    """Why the host is going away, or "" if worker 0 ordered the stop."""


def with_stop(end: Exit, stop: StopRequest | None, *, failed_first: bool = False) -> Exit:
    """A job that was told to stop has not finished, even if it exits with 0."""
    if stop and stop.interruption:
        return replace(end, outcome="interrupted", problem=stop.interruption)
    return replace(end, outcome="stopped", problem="") if stop and not failed_first else end


def with_unsaved(end: Exit, unsaved: Sequence[str]) -> Exit:
    """A job that lost files has not succeeded."""
    end = replace(end, unsaved=(*end.unsaved, *unsaved))
    if end.outcome == "exited" and end.code == 0:
        return replace(end, code=1, problem="the job succeeded, but some files could not be saved")
    return end


def job_end(ending: Ending, signals: Sequence[tuple[float, Writers]]) -> JobEnd:
    """`signals` has the time of each signal that the agent sent, and the files open just before."""
    others = [files for _, files in signals]
    until_sigterm = sum(at <= (ending.sigterm_at or 0.0) for at, _ in signals)
    at_sigterm = others.pop(until_sigterm - 1) if until_sigterm else {}
    return JobEnd(
        *(ending.code, ending.at, ending.sigterm_at, ending.failed_at, ending.killed),
        open_at_sigterm=at_sigterm,
        open_at_sigkill={file: math.inf for files in others for file in files},
    )
