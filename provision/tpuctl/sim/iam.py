"""Principals, their roles on the project, and the tokens that stand for them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpuctl.sim.call import Caller
from tpuctl.sim.errors import unauthenticated
from tpuctl.sim.faults import NoReply
from tpuctl.sim.roles import ROLES, grants
from tpuctl.sim.world import PROJECT, PROJECT_NUMBER, World

CLOUD_PLATFORM = "https://www.googleapis.com/auth/cloud-platform"
DEFAULT_SERVICE_ACCOUNT = f"{PROJECT_NUMBER}-compute@developer.gserviceaccount.com"


@dataclass(frozen=True)
class _Token:
    caller: Caller
    expires: float
    powered: Callable[[], bool]


class Iam:
    def __init__(self, world: World) -> None:
        self._world = world
        self._roles = {DEFAULT_SERVICE_ACCOUNT: frozenset({"roles/editor"})}
        self._tokens: dict[str, _Token] = {}
        self._sessions: dict[str, Caller] = {}

    def set_roles(self, email: str, roles: Iterable[str]) -> None:
        wanted = frozenset(roles)
        if unknown := wanted - ROLES:
            raise ValueError(f"The simulator does not know {', '.join(sorted(unknown))}.")
        self._roles[email] = wanted

    def has_service_account(self, email: str) -> bool:
        return is_service_account(email) and email in self._roles

    def allows(self, email: str, permission: str) -> bool:
        return any(grants(role, permission) for role in self._roles.get(email, ()))

    def memberships(self, email: str) -> set[str]:
        """Every `member` of a bucket's policy that includes this principal."""
        kind = "serviceAccount" if is_service_account(email) else "user"
        basic = (
            f"project{name}:{PROJECT}"
            for name in ("Owner", "Editor", "Viewer")
            if f"roles/{name.lower()}" in self._roles.get(email, ())
        )
        return {f"{kind}:{email}", "allUsers", "allAuthenticatedUsers", *basic}

    def issue(
        self,
        caller: Caller,
        *,
        lifetime: float = math.inf,
        powered: Callable[[], bool] = lambda: True,
    ) -> str:
        token = f"sim-{self._world.random_hex(40)}"
        self._tokens[token] = _Token(caller, self._world.now + lifetime, powered)
        return token

    def authenticate(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        token = self._tokens.get(secret) if scheme.lower() == "bearer" else None
        if token is None or self._world.now >= token.expires:
            raise unauthenticated()
        if not token.powered():
            # Its processes live until the next tick, but a machine without power sends nothing.
            raise NoReply
        return token.caller

    def open_session(self, caller: Caller) -> str:
        """Return the id of a resumable upload, which is a credential for that upload alone."""
        session = self._world.random_hex(40)
        self._sessions[session] = caller
        return session

    def session_owner(self, session: str) -> Caller | None:
        return self._sessions.get(session)


def is_service_account(email: str) -> bool:
    return email.endswith(".gserviceaccount.com")
