"""IAM policies: who has which role on a project, service account, secret or bucket."""

from dataclasses import dataclass

from tpuctl.cloud.transport.json_api import Json

VERSION = 3
"""Any lower, and writing a policy back would drop its conditions."""


@dataclass(frozen=True)
class Grant:
    member: str
    role: str
    conditional: bool = False


def member(email: str) -> str:
    return f"{'serviceAccount' if email.endswith('.gserviceaccount.com') else 'user'}:{email}"


def grants(policy: Json) -> tuple[Grant, ...]:
    return tuple(
        Grant(_lowercased(who), binding["role"], "condition" in binding)
        for binding in policy.get("bindings", ())
        for who in binding.get("members", ())
    )


def with_grant(policy: Json, grant: Grant) -> Json | None:
    """The body of `setIamPolicy`, or None if there is nothing to change.

    It has the whole policy and its etag, so a concurrent change raises Conflict.
    """
    if grant in grants(policy):
        return None
    bindings = list(policy.get("bindings", ()))
    plain = next((b for b in bindings if b["role"] == grant.role and "condition" not in b), None)
    others = [binding for binding in bindings if binding is not plain]
    ours = {"role": grant.role, "members": [*(plain or {}).get("members", ()), grant.member]}
    return {"policy": {**policy, "version": VERSION, "bindings": [*others, ours]}}


def _lowercased(who: str) -> str:
    """Google keeps an address in the case that its owner chose."""
    return member(who.removeprefix("user:").lower()) if who.startswith("user:") else who
