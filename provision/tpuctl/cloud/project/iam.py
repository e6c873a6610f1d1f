"""Service accounts and roles."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.project import policies
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.transport import discovery
from tpuctl.cloud.transport.json_api import Json, JsonApi

ACT_AS = "iam.serviceAccounts.actAs"
_DOMAIN = ".iam.gserviceaccount.com"


@dataclass(frozen=True)
class Account:
    email: str
    description: str
    disabled: bool


@dataclass(frozen=True)
class Role:
    name: str
    description: str
    permissions: frozenset[str]
    deleted: bool
    disabled: bool
    etag: str


def account_email(name: str, project: str) -> str:
    """The accounts of project example.com:lab end in @lab.example.com.iam.gserviceaccount.com."""
    return f"{name}@{'.'.join(reversed(project.split(':')))}{_DOMAIN}"


def full_name(given: str, project: str) -> str:
    name = given.strip().lower().removeprefix("serviceaccount:")
    if re.fullmatch(r"[a-z][-a-z0-9]*", name):
        return account_email(name, project)
    if not re.fullmatch(r"[-a-z0-9_.]+@[-a-z0-9.]+\.gserviceaccount\.com", name):
        raise errors.BadInput(
            f"{given!r} is not a valid service account name.",
            cause="Use a name such as trainer, or an address such as "
            "trainer@PROJECT.iam.gserviceaccount.com.",
            remedy=f"`gcloud iam service-accounts list --project {project}` shows them.",
        )
    return name


def project_of(email: str) -> str | None:
    """None for Google's default accounts, whose addresses do not name it."""
    domain = email.partition("@")[2]
    if not domain.endswith(_DOMAIN):
        return None
    return ":".join(reversed(domain.removesuffix(_DOMAIN).split(".", 1)))


@dataclass(frozen=True)
class IamApi:
    api: JsonApi

    def account(self, email: str) -> Account | None:
        found = self.api.find(f"read service account {email}", _path(email))
        if found is None:
            return None
        return Account(found["email"], found.get("description", ""), found.get("disabled", False))

    def create_account(self, name: str, title: str, description: str) -> None:
        details = {"displayName": title, "description": description}
        action, body = (
            f"create service account {name}",
            {"accountId": name, "serviceAccount": details},
        )
        self._change(action, "serviceAccounts.create", name=self.api.project_path, body=body)

    def may_act_as(self, email: str) -> bool:
        path, body = f"{_path(email)}:testIamPermissions", {"permissions": [ACT_AS]}
        found = self.api.post(f"test your permissions on {email}", path, body)
        return ACT_AS in found.get("permissions", ())

    def grants(self, email: str) -> tuple[Grant, ...]:
        """The roles that others have on the account."""
        return policies.grants(self._policy(email))

    def grant(self, email: str, grant: Grant) -> None:
        if body := policies.with_grant(self._policy(email), grant):
            action = f"let {grant.member} act as {email}"
            self._change(action, "serviceAccounts.setIamPolicy", resource=_path(email), body=body)

    def role(self, name: str) -> Role | None:
        found = self.api.find(f"read role {name}", name)
        if found is None:
            return None
        return Role(
            name,
            found.get("description", ""),
            frozenset(found.get("includedPermissions", ())),
            found.get("deleted", False),
            found.get("stage") == "DISABLED",
            found.get("etag", ""),
        )

    def create_role(
        self, name: str, title: str, description: str, permissions: Iterable[str]
    ) -> None:
        parent, _, role_id = name.rpartition("/roles/")
        role = {
            "title": title,
            "description": description,
            "includedPermissions": sorted(permissions),
            "stage": "GA",
        }
        body = {"roleId": role_id, "role": role}
        self._change(f"create role {role_id}", "roles.create", parent=parent, body=body)

    def update_role(self, role: Role, permissions: Iterable[str]) -> None:
        body = {"includedPermissions": sorted(permissions), "etag": role.etag}
        action, mask = f"update role {role.name}", "includedPermissions"
        self._change(action, "roles.patch", name=role.name, updateMask=mask, body=body)

    def undelete_role(self, role: Role) -> None:
        body = {"etag": role.etag}
        self._change(f"restore role {role.name}", "roles.undelete", name=role.name, body=body)

    def _change(self, action: str, method: str, **arguments: object) -> None:
        discovery.send(self.api, action, f"projects.{method}", **arguments)

    def _policy(self, email: str) -> Json:
        path = f"{_path(email)}:getIamPolicy"
        query = {"options.requestedPolicyVersion": str(policies.VERSION)}
        return self.api.send(f"read the IAM policy of {email}", "POST", path, None, query)


def _path(email: str) -> str:
    # Under "-", Google answers 403 for an account that does not exist.
    return f"projects/{project_of(email) or '-'}/serviceAccounts/{email}"
