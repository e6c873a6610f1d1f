"""The part of the login banner that changes. The profile script prints it."""

import contextlib
import time
from pathlib import Path

from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.limits import deadlines
from tpuctl.protocol.work import WorkSummary

FILE = "run/tpuctl/banner"


class Banner:
    def __init__(self, root: Path) -> None:
        self._file, self._text = root / FILE, ""

    def show(self, text: str) -> None:
        if text == self._text:
            return
        # A full disk is no reason to stop.
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            partial = self._file.with_suffix(".partial")
            partial.write_text(text, encoding="utf-8")
            partial.replace(self._file)
            self._text = text


def words(record: ClusterRecord, url: str, work: WorkSummary, leaving: str, now: float) -> str:
    lines = [f"The saved copy is in {url}/."]
    if work.left_out:
        lines.append(f"NOT SAVED: {work.omission}.")
    if work.keys:
        lines.append(f"Not saved, as it holds a key: {', '.join(work.keys)}. Use `run --secret`.")
    lines.append(f"This machine is going away: {leaving}." if leaving else _end(record, now))
    return "".join(f"{line}\n" for line in lines)


def _end(record: ClusterRecord, now: float) -> str:
    ends = []
    for stop in deadlines(record, None, now)[:1]:
        limit = "time limit" if stop.limit == "ttl" else stop.limit
        ends.append(f"at {time.strftime('%a %H:%M UTC', time.gmtime(stop.at))} (its {limit})")
    if record.limits.idle:
        ends.append(
            f"after {duration(record.limits.idle)} with no run, typing, output or other work"
        )
    if not ends:
        return f"Cluster {record.name} has no limit: it bills until you take it down."
    return f"Cluster {record.name} ends {', or '.join(ends)}."
