"""The project itself: Resource Manager's calls, and Cloud Billing's one."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, sparse
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.errors import require
from tpuctl.sim.iam.permissions import ON_PROJECTS
from tpuctl.sim.project.networks import in_host_project


class Manager:
    def __init__(self, world: World, iam: Iam) -> None:
        self._world = world
        self._iam = iam

    def handlers(self) -> dict[str, Handler]:
        return {
            "cloudresourcemanager.projects.get": self._get,
            "cloudresourcemanager.projects.getIamPolicy": self._get_policy,
            "cloudresourcemanager.projects.setIamPolicy": self._set_policy,
            "cloudresourcemanager.projects.testIamPermissions": self._test,
            "cloudresourcemanager.projects.getEffectiveOrgPolicy": self._org_policy,
            "cloudbilling.projects.getBillingInfo": self._billing,
        }

    def _get(self, call: Call) -> Json:
        require(self._iam, call, "resourcemanager.projects.get")
        return {
            "projectId": PROJECT,
            "projectNumber": PROJECT_NUMBER,
            "name": PROJECT,
            "lifecycleState": "ACTIVE",
            "parent": {"type": "organization", "id": "987654321098"},
        }

    def _get_policy(self, call: Call) -> Json:
        require(self._iam, call, "resourcemanager.projects.getIamPolicy")
        version = call.body.get("options", {}).get("requestedPolicyVersion", 0)
        return policy_api.read(self._iam.policy, version)

    def _set_policy(self, call: Call) -> Json:
        require(self._iam, call, "resourcemanager.projects.setIamPolicy")
        return policy_api.write(self._world, self._iam, call, self._iam.policy, _fits_a_project)

    def _test(self, call: Call) -> Json:
        host = in_host_project(call.resource)
        allows = self._world.networks.host_allows if host else self._iam.allows
        return policy_api.held(call, ON_PROJECTS, partial(allows, call.caller.email))

    def _org_policy(self, call: Call) -> Json:
        require(self._iam, call, "orgpolicy.policy.get")
        world, name = self._world, call.body.get("constraint", "")
        if name == "constraints/compute.vmExternalIpAccess":
            allowed = world.networks.external_ips_allowed
            return {"constraint": name, "listPolicy": {"allValues": "ALLOW" if allowed else "DENY"}}
        enforced = {
            "constraints/compute.requireShieldedVm": world.shielded_vms_required,
            "constraints/compute.requireOsLogin": world.os_login_required,
            "constraints/compute.disableGuestAttributesAccess": not world.guest_attributes_allowed,
        }
        if name in enforced:
            return {"constraint": name, "booleanPolicy": sparse({"enforced": enforced[name]})}
        if name.startswith("constraints/"):
            raise not_simulated(f"other constraints, perhaps {name}")
        raise ApiError(400, f"Invalid constraint name: '{name}'.")

    def _billing(self, call: Call) -> Json:
        require(self._iam, call, "resourcemanager.projects.get")
        info: Json = {"name": call.resource, "projectId": PROJECT}
        if self._world.billing:
            info["billingAccountName"] = "billingAccounts/000000-000000-000000"
        return info | sparse({"billingEnabled": self._world.billing})


def _fits_a_project(role: str) -> bool:
    return not role.startswith("roles/storage.legacy")
