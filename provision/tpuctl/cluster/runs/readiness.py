"""Whether a cluster has a TPU for a run: when the run is queued, and while it waits."""

import contextlib
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.protocol.adoption import how_to_resume
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import write_record_once
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.drain import read_request
from tpuctl.protocol.machine_spec import ROLES, MachineSpec, Role
from tpuctl.protocol.runs.records import Marker, RunRequest
from tpuctl.resources.machines import ResourceClient
from tpuctl.runs.info import RunInfo
from tpuctl.session import Session


def require_tpu(session: Session, record: ClusterRecord) -> MachineSpec:
    """Return the TPU's spec, or raise NoCluster if a run queued now would never start."""
    spec, status = record.spec("tpu"), record.status("tpu")
    if record.tombstone:
        cause = f"The cluster has shut down: {record.tombstone.reason}."
    elif spec is None:
        cause = record.lost or "The cluster has only a controller VM, and no TPU."
    elif is_booting(record) or (spec.detached and _controller_awaits_tpu(record)):
        return spec
    elif status.awaited(session.clock.time()):
        cause = "`tpuctl up` is still waiting for its TPU. Only `up -d` accepts runs meanwhile."
    elif status.established and not _is_gone(session, record, "vm"):
        # If the slice is lost, a queued run is what makes the controller replace it.
        return spec
    elif not (cause := _why_no_tpu(session, record)):
        return spec
    size = "" if (spec or status.former) and not record.tombstone else " --size SIZE"
    size = f" --adopt {record.external.name}" if record.external else size
    remedy = f"Run `tpuctl up -n {record.name}{size}`."
    raise errors.NoCluster(f"Cluster {record.name} cannot run a job.", cause=cause, remedy=remedy)


def is_booting(record: ClusterRecord) -> bool:
    """Whether Google has made every slice, and a controller would see to hosts that never start."""
    made = [tpu for tpu in record.tpus if tpu.ready_at and not tpu.retired]
    return _controller_awaits_tpu(record) and 0 < len(made) == len(record.tpu_specs)


def _controller_awaits_tpu(record: ClusterRecord) -> bool:
    controller = record.resource("vm")
    return bool(controller and controller.reported) and not record.status("tpu").established


def _why_no_tpu(session: Session, record: ClusterRecord) -> str:
    """Empty if any slice is up."""
    cause = "Its TPU is not up."
    for tpu in (tpu for tpu in record.tpus if tpu.phase == "ready"):
        observed = ResourceClient(session.cloud, record, tpu).observe()
        if observed and observed.phase not in ("lost", "deleting"):
            return ""
        cause = f"Its TPU is {observed.state}." if observed else "Its TPU no longer exists."
    return cause


def cancel_if_tpu_left(session: Session, ref: ClusterRef, request: RunRequest) -> None:
    """Cancel a run that was just queued, and raise, if its TPU was deleted during the upload.

    No run was waiting at that time, so the controller is not replacing the TPU.
    """
    store, now = session.store(ref.location), session.clock.time()
    # In this order: `down` withdraws its save request only after it has changed the record.
    save_request = None
    with contextlib.suppress(errors.TpuctlError):
        save_request = read_request(store)
    record = lookup.with_record(session, ref).record
    if record and (record.tombstone or record.spec("tpu") is None):
        write_record_once(store, paths.cancel(request.number), Marker(now))
        require_tpu(session, record)
    # An `up` that shrinks a pool asks only some of the slices to save.
    tpus = record.tpus if record else ()
    going = [tpu for tpu in tpus if save_request and save_request.covers(tpu.name, now)]
    if save_request and going and len(going) == len(tpus):
        write_record_once(store, paths.cancel(request.number), Marker(now))
        raise errors.NoCluster(
            f"Cluster {ref.name} cannot run a job.",
            cause=f"{save_request.who} is deleting its TPU.",
            remedy=f"When that has finished, run `tpuctl up -n {ref.name} --size SIZE`.",
        )


def _is_gone(session: Session, record: ClusterRecord, role: Role) -> bool:
    def is_gone(resource: ResourceRecord) -> bool:
        if resource.phase != "ready":
            return resource.phase == "retired"
        observed = ResourceClient(session.cloud, record, resource).observe()
        return observed is None or observed.phase in ("lost", "deleting")

    return all(is_gone(resource) for resource in record.resources if resource.role == role)


def is_stranded(session: Session, record: ClusterRecord | None) -> bool:
    """Whether the TPU and the controller are both gone. Nobody is left to record that."""
    if record and not record.tombstone and record.status("tpu").established:
        with contextlib.suppress(errors.TpuctlError):
            return all(_is_gone(session, record, role) for role in ROLES)
    return False


def as_stranded(run: RunInfo, record: ClusterRecord) -> RunInfo:
    reason = (
        "its TPU was lost, and no controller is running to replace it; "
        f"it resumes with `tpuctl logs -f -n {record.name}` or `tpuctl up -n {record.name}`"
    )
    if record.external:
        reason = f"its adopted TPU was lost; run {how_to_resume(record, run.number)}"
    return run if run.finished else replace(run, state="queued", reason=reason)
