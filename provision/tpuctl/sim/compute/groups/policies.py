"""Regional workload policies, which give a group its topology."""

import re

from tpuctl.sim.compute.groups.registry import Registry
from tpuctl.sim.compute.instances.properties import check_name
from tpuctl.sim.compute.listing import link
from tpuctl.sim.compute.operations import Operation, Operations
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import invalid_field, not_simulated
from tpuctl.sim.core.ids import PROJECT

_TOPOLOGY = re.compile(r"[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}")
_KIND = "resourcePolicy"


class ResourcePolicies:
    def __init__(self, cloud: Cloud, operations: Operations) -> None:
        self.registry = Registry(cloud, operations, "resource_policy", shows_status=True)
        self._cloud = cloud
        self._operations = operations

    def handlers(self) -> dict[str, Handler]:
        return {
            "resourcePolicies.insert": self._operations.idempotent(self._insert),
            **self.registry.read_handlers(_KIND, ["regions"]),
            "resourcePolicies.delete": self._operations.idempotent(self.registry.delete),
        }

    def _insert(self, call: Call) -> Operation:
        check_name("resource.name", call.body.get("name", ""))
        if [key for key in call.body if key.endswith("Policy")] != ["workloadPolicy"]:
            raise not_simulated("resource policies other than workload policies")
        _check_workload(call.body["workloadPolicy"])
        region = link(self._cloud, f"projects/{PROJECT}/regions/{call.path['region']}")
        return self.registry.insert(
            call, call.body | {"kind": f"compute#{_KIND}", "region": region}
        )


def _check_workload(policy: Json) -> None:
    topology, field = policy.get("acceleratorTopology"), "resource.workloadPolicy"
    if topology is None or policy.get("acceleratorTopologyMode") == "PROVISION_ONLY":
        raise not_simulated("workload policies that connect no accelerator topology")
    if not _TOPOLOGY.fullmatch(topology):
        raise invalid_field(f"{field}.acceleratorTopology", topology, "Must be like 4x4 or 2x2x2.")
    if policy.get("type") != "HIGH_THROUGHPUT":
        why = "An accelerator topology needs the type HIGH_THROUGHPUT."
        raise invalid_field(f"{field}.type", policy.get("type", ""), why)
    if distance := policy.get("maxTopologyDistance"):
        why = "It cannot be combined with an accelerator topology."
        raise invalid_field(f"{field}.maxTopologyDistance", distance, why)
