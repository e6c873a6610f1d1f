"""Says whether a cluster's bucket holds the only copy of anything."""

import contextlib
import re
from dataclasses import dataclass

from tpuctl.protocol import paths
from tpuctl.protocol.codec import BadRecord, decode
from tpuctl.protocol.runbook import RunBook
from tpuctl.protocol.store import Entry, Store
from tpuctl.protocol.work import WorkSummary, total
from tpuctl.units import count

_RUN_FILE = re.compile(rf"{paths.RUNS}(\d+)/(logs(?=/\d+/\d+/\d+$)|outputs|checkpoints)/")
_WORK_FILE = re.compile(rf"{paths.WORK}(\d{{4}}|controller)/[^/]+/")


@dataclass(frozen=True)
class Contents:
    entries: tuple[Entry, ...]
    precious: tuple[str, ...]
    """What would be lost with it, in words."""
    runs_with_logs: tuple[int, ...]
    unfetched_runs: tuple[int, ...]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)


def appraise(store: Store) -> Contents:
    entries = store.entries("")
    held: dict[str, set[int]] = {"logs": set(), "outputs": set(), "checkpoints": set()}
    foreign, pushed, work = 0, 0, list[Entry]()
    for entry in entries:
        if match := _RUN_FILE.match(entry.path):
            held[match[2]].add(int(match[1]))
        elif _WORK_FILE.match(entry.path):
            work.append(entry)
        elif entry.path.startswith(paths.PUSHED):
            pushed += 1
        elif not paths.BOOKKEEPING.fullmatch(entry.path):
            foreign += 1
    present = {entry.path for entry in entries}
    fetched = {run for runs in held.values() for run in runs if paths.fetched(run) in present}
    spent = {run for run in held["checkpoints"] & fetched if _checkpoints_spent(store, run)}
    unfetched = held["outputs"] - fetched
    precious = (
        _of_runs("unfetched outputs", unfetched),
        _of_runs("checkpoints", held["checkpoints"] - spent),
        _of_work(store, work),
        f"{count(pushed, 'file')} in {store.location.url(paths.PUSHED)}" if pushed else "",
        f"{count(foreign, 'file')} that tpuctl did not put there" if foreign else "",
    )
    return Contents(
        tuple(entries),
        tuple(filter(None, precious)),
        tuple(sorted(held["logs"])),
        tuple(sorted(unfetched)),
    )


def _checkpoints_spent(store: Store, run: int) -> bool:
    book = RunBook(store)
    try:
        request = book.request(run)
        return (
            bool(request and not request.keep_checkpoints) and book.state(run).phase == "succeeded"
        )
    except BadRecord:
        return False


def _of_work(store: Store, entries: list[Entry]) -> str:
    indexes = [entry for entry in entries if paths.BOOKKEEPING.fullmatch(entry.path)]
    if len(indexes) == len(entries):
        return ""
    summaries = []
    for index in indexes:
        with contextlib.suppress(BadRecord):
            summaries.append(decode(WorkSummary, index.note, index.path))
    omission = total(summaries).omission
    where = f"in {store.location.url(paths.WORK)}" + (
        f"; not saved: {omission}" if omission else ""
    )
    return f"{count(len(entries) - len(indexes), 'file')} from ~/work ({where})"


def _of_runs(what: str, runs: set[int]) -> str:
    if len(runs) > 5:
        return f"{what} of {len(runs)} runs"
    numbers = ", ".join(map(str, sorted(runs)))
    return f"{what} of run{'s' if len(runs) > 1 else ''} {numbers}" if runs else ""
