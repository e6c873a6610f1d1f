"""Detects a run whose TPU and controller are both gone, so that nobody records it in the bucket."""

import contextlib
from dataclasses import replace

from tpuctl.errors import TpuctlError
from tpuctl.protocol.cluster import ROLES, ClusterRecord, Role
from tpuctl.resources.machines import ResourceClient
from tpuctl.runs.info import RunInfo
from tpuctl.session import Session


def is_gone(session: Session, record: ClusterRecord, role: Role) -> bool:
    resource = record.resource(role)
    if resource is None or resource.phase == "retired":
        return True
    if resource.phase != "ready":
        return False
    observed = ResourceClient(session.cloud, record, resource).observe()
    return observed is None or observed.phase in ("lost", "deleting")


def is_stranded(session: Session, record: ClusterRecord | None) -> bool:
    if record and not record.tombstone and record.status("tpu").established:
        with contextlib.suppress(TpuctlError):
            return all(is_gone(session, record, role) for role in ROLES)
    return False


def as_stranded(run: RunInfo, record: ClusterRecord) -> RunInfo:
    reason = (
        "its TPU was lost, and no controller is running to replace it; "
        f"it resumes with `tpuctl logs -f -n {record.name}` or `tpuctl up -n {record.name}`"
    )
    return run if run.finished else replace(run, state="queued", reason=reason)
