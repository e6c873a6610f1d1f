"""The Resource Manager and Cloud Billing methods on the project."""

from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.permissions import ON_PROJECTS
from tpuctl.sim.project.networks import in_host_project


class ResourceManager:
    def __init__(self, cloud: Cloud, iam: Iam) -> None:
        self._cloud = cloud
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
        self._iam.require(call, "resourcemanager.projects.get")
        return {
            "projectId": PROJECT,
            "projectNumber": PROJECT_NUMBER,
            "name": PROJECT,
            "lifecycleState": "ACTIVE",
            "parent": {"type": "organization", "id": "987654321098"},
        }

    def _get_policy(self, call: Call) -> Json:
        self._iam.require(call, "resourcemanager.projects.getIamPolicy")
        version = call.body.get("options", {}).get("requestedPolicyVersion", 0)
        return policy_api.read(self._iam.policy, version)

    def _set_policy(self, call: Call) -> Json:
        self._iam.require(call, "resourcemanager.projects.setIamPolicy")
        return policy_api.write(
            self._cloud, self._iam, call, self._iam.policy, _grantable_on_project
        )

    def _test(self, call: Call) -> Json:
        host = in_host_project(call.resource)
        allows = self._cloud.networks.host_allows if host else self._iam.allows
        return policy_api.test_permissions(call, ON_PROJECTS, partial(allows, call.caller.email))

    def _org_policy(self, call: Call) -> Json:
        self._iam.require(call, "orgpolicy.policy.get")
        cloud, name = self._cloud, call.body.get("constraint", "")
        if name == "constraints/compute.vmExternalIpAccess":
            allowed = cloud.networks.external_ips_allowed
            return {"constraint": name, "listPolicy": {"allValues": "ALLOW" if allowed else "DENY"}}
        enforced = {
            "constraints/compute.requireShieldedVm": cloud.shielded_vms_required,
            "constraints/compute.requireOsLogin": cloud.os_login_required,
            "constraints/compute.disableGuestAttributesAccess": not cloud.guest_attributes_allowed,
        }
        if name in enforced:
            return {"constraint": name, "booleanPolicy": omit_empty({"enforced": enforced[name]})}
        if name.startswith("constraints/"):
            raise not_simulated(f"other constraints, perhaps {name}")
        raise ApiError(400, f"Invalid constraint name: '{name}'.")

    def _billing(self, call: Call) -> Json:
        self._iam.require(call, "resourcemanager.projects.get")
        info: Json = {"name": call.resource, "projectId": PROJECT}
        if self._cloud.billing:
            info["billingAccountName"] = "billingAccounts/000000-000000-000000"
        return info | omit_empty({"billingEnabled": self._cloud.billing})


def _grantable_on_project(role: str) -> bool:
    return not role.startswith("roles/storage.legacy")
