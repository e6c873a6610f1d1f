"""Divides one cluster's charges among its runs, its idle time and its controller."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import Role
from tpuctl.protocol.runs.records import RunState
from tpuctl.runs.time_split import of_attempt


class Use(NamedTuple):
    """A time for which a machine billed, or one attempt had one slice."""

    resource: str
    start: float
    end: float
    hourly: float

    def seconds(self, since: float) -> float:
        return _amount(self.end - max(self.start, since))

    def cost(self, since: float) -> float:
        return _amount(self.seconds(since) / 3600 * self.hourly)


@dataclass(frozen=True)
class Shares:
    runs: tuple[float, ...]
    idle: float = 0.0
    controller: float = 0.0


def uses(state: RunState, hourly: float, end: float) -> Iterator[Use]:
    """`end` stands for that of an attempt with no verdict."""
    for attempt in state.attempts:
        start, slices = attempt.assignment.at, attempt.assignment.slices
        stop = start + of_attempt(attempt, end).on_slice
        yield from (Use(each.resource, start, stop, hourly / len(slices)) for each in slices)


def end_of(record: ClusterRecord, now: float) -> float:
    """When its last machine stopped, or the present."""
    if record.resources:
        return max(resource.ended_at or now for resource in record.resources)
    return record.tombstone.at if record.tombstone else now


def divide(
    record: ClusterRecord | None, runs: Sequence[Sequence[Use]], since: float, now: float
) -> Shares:
    """Of the time from `since` on. With no record, only the runs' own cost is known."""
    costs = [sum(use.cost(since) for use in run) for run in runs]
    if record is None:
        return Shares(tuple(costs))
    tpu = _charged(record, "tpu", [use for run in runs for use in run], since, now)
    # A run has the price of the day it was queued, and may be ended after its slice has gone.
    scale = min(1.0, tpu / sum(costs)) if any(costs) else 1.0
    idle, controller = _amount(tpu - sum(costs)), _charged(record, "vm", [], since, now)
    return Shares(tuple(cost * scale for cost in costs), idle, controller)


def _charged(
    record: ClusterRecord, role: Role, used: Sequence[Use], since: float, now: float
) -> float:
    """Exact for the machines that the record lists. Of those that are gone it has only the sum.

    What their runs do not account for is spread evenly over the time in which they had no run.
    """
    listed = [each for each in record.resources if each.role == role and each.ready_at]
    spans = (Use(e.name, e.ready_at or now, e.ended_at or now, e.hourly) for e in listed)
    exact = sum(span.cost(since) for span in spans)
    names = {each.name for each in listed}
    used = [use for use in used if use.resource not in names]
    slices = (
        max(1, len(record.tpu_specs), record.status(role).former_slices) if role == "tpu" else 1
    )
    # A single machine's predecessors had gone by the time that it came.
    arrivals = (each.ready_at or now for each in listed if slices == 1)
    end = min(arrivals, default=max([end_of(record, now), *(use.end for use in used)]))

    def free(start: float) -> float:
        span = _amount(end - max(record.created_at, start))
        return _amount(slices * span - sum(use.seconds(start) for use in used))

    gone = sum(_amount(each.cost) for each in record.charges if each.part == role)
    if since <= record.created_at:
        return exact + gone
    unused = _amount(gone - sum(use.cost(0) for use in used))
    spread = unused * min(1.0, free(since) / free(0)) if free(0) else 0.0
    return exact + min(gone, sum(use.cost(since) for use in used) + spread)


def _amount(value: float) -> float:
    """A job can write any number in a record."""
    return value if 0 < value < math.inf else 0.0
