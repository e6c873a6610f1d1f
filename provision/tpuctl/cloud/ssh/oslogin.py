"""OS Login, which ties keys to a Google account, and the policies that bear on SSH."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from tpuctl import errors
from tpuctl.cloud.transport.calls import Caller
from tpuctl.cloud.transport.plain import PlainApi
from tpuctl.protocol.endpoints import Endpoints

REQUIRE_OS_LOGIN = "compute.requireOsLogin"
NO_GUEST_ATTRIBUTES = "compute.disableGuestAttributesAccess"

_GLANCE_SECONDS = 5.0


def switch(metadata: Mapping[str, str]) -> bool | None:
    """Whether this metadata turns OS Login on or off, if it does either."""
    value = metadata.get("enable-oslogin")
    return None if value is None else value.strip().lower() in ("true", "1", "y", "yes")


class OsLoginApi:
    def __init__(self, call: Caller, credentials: Any, endpoints: Endpoints) -> None:
        self._project = call.project
        self._api = PlainApi(replace(call, api="oslogin"), credentials, endpoints.oslogin, "/v1")
        glance = replace(call, api="cloudresourcemanager", tries=1, timeout=_GLANCE_SECONDS)
        self._policies = PlainApi(glance, credentials, endpoints.cloudresourcemanager, "/v1")

    def import_key(self, account: str | None, key: str) -> str:
        """Return the account's POSIX name. Importing a key a second time changes nothing."""
        action = "add your SSH key to your OS Login profile"
        if account is None:
            raise errors.SetupError(
                f"Could not {action}.",
                cause="The hosts use OS Login, and an access token does not say whose it is.",
                remedy="Set CLOUDSDK_CORE_ACCOUNT to the account's address.",
            )
        path = f"users/{quote(account, safe='@')}:importSshPublicKey"
        answer = self._api.send(action, "POST", path, {"key": key}, {"projectId": self._project})
        accounts = answer.get("loginProfile", {}).get("posixAccounts", ())
        for posix in sorted(accounts, key=lambda posix: not posix.get("primary")):
            if re.fullmatch(r"\w[\w.-]*", posix.get("username", "")):
                return str(posix["username"])
        raise errors.SetupError(
            f"{account} has no user name on the hosts.",
            cause="Its OS Login profile has no POSIX account.",
            remedy="Ask the administrator of its Google Workspace to allow or to make one.",
        )

    def enforced(self, constraint: str) -> bool:
        """False too when the policy cannot be read, as many people may not."""
        path = f"projects/{self._project}:getEffectiveOrgPolicy"
        try:
            policy = self._policies.post(
                f"read the policy {constraint}", path, {"constraint": f"constraints/{constraint}"}
            )
        except errors.TpuctlError:
            return False
        return bool(policy.get("booleanPolicy", {}).get("enforced"))
