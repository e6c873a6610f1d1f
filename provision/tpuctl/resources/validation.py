"""Checks the names in a cluster record, which any job can rewrite.

They end up in the URLs of deletes, in paths on the laptop and in its SSH configuration. So a
record may name only its own cluster, and machines that are named for that cluster.
"""

import re

from tpuctl.config.names import NODE_NAME
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MAX_SLICES
from tpuctl.resources import bucket

ZONE = r"[a-z]+-[a-z]+\d+-[a-z0-9]+"
_OPERATION = r"(?!.*\.\.)[-\w./:]+"


def validate(record: ClusterRecord, location: Location) -> None:
    if problem := _problem(record, location):
        raise BadRecord(f"{location.url(paths.CLUSTER)} is damaged ({problem}).")


def _problem(record: ClusterRecord, location: Location) -> str:
    if not (bucket.is_place_of(location, record.name) and re.fullmatch(r"[a-z0-9]+", record.id)):
        return "it names another cluster"
    for spec in record.specs:
        # These are also printed in a command for the user to paste.
        if (tpu := spec.external) and not (
            re.fullmatch(NODE_NAME, tpu.name)
            and re.fullmatch(NODE_NAME, tpu.queued_resource or "none")
            and re.fullmatch(ZONE, " ".join(spec.zones))
            and re.fullmatch(r"[-a-z0-9.:]+", record.project)
        ):
            return f"{tpu.name!r} is not a TPU that it could have adopted"
    ids = [spec.slice_id for spec in record.specs] + [each.slice_id for each in record.resources]
    counts = len(record.tpu_specs), record.status("tpu").former_slices
    if max(counts) > MAX_SLICES or not all(re.fullmatch(r"tpu[0-9]{0,2}|vm", each) for each in ids):
        return "it lists slices that no cluster has"
    for resource in record.resources:
        if not (
            re.fullmatch(rf"{record.name}-{record.id}-(tpu\d*|vm)-\d+", resource.name)
            and re.fullmatch(ZONE, resource.zone)
            and re.fullmatch(_OPERATION, resource.operation or "none")
        ):
            return f"{resource.name!r} in {resource.zone!r} is not a machine of this cluster"
    return ""
