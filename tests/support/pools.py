"""Steps that the scenarios of pools share."""

from support.queue import places
from tpuctl.protocol.machine_spec import slice_index


def ready(tpuctl):
    """The numbers of the slices that are ready, by the record."""
    return sorted(slice_index(tpu.slice_id) for tpu in tpuctl.record.tpus if tpu.phase == "ready")


def slice_of(tpuctl, run):
    """The name of the slice that the run is on, once it has started."""
    tpuctl.until(lambda: tpuctl.run(run).state == "running")
    (name,) = places(tpuctl, run)[-1]
    return name


def created(tpuctl):
    """How many nodes Google has been asked for, and has begun to create."""
    return len({change.resource for change in tpuctl.changes("nodes.create")})
