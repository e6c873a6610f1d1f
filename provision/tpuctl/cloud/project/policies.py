"""Who holds which role on a project or on a service account."""

from collections.abc import Callable
from dataclasses import dataclass

from tpuctl.cloud.transport.plain import Json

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
        Grant(_folded(who), binding["role"], "condition" in binding)
        for binding in policy.get("bindings", ())
        for who in binding.get("members", ())
    )


def add(grant: Grant, policy: Json, write: Callable[[Json], object]) -> None:
    """The policy goes back whole and with its etag, so a rival's change raises Conflict."""
    if grant in grants(policy):
        return
    bindings = list(policy.get("bindings", ()))
    plain = next((b for b in bindings if b["role"] == grant.role and "condition" not in b), None)
    others = [binding for binding in bindings if binding is not plain]
    ours = {"role": grant.role, "members": [*(plain or {}).get("members", ()), grant.member]}
    write({"policy": {**policy, "version": VERSION, "bindings": [*others, ours]}})


def _folded(who: str) -> str:
    """Google keeps an address in the case that its owner chose."""
    return member(who.removeprefix("user:").lower()) if who.startswith("user:") else who
