"""Whether another attempt follows. A user's error and a preemption each have their own budget."""

import hashlib
from dataclasses import replace

from tpuctl.protocol import paths
from tpuctl.protocol.run_store import RunStore
from tpuctl.protocol.runs import RunState, Verdict
from tpuctl.protocol.store import Store, publish_once

FRUITLESS_STARTS = 5
"""A run ends when it is lost this often in a row, after starting, with no new checkpoint."""
FRUITLESS_ATTEMPTS = 20
"""The same, counting the attempts that were lost during setup too."""


def deliver(store: Store, run: int, attempt: int, verdict: Verdict) -> None:
    """Store an attempt's verdict, with the decision about the next one. The first stored stands."""
    book = RunStore(store)
    if verdict.outcome in ("failed", "lost"):
        request = book.request(run)
        verdict = replace(verdict, progress=checkpoint_mark(store, run))
        verdict = conclude(book.state(run), verdict, request.max_restarts if request else 0)
    publish_once(store, paths.order(run, attempt, "verdict"), verdict)


def checkpoint_mark(store: Store, run: int) -> str:
    """Changes whenever the run stores a checkpoint. Empty while it has none."""
    prefixes = (paths.checkpoint_manifests(run), paths.shared_checkpoints(run))
    stored = [(entry.path, entry.generation) for p in prefixes for entry in store.entries(p)]
    return hashlib.sha256(ascii(stored).encode()).hexdigest()[:16] if stored else ""


def conclude(state: RunState, verdict: Verdict, max_restarts: int) -> Verdict:
    """`verdict` is for the state's last attempt."""
    verdicts = [attempt.verdict or verdict for attempt in state.attempts]
    if verdict.outcome == "failed":
        failures = sum(earlier.outcome == "failed" for earlier in verdicts)
        return replace(verdict, final=failures > max_restarts or state.cancel is not None)
    if state.cancel:
        return replace(verdict, outcome="cancelled", final=True, reason="it was cancelled")
    starts = attempts = 0
    mark = ""
    for attempt, ending in zip(state.attempts, verdicts, strict=True):
        if ending.progress != mark:
            mark, starts, attempts = ending.progress, 0, 0
        elif ending.outcome == "lost":
            starts, attempts = starts + (attempt.start is not None), attempts + 1
    if starts < FRUITLESS_STARTS and attempts < FRUITLESS_ATTEMPTS:
        return replace(verdict, final=False)
    reason = (
        f"it was interrupted {attempts} times in a row without storing a new checkpoint "
        f"(last: {verdict.reason}). Write to TPUCTL_CHECKPOINT_DIR more often, or leave out --spot"
    )
    return replace(verdict, final=True, reason=reason)
