"""The `secrets` and `versions` methods."""

import base64
import re
from collections.abc import Mapping
from functools import partial

import google_crc32c

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.errors import ApiError, not_simulated, wrong_state
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.paging import paged
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.permissions import PERMISSIONS
from tpuctl.sim.iam.roles import BASIC_ROLES
from tpuctl.sim.secrets.store import SecretStore, Version, secret_not_found

_MAX_PAGE_SIZE = 25000
_UNSIMULATED_FILTER = re.compile(
    r"(^|[\s(])(NOT\b|-|\w+_time|replication|rotation|topics|annotations)"
)
_ON_SECRETS = frozenset(name for name in PERMISSIONS if name.startswith("secretmanager.")) - {
    "secretmanager.secrets.create",
    "secretmanager.secrets.list",
}


class SecretsApi:
    def __init__(self, secrets: SecretStore) -> None:
        self._secrets = secrets
        self._cloud = secrets.cloud

    def handlers(self) -> dict[str, Handler]:
        return {
            "secretmanager.secrets.create": self._create,
            "secretmanager.secrets.get": self._get,
            "secretmanager.secrets.list": self._list,
            "secretmanager.secrets.patch": self._patch,
            "secretmanager.secrets.delete": self._delete,
            "secretmanager.secrets.addVersion": self._add_version,
            "secretmanager.secrets.getIamPolicy": self._get_policy,
            "secretmanager.secrets.setIamPolicy": self._set_policy,
            "secretmanager.secrets.testIamPermissions": self._test,
            "secretmanager.versions.access": self._access,
            "secretmanager.versions.get": lambda call: self._version(call, "get").body,
            "secretmanager.versions.list": self._list_versions,
        }

    def _create(self, call: Call) -> Json:
        self._secrets.require(call, "secretmanager.secrets.create")
        secret = self._secrets.create(call.query.get("secretId", ""), call.body)
        self._cloud.record_call(call, "created")
        return secret.body

    def _get(self, call: Call) -> Json:
        return self._secrets.open(call, "secretmanager.secrets.get").body

    def _list(self, call: Call) -> Json:
        self._secrets.require(call, "secretmanager.secrets.list")
        if _UNSIMULATED_FILTER.search(text := call.query.get("filter", "")):
            raise not_simulated("filters on more than names and labels, joined by AND and OR")
        fits = parse_filter(text, substrings=True)
        found = {one.serial: one.body for one in self._secrets.by_id.values() if fits(one.body)}
        return self._newest_first(call, "secrets", found)

    def _patch(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.secrets.update")
        if call.query.get("updateMask") not in ("ttl", "expireTime", "expire_time"):
            raise not_simulated("changes to a secret other than its expiration")
        self._secrets.update_expiry(secret, call.body)
        self._cloud.record_call(call, "updated")
        return secret.body

    def _delete(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.secrets.delete")
        if call.query.get("etag", "") not in ("", secret.body["etag"]):
            raise wrong_state("The etag provided in the request does not match the resource's.")
        del self._secrets.by_id[call.path["secretsId"]]
        self._cloud.record_call(call, "deleted")
        return {}

    def _add_version(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.versions.add")
        payload = call.body.get("payload", {})
        data, claimed = _decode(payload.get("data", "")), payload.get("dataCrc32c")
        if claimed is not None and int(claimed) != google_crc32c.value(data):
            raise ApiError(400, "The provided checksum does not match the secret data.")
        version = self._secrets.add_version(secret, data, has_checksum=claimed is not None)
        self._cloud.record_call(call, "updated")
        return version.body

    def _get_policy(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.secrets.getIamPolicy")
        return policy_api.read(secret.policy, call.query.get("options.requestedPolicyVersion", 0))

    def _set_policy(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.secrets.setIamPolicy")
        return policy_api.write(
            self._cloud, self._secrets.iam, call, secret.policy, _grantable_on_secret
        )

    def _test(self, call: Call) -> Json:
        policy = self._secrets.policy(call)
        allows = partial(self._secrets.iam.allows, call.caller.email, on=policy)
        held = policy_api.test_permissions(call, _ON_SECRETS, allows)
        return held if policy else {}

    def _access(self, call: Call) -> Json:
        version = self._version(call, "access")
        payload = {
            "data": base64.b64encode(version.data).decode(),
            "dataCrc32c": str(google_crc32c.value(version.data)),
        }
        return {"name": version.body["name"], "payload": payload}

    def _list_versions(self, call: Call) -> Json:
        secret = self._secrets.open(call, "secretmanager.versions.list")
        if call.query.get("filter"):
            raise not_simulated("filters on versions")
        bodies = {number: version.body for number, version in enumerate(secret.versions)}
        return self._newest_first(call, "versions", bodies)

    def _version(self, call: Call, verb: str) -> Version:
        secret = self._secrets.open(call, f"secretmanager.versions.{verb}")
        if not secret.versions:
            raise secret_not_found(call.path["secretsId"], or_empty=True)
        versions = {str(number): one for number, one in enumerate(secret.versions, 1)}
        versions["latest"], wanted = secret.versions[-1], call.path["versionsId"]
        if wanted not in versions:
            name = f"{secret.body['name']}/versions/{wanted}"
            raise ApiError(404, f"Secret Version [{name}] not found.")
        return versions[wanted]

    def _newest_first(self, call: Call, field: str, by_serial: Mapping[int, Json]) -> Json:
        keyed = {f"{10**12 - serial:013}": body for serial, body in by_serial.items()}
        total = omit_empty({"totalSize": 0 if call.query.get("filter") else len(keyed)})
        return paged(self._cloud, call, field, keyed, _MAX_PAGE_SIZE) | total


def _grantable_on_secret(role: str) -> bool:
    return role in BASIC_ROLES or role.startswith(("roles/secretmanager.", "projects/"))


def _decode(text: str) -> bytes:
    """Google's JSON takes either alphabet, with or without padding."""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ApiError(400, "Invalid value at 'payload.data' (TYPE_BYTES).") from None
