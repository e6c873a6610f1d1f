"""getIamPolicy, setIamPolicy and testIamPermissions, for any `Policy`.

Groups and domains are stored but grant nothing, and a policy may lose its last owner.
"""

import hashlib
import json
from collections.abc import Callable, Collection

from tpuctl.sim.core.call import Call, Json, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, concurrent_change
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.iam.auth import Iam, is_service_account
from tpuctl.sim.iam.policy import Grant, Policy, etag
from tpuctl.sim.iam.roles import BASIC_ROLES

_MEMBER_KINDS = ("user", "serviceAccount", "group", "domain")
_MAX_TESTED = 100


def read(policy: Policy, version: int) -> Json:
    _check_version(version)
    members: dict[tuple[str, str], list[str]] = {}
    for role, member, condition in sorted(policy.grants):
        members.setdefault((role, condition), []).append(member)
    bindings: list[Json] = []
    for (role, condition), names in members.items():
        binding: Json = {"role": role, "members": names}
        if condition and version == 3:
            binding["condition"] = json.loads(condition)
        elif condition:
            # An older reader gets a role that does not exist, in place of the condition.
            binding["role"] += f"_withcond_{hashlib.sha256(condition.encode()).hexdigest()[:20]}"
        bindings.append(binding)
    return omit_empty(
        {
            "version": 3 if any("condition" in binding for binding in bindings) else 1,
            "etag": etag(policy.revision),
            "bindings": bindings,
            "auditConfigs": policy.audit_configs,
        }
    )


def write(
    cloud: Cloud, iam: Iam, call: Call, policy: Policy, grantable: Callable[[str], bool]
) -> Json:
    """Replace the policy. `grantable` says whether a role applies to this kind of resource."""
    if "policy" not in call.body:
        raise ApiError(400, "A policy is required.")
    requested = call.body["policy"]
    version = requested.get("version", 0)
    _check_version(version)
    if requested.get("etag") and requested["etag"] != etag(policy.revision):
        raise concurrent_change()
    wanted = [grant for binding in requested.get("bindings", ()) for grant in _grants(binding)]
    # Without an etag Google does not look at what it overwrites, and the conditions are lost.
    affected = [*wanted, *policy.grants] if requested.get("etag") else wanted
    if version != 3 and any(grant.condition for grant in affected):
        raise ApiError(
            400, f"Specified policy version ({version}) must be at least 3 to keep conditions."
        )
    for grant in wanted:
        if grant not in policy.grants:
            _check_grant(iam, grant, grantable)
    mask = (call.body.get("updateMask") or "bindings,etag").replace(" ", "").split(",")
    if "auditConfigs" in mask:
        policy.audit_configs = requested.get("auditConfigs", [])
    effective_at = cloud.now + cloud.latencies["iam.grant"]
    policy.replace(wanted if "bindings" in mask else list(policy.grants), effective_at)
    cloud.record_call(call, "updated")
    return read(policy, 3)


def test_permissions(call: Call, valid: Collection[str], allows: Callable[[str], bool]) -> Json:
    requested = call.body.get("permissions", [])
    if len(requested) > _MAX_TESTED:
        raise ApiError(400, f"At most {_MAX_TESTED} permissions can be tested at once.")
    for permission in requested:
        if permission not in valid:
            raise ApiError(400, f"Permission {permission} is not valid for this resource.")
    return omit_empty(
        {"permissions": [permission for permission in requested if allows(permission)]}
    )


def _check_version(version: int) -> None:
    if version not in (0, 1, 3):
        raise ApiError(400, f"Invalid policy version: {version}.")


def _grants(binding: Json) -> list[Grant]:
    role, condition = binding.get("role", ""), binding.get("condition")
    if not binding.get("members"):
        raise ApiError(400, f"The binding of {role} has no members.")
    if condition is not None and not (condition.get("title") and condition.get("expression")):
        raise ApiError(400, "A condition needs a title and an expression.")
    if condition and role in BASIC_ROLES:
        raise ApiError(400, "Conditions can't be set on primitive roles.")
    text = json.dumps(condition, sort_keys=True) if condition else ""
    return [Grant(role, member, text) for member in binding["members"]]


def _check_grant(iam: Iam, grant: Grant, grantable: Callable[[str], bool]) -> None:
    role = grant.role
    if role.startswith(f"projects/{PROJECT}/") and not iam.has_role(role):
        raise ApiError(400, f"Role ({role}) does not exist in the resource's hierarchy.")
    if not (iam.has_role(role) and grantable(role)):
        raise ApiError(400, f"Role {role} is not supported for this resource.")
    check_member(iam, grant.member)


def check_member(iam: Iam, member: str, extra_kinds: Collection[str] = ()) -> None:
    kind, _, name = member.partition(":")
    if kind not in (*_MEMBER_KINDS, *extra_kinds) or not name:
        raise ApiError(400, f"The member {member} is of an unknown type.")
    if kind == "serviceAccount" and not iam.has_service_account(name):
        raise ApiError(400, f"Service account {name} does not exist.")
    if kind == "user" and is_service_account(name):
        raise ApiError(400, f'Principal {name} is of type "serviceAccount".')
