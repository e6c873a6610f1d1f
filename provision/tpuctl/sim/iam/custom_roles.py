"""The `iam.roles` methods. That a patch without a mask replaces every field is a guess."""

import re
from dataclasses import dataclass

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, concurrent_change, wrong_state
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.permissions import ON_PROJECTS
from tpuctl.sim.iam.policy import etag
from tpuctl.sim.iam.roles import ROLES, permissions_of

_ID = re.compile(r"[a-zA-Z0-9_.]{3,64}")
_EDITABLE = ("title", "description", "includedPermissions", "stage")
_MAX_BYTES = (("title", 100), ("description", 300))


@dataclass
class _Role:
    name: str
    fields: Json
    deleted: bool = False
    revision: int = 0

    def body(self) -> Json:
        state = {"name": self.name, "etag": etag(self.revision), "deleted": self.deleted}
        body = omit_empty(self.fields | state)
        # The first stage is the enum's zero, which Google's JSON leaves out.
        if body.get("stage") == "ALPHA":
            del body["stage"]
        return body


class CustomRoles:
    def __init__(self, cloud: Cloud, iam: Iam) -> None:
        self._cloud = cloud
        self._iam = iam
        self._roles: dict[str, _Role] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "iam.roles.get": self._get,
            "iam.roles.create": self._create,
            "iam.roles.patch": self._patch,
            "iam.roles.delete": self._delete,
            "iam.roles.undelete": self._undelete,
        }

    def _get(self, call: Call) -> Json:
        if not call.resource.startswith("roles/"):
            return self._open(call, "get").body()
        if call.resource not in ROLES:
            raise _not_found(call)
        included = permissions_of(call.resource)
        return {
            "name": call.resource,
            "includedPermissions": included,
            "stage": "GA",
            "etag": "AA==",
        }

    def _create(self, call: Call) -> Json:
        self._iam.require(call, "iam.roles.create")
        role_id, requested = call.body.get("roleId", ""), call.body.get("role", {})
        name = f"{call.resource}/{role_id}"
        if not _ID.fullmatch(role_id):
            raise ApiError(400, f'The role_id "{role_id}" does not match "{_ID.pattern}".')
        if requested.get("name"):
            raise ApiError(400, "The role's name must not be set when it is created.")
        if name in self._roles and self._roles[name].deleted:
            raise wrong_state(
                f"You can't create a role with role_id ({role_id}) where there is an existing "
                "role with that role_id in a deleted state."
            )
        if name in self._roles:
            raise ApiError(409, f"A role named {role_id} in projects/{name.split('/')[1]} exists.")
        fields = _checked({field: requested.get(field) for field in _EDITABLE})
        return self._save(call, _Role(name, fields), "created")

    def _patch(self, call: Call) -> Json:
        role = self._open(call, "update")
        if role.deleted:
            raise wrong_state(f"You can't update the deleted role {role.name}.")
        mask = call.query.get("updateMask", "").replace("_permissions", "Permissions")
        named = mask.split(",") if mask else _EDITABLE
        if unknown := set(named) - set(_EDITABLE):
            raise ApiError(400, f"Invalid update mask: {', '.join(sorted(unknown))}.")
        role.fields = _checked(role.fields | {field: call.body.get(field) for field in named})
        return self._save(call, role, "updated")

    def _delete(self, call: Call) -> Json:
        role = self._open(call, "delete")
        if role.deleted:
            raise wrong_state(f"The role {role.name} is already deleted.")
        role.deleted = True
        return self._save(call, role, "deleted")

    def _undelete(self, call: Call) -> Json:
        role = self._open(call, "undelete")
        if not role.deleted:
            raise wrong_state(f"The role {role.name} is not deleted.")
        role.deleted = False
        return self._save(call, role, "undeleted")

    def _open(self, call: Call, verb: str) -> _Role:
        self._iam.require(call, f"iam.roles.{verb}")
        role = self._roles.get(call.resource)
        if role is None:
            raise _not_found(call)
        if (call.body.get("etag") or call.query.get("etag")) not in (None, etag(role.revision)):
            raise concurrent_change()
        return role

    def _save(self, call: Call, role: _Role, effect: str) -> Json:
        cloud = self._cloud
        role.revision += 1
        self._roles[role.name] = role
        before = self._iam.custom_roles.pop(role.name, {})
        if not role.deleted:
            effective_at = cloud.now + cloud.latencies["iam.grant"]
            included = (
                () if role.fields["stage"] == "DISABLED" else role.fields["includedPermissions"]
            )
            self._iam.custom_roles[role.name] = {
                permission: before.get(permission, effective_at) for permission in included
            }
        cloud.record_call(call, effect, role.name)
        return role.body()


def _checked(fields: Json) -> Json:
    for field, maximum in _MAX_BYTES:
        if len((fields[field] or "").encode()) > maximum:
            raise ApiError(400, f"The role's {field} is longer than {maximum} bytes.")
    included = sorted(set(fields["includedPermissions"] or ()))
    for permission in included:
        if permission not in ON_PROJECTS:
            raise ApiError(400, f"Permission {permission} is not valid.")
    return fields | {"includedPermissions": included}


def _not_found(call: Call) -> ApiError:
    return ApiError(404, f"The role named {call.resource} was not found.")
