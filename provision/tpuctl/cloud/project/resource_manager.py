"""Resource Manager: a project's state, IAM policy and organization policies."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpuctl.cloud.project import policies
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.transport import discovery
from tpuctl.cloud.transport.json_api import Json, JsonApi


@dataclass(frozen=True)
class ProjectInfo:
    number: str
    state: str
    parent: str
    """"folder" or "organization", whose roles it inherits; "" if it stands alone."""


@dataclass(frozen=True)
class ProjectApi:
    api: JsonApi

    def get(self) -> ProjectInfo:
        found = self.api.get(f"read project {self.api.call.project}", self.api.project_path)
        parent = found.get("parent", {}).get("type", "")
        return ProjectInfo(found["projectNumber"], found.get("lifecycleState", "ACTIVE"), parent)

    def permitted(self, permissions: Iterable[str]) -> frozenset[str]:
        """Those that the caller has, directly or through groups and parents."""
        body = {"permissions": sorted(permissions)}
        found = self.api.post(
            "test your permissions", f"{self.api.project_path}:testIamPermissions", body
        )
        return frozenset(found.get("permissions", ()))

    def grants(self) -> tuple[Grant, ...]:
        return policies.grants(self._policy())

    def grant(self, grant: Grant) -> None:
        if body := policies.with_grant(self._policy(), grant):
            action, project = f"grant {grant.role} to {grant.member}", self.api.call.project
            discovery.send(self.api, action, "projects.setIamPolicy", resource=project, body=body)

    def forbids_external_ips(self) -> bool:
        rule = self._constraint("compute.vmExternalIpAccess").get("listPolicy", {})
        # An allow-list names single VMs, and ours get names that nobody could have listed.
        return rule.get("allValues") == "DENY" or bool(rule.get("allowedValues"))

    def enforces(self, constraint: str) -> bool:
        return bool(self._constraint(constraint).get("booleanPolicy", {}).get("enforced"))

    def _constraint(self, name: str) -> Json:
        # The newer Organization Policy API would have to be enabled first.
        body = {"constraint": f"constraints/{name}"}
        return self.api.post(
            f"read organization policy {name}",
            f"{self.api.project_path}:getEffectiveOrgPolicy",
            body,
        )

    def _policy(self) -> Json:
        body = {"options": {"requestedPolicyVersion": policies.VERSION}}
        return self.api.post(
            "read the project's IAM policy", f"{self.api.project_path}:getIamPolicy", body
        )
