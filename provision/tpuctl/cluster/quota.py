"""Lists the resources that use an exceeded quota, which Google's error does not."""

from collections.abc import Iterator, Sequence

from tpuctl import errors
from tpuctl.catalog.sizes import TPU_HOSTS, region_of
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import Machine
from tpuctl.cluster.reconcile import failures
from tpuctl.protocol.cluster import CreateFailure
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources import labels

_MAX_LINES = 10


def explained(cloud: Cloud, error: errors.TpuctlError, spec: MachineSpec) -> errors.TpuctlError:
    """`error`, with what uses each exceeded quota added to its cause."""
    if isinstance(error.result, failures.FailureReport):
        error.cause += usage(cloud, error.result.failures, spec)
    return error


def usage(cloud: Cloud, failed: Sequence[CreateFailure], spec: MachineSpec) -> str:
    """Lines that list what uses the exceeded quotas, each after a newline. "" if none was."""
    full = {f.zone: f for f in failed if issubclass(failures.error_class(f), errors.QuotaExceeded)}
    if not full:
        return ""
    try:
        found = [line for failure in full.values() for line in _quota_users(cloud, failure, spec)]
    except errors.TpuctlError as error:
        return f"\nCould not list what uses the quota. {error.cause}"
    lines = list(dict.fromkeys(found))
    if not lines:
        return "\nNothing else is using this quota, so its limit is too low."
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES} more: `tpuctl gc` lists them all"]
    return "\n  ".join(["\nThe quota is in use by:", *lines])


def _quota_users(cloud: Cloud, failure: CreateFailure, spec: MachineSpec) -> Iterator[str]:
    kind, region = failures.error_class(failure), region_of(failure.zone)

    def counts(zone: str) -> bool:
        regional = kind is errors.RegionQuotaExceeded and region_of(zone) == region
        return zone == failure.zone or regional or kind is errors.GlobalQuotaExceeded

    of_tpus = failure.role == "tpu" and failure.topic != "vm_quota"
    family = spec.machine.rpartition("-")[0]
    if spec.api == "tpu" and failure.role == "tpu":
        nodes = [node for node in cloud.tpu.list().machines if counts(node.zone)]
        zones = filter(counts, cloud.tpu.zones())
        # A queued resource uses quota in every state, and its node does not count twice.
        requests = [request for zone in zones for request in cloud.queue.list(zone).machines]
        for noun, machines in (
            ("TPU", [n for n in nodes if not n.parent]),
            ("queued resource", requests),
        ):
            for machine in machines:
                if not of_tpus or machine.type.rpartition("-")[0] in (family, ""):
                    yield _line(noun, machine)
    if spec.api == "compute" or not of_tpus:
        for vm in cloud.compute.list().machines:
            alike = TPU_HOSTS.get(vm.type.partition("-")[0]) == family
            if counts(vm.zone) and (alike or not of_tpus) and vm.state != "TERMINATED":
                yield _line("VM", vm)


def _line(noun: str, machine: Machine) -> str:
    owner = machine.labels.get(labels.OWNER)
    facts = (machine.type, machine.spot and "spot", machine.state, machine.zone, owner)
    return f"{noun} {machine.name} ({', '.join(str(fact) for fact in facts if fact)})"
