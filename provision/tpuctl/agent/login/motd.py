"""The changing part of the login banner, which the profile script prints."""

import contextlib
import time
from pathlib import Path

from tpuctl.agent.host.disk import write_atomically
from tpuctl.protocol.adoption import adopted_by
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import duration
from tpuctl.protocol.limits import deadlines
from tpuctl.protocol.machine_spec import SliceId, role_of_slice, slice_index
from tpuctl.protocol.work_summary import WorkSummary

FILE = "run/tpuctl/banner"


class Banner:
    def __init__(self, root: Path) -> None:
        self._file, self._text = root / FILE, ""

    def show(self, text: str) -> None:
        if text == self._text:
            return
        # A full disk is no reason to stop.
        with contextlib.suppress(OSError):
            write_atomically(self._file, text.encode())
            self._text = text


def text(
    record: ClusterRecord, slice_id: SliceId, url: str, work: WorkSummary, leaving: str, now: float
) -> str:
    lines = [f"The saved copy is in {url}/."]
    if record.tpu_specs[1:] and role_of_slice(slice_id) == "tpu":
        lines.append(
            f"This is slice {slice_index(slice_id)} of {len(record.tpu_specs)}. Each has its own "
            "~/work, which is restored when it comes back."
        )
        if idle := record.limits.idle:
            lines.append(
                f"It is released after {duration(idle)} idle, even if the others are busy."
            )
    if work.left_out:
        lines.append(f"NOT SAVED: {work.omission}.")
    if keys := ", ".join(work.keys):
        lines.append(f"Not saved (contains credentials): {keys}. Use `tpuctl run --secret`.")
    adopted = adopted_by(record)
    going = "tpuctl is leaving this machine" if adopted else "This machine is shutting down"
    lines.append(f"{going}: {leaving}." if leaving else _limits(record, now))
    lines += [f"After that, {adopted.still_bills}"] if adopted else []
    return "".join(f"{line}\n" for line in lines)


def _limits(record: ClusterRecord, now: float) -> str:
    ends = []
    for stop in deadlines(record, None, now)[:1]:
        limit = "time limit" if stop.limit == "ttl" else stop.limit
        ends.append(f"at {time.strftime('%a %H:%M UTC', time.gmtime(stop.at))} (its {limit})")
    if record.limits.idle:
        idle = duration(record.limits.idle)
        ends.append(f"after {idle} idle (no run, typing, output or other work)")
    if record.external:
        return f"Cluster {record.name} ends {', or '.join(ends) or 'when you run `tpuctl down`'}."
    if not ends:
        return f"Cluster {record.name} has no limit: it bills until you run `tpuctl down`."
    return f"Cluster {record.name} is deleted {', or '.join(ends)}."
