"""Impersonates a service account, with short-lived tokens from the user's own credentials."""

from collections.abc import Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.cloud.auth.credentials import Login, Token
from tpuctl.cloud.models import SCOPE
from tpuctl.cloud.project.iam import project_of
from tpuctl.cloud.project.policies import member
from tpuctl.cloud.transport.clock import GoogleClock
from tpuctl.cloud.transport.connection import Connection
from tpuctl.cloud.transport.json_api import JsonApi
from tpuctl.cloud.transport.retry import Caller
from tpuctl.config.settings import Settings
from tpuctl.protocol.clock import Clock

_ROLE = "roles/iam.serviceAccountTokenCreator"


def impersonated(
    login: Login, chain: Sequence[str], project: str, settings: Settings, clock: Clock
) -> Login:
    """As in gcloud, the last of the chain is the one to act as, and each may act as the next."""
    *delegates, target = chain
    if login.account == target:
        return login
    call = Caller("iamcredentials", project, login.account or "your account", GoogleClock(clock))
    api = JsonApi(call, Connection(login.credentials, settings.endpoints, settings.http_adapter))
    action = f"impersonate {target}"
    body = {"scope": [SCOPE], "delegates": [_path(delegate) for delegate in delegates]}

    def fetch() -> str:
        try:
            return str(
                api.post(action, f"{_path(target)}:generateAccessToken", body)["accessToken"]
            )
        except (errors.PermissionDenied, errors.NotFound, errors.Rejected) as error:
            raise errors.PermissionDenied(
                error.problem, cause=error.cause, remedy=_remedy(login, chain, project)
            ) from error

    token = Token(fetch)
    # Now, so that a refusal is not taken for the answer to whichever call comes first.
    token.refresh(None)
    return replace(login, credentials=token, acting_as=target)


def _path(email: str) -> str:
    return f"projects/-/serviceAccounts/{email}"


def _remedy(login: Login, chain: Sequence[str], project: str) -> str:
    rest = " Each account in the chain needs that role on the next." if len(chain) > 1 else ""
    return (
        f"Check that {chain[0]} exists and is enabled. {login.account or 'Your account'} needs "
        f"{_ROLE} on it: `gcloud iam service-accounts add-iam-policy-binding {chain[0]} "
        f"--member {member(login.account or 'YOUR_ADDRESS')} --role {_ROLE} "
        f"--project {project_of(chain[0]) or project}`.{rest}"
    )
