"""Chooses the slices that `ssh`, `exec`, `cp` and `forward` connect to."""

from collections.abc import Sequence

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.ssh.endpoints import HostMap, locate, locate_as_recorded
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.machine_spec import slice_id_of, slice_index
from tpuctl.session import Session
from tpuctl.ssh.target import Workers, is_all, select_slices


def locate_slices(
    session: Session, ref: ClusterRef, given: Workers | None, on_event: OnEvent
) -> dict[int, HostMap]:
    """By number. "all" is every slice that is up, and None is the first of those."""
    if given is None and not ref.require_record().tpu_specs[1:]:
        return {0: locate(session, ref, "tpu")}
    # A pool's slices come and go while a program holds on to its cluster.
    ref = lookup.with_record(session, ref)
    record = ref.require_record()
    numbers = select_slices("all" if given is None else given, max(1, len(record.tpu_specs)))

    def attempt(number: int) -> HostMap | errors.NoCluster:
        try:
            return locate_as_recorded(session, ref, slice_id_of(number))
        except errors.NoCluster as error:
            return error

    tried: dict[int, HostMap | errors.NoCluster] = {}
    if given is None:
        for number in _ready_first(record, numbers):
            tried[number] = attempt(number)
            if isinstance(tried[number], HostMap):
                break
    else:
        tried = dict(zip(numbers, parallel_map(attempt, numbers), strict=True))
    found = {number: each for number, each in tried.items() if isinstance(each, HostMap)}
    absent = {number: each for number, each in tried.items() if not isinstance(each, HostMap)}
    # No command runs on only some of the slices that were named.
    if absent and not (found and (given is None or is_all(given))):
        raise absent[min(absent)]
    if given is None and numbers[1:]:
        note = f"Using slice {min(found)} of {len(numbers)}. --slice picks another."
        on_event(Event("ssh", note, "note"))
    elif absent:
        are = "are" if len(absent) > 1 else "is"
        on_event(
            Event("ssh", f"Skipped {numbered('slice', absent)}, which {are} not up.", "warning")
        )
    return found


def _ready_first(record: ClusterRecord, numbers: Sequence[int]) -> list[int]:
    """One that is still booting will do, since people log in to find out why."""
    ready = {slice_index(tpu.slice_id) for tpu in record.tpus if tpu.phase == "ready"}
    return sorted(numbers, key=lambda number: number not in ready)
