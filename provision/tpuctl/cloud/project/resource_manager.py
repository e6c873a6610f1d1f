"""A project itself: its state, who may do what in it, and its organisation's policies."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpuctl.cloud.project import policies
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.transport.plain import Json, PlainApi


@dataclass(frozen=True)
class ProjectInfo:
    number: str
    state: str
    parent: str
    """"folder" or "organization", whose roles it inherits; "" if it stands alone."""


@dataclass(frozen=True)
class ProjectApi:
    api: PlainApi

    def get(self) -> ProjectInfo:
        found = self.api.get(f"read project {self.api.call.project}", self._path)
        parent = found.get("parent", {}).get("type", "")
        return ProjectInfo(found["projectNumber"], found.get("lifecycleState", "ACTIVE"), parent)

    def permitted(self, permissions: Iterable[str]) -> frozenset[str]:
        """Those that the caller holds, from wherever."""
        body = {"permissions": sorted(permissions)}
        found = self.api.post("test your permissions", f"{self._path}:testIamPermissions", body)
        return frozenset(found.get("permissions", ()))

    def grants(self) -> tuple[Grant, ...]:
        return policies.grants(self._policy())

    def grant(self, grant: Grant) -> None:
        action, path = f"give {grant.member} {grant.role}", f"{self._path}:setIamPolicy"
        policies.add(grant, self._policy(), lambda body: self.api.post(action, path, body))

    def forbids_external_ips(self) -> bool:
        rule = self._constraint("compute.vmExternalIpAccess").get("listPolicy", {})
        # An allow-list names single VMs, and ours get names that nobody could have listed.
        return rule.get("allValues") == "DENY" or bool(rule.get("allowedValues"))

    def requires_shielded_vms(self) -> bool:
        rule = self._constraint("compute.requireShieldedVm").get("booleanPolicy", {})
        return bool(rule.get("enforced"))

    def _constraint(self, name: str) -> Json:
        # The newer Organization Policy API would have to be enabled first.
        body = {"constraint": f"constraints/{name}"}
        return self.api.post(f"read the policy {name}", f"{self._path}:getEffectiveOrgPolicy", body)

    def _policy(self) -> Json:
        body = {"options": {"requestedPolicyVersion": policies.VERSION}}
        return self.api.post("read the project's roles", f"{self._path}:getIamPolicy", body)

    @property
    def _path(self) -> str:
        return f"projects/{self.api.call.project}"
