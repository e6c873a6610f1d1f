"""OS Login, which ties SSH keys to a Google account."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from tpuctl import errors
from tpuctl.cloud.transport.json_api import JsonApi


def enabled_by(metadata: Mapping[str, str]) -> bool | None:
    """Whether this metadata turns OS Login on or off, if it does either."""
    value = metadata.get("enable-oslogin")
    return None if value is None else value.strip().lower() in ("true", "1", "y", "yes")


@dataclass(frozen=True)
class OsLoginApi:
    api: JsonApi

    def import_key(self, account: str | None, key: str) -> str:
        """Return the account's POSIX name. Importing a key a second time changes nothing."""
        action = "add your SSH key to your OS Login profile"
        if account is None:
            raise errors.SetupError(
                f"Could not {action}.",
                cause="The hosts use OS Login, and tpuctl cannot tell which account your "
                "access token belongs to.",
                remedy="Set CLOUDSDK_CORE_ACCOUNT to the account's email address.",
            )
        path = f"users/{quote(account, safe='@')}:importSshPublicKey"
        query = {"projectId": self.api.call.project}
        answer = self.api.send(action, "POST", path, {"key": key}, query)
        accounts = answer.get("loginProfile", {}).get("posixAccounts", ())
        for posix in sorted(accounts, key=lambda posix: not posix.get("primary")):
            if re.fullmatch(r"\w[\w.-]*", posix.get("username", "")):
                return str(posix["username"])
        raise errors.SetupError(
            f"{account} has no user name on the hosts.",
            cause="Its OS Login profile has no POSIX account.",
            remedy="Ask your Google Workspace administrator to create one.",
        )
