"""Worker 0's decision about an attempt: start it, stop it, or give the verdict."""

from typing import Literal

from tpuctl.protocol.runs import Attempt, Reports, Stop, StopReason, Verdict

STALL_CODE = 124
"""As timeout(1) has it."""


def next_command(
    attempt: Attempt, reports: Reports, *, cancelled: bool, now: float
) -> Literal["start"] | Stop | Verdict | None:
    # Peers crash within a second of a lost host, so no failure counts until all have reported.
    if len(reports.done) == attempt.opening.hosts:
        return _verdict(attempt, reports, cancelled=cancelled, now=now)
    if attempt.stop:
        return None
    reason = _stop_reason(reports, cancelled=cancelled)
    if reason:
        return Stop(reason, now)
    if attempt.start is None and len(reports.ready) == attempt.opening.hosts:
        return "start"
    return None


def _stop_reason(reports: Reports, *, cancelled: bool) -> StopReason | None:
    ends = (*reports.exits, *reports.done)
    if any(end.outcome == "interrupted" for end in ends):
        return "interruption"
    if any(end.failed for end in ends):
        return "failure"
    return "cancel" if cancelled else None


def _verdict(attempt: Attempt, reports: Reports, *, cancelled: bool, now: float) -> Verdict:
    ends = sorted(reports.done, key=lambda end: (end.at, end.worker))
    if all(end.outcome == "exited" and end.code == 0 for end in ends):
        return Verdict("succeeded", now, exit_code=0)
    interrupted = next((end for end in ends if end.outcome == "interrupted"), None)
    failed = next((end for end in ends if end.failed), None)
    if attempt.stop and attempt.stop.reason == "stall" and not interrupted:
        return Verdict("failed", now, exit_code=STALL_CODE, reason=attempt.stop.detail)
    # Once a cancel has stopped one host, the others' crashes are only its echo.
    echo = attempt.stop is not None and attempt.stop.reason == "cancel"
    if failed and not interrupted and not echo:
        reason = failed.problem or f"the job exited with code {failed.code}"
        return Verdict("failed", now, exit_code=failed.code, worker=failed.worker, reason=reason)
    if cancelled or interrupted is None:
        return Verdict("cancelled", now, reason="it was cancelled")
    return Verdict("lost", now, final=False, worker=interrupted.worker, reason=interrupted.problem)
