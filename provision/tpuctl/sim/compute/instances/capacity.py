"""Checks that fail an insert's operation, not the call: quota, reservations and accounts.

Guesses: flex-start uses only the spot quota, TPUs need no `CPUS`, and a reservation fits one size.
"""

from tpuctl.sim.compute.instances.properties import Properties
from tpuctl.sim.compute.instances.spec import InstanceSpec
from tpuctl.sim.compute.operations import Operation
from tpuctl.sim.core.capacity import Demand, regional
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.iam.auth import Iam


def claim(cloud: Cloud, holder: str, spec: InstanceSpec, count: int = 1) -> Failure | None:
    """Claim the quota and reservation for `count` such VMs, all or nothing."""
    quotas, demands = cloud.quotas, _demands(spec, count)
    for demand in demands:
        if not quotas.allows(demand):
            limit = f"{quotas.limit(demand):.1f} in region {demand.place}"
            message = f"Quota '{demand.metric.partition('/')[0]}' exceeded. Limit: {limit}."
            return Failure("QUOTA_EXCEEDED", message, 403)
    machine, name = spec.properties.machine, spec.properties.scheduling.reservation
    size = machine.tpu.size(machine.chips * count) if machine.tpu else machine.name
    if name and not cloud.reservations.hold(holder, spec.zone, size, name):
        message = f"Specified reservation '{name}' does not have available resources for {size}."
        return Failure("ZONE_RESOURCE_POOL_EXHAUSTED", message, 503)
    quotas.hold(holder, demands)
    return None


def check_account(iam: Iam, operation: Operation, properties: Properties) -> None:
    """Make the operation fail unless its caller may act as the VM's service account."""
    account, call = properties.account, operation.call
    if operation.failure or not account or iam.may_act_as(call.caller.email, account["email"]):
        return
    message = (
        f"The user does not have access to service account '{account['email']}'.  "
        f"User: '{call.caller.email}'.  Ask a project owner to grant you the "
        "iam.serviceAccountUser role on the service account"
    )
    operation.failure = Failure("SERVICE_ACCOUNT_ACCESS_DENIED", message, 400)


def _demands(spec: InstanceSpec, count: int) -> list[Demand]:
    machine, scheduling = spec.properties.machine, spec.properties.scheduling
    addresses = regional("IN_USE_ADDRESSES", spec.zone, count * spec.external_ip)
    if machine.tpu is None:
        return [regional("CPUS", spec.zone, count * machine.cpus), addresses]
    chips = 0 if scheduling.reservation else count * machine.chips
    spot = scheduling.spot or scheduling.flex
    return [machine.tpu.demand(spec.zone, chips, spot=spot), addresses]
