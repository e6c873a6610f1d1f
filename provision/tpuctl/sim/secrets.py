"""Secret Manager. Guesses: that an empty payload is rejected, and the minimum TTL."""

import base64
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import google_crc32c

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import (
    Call,
    Handler,
    Json,
    last_segment,
    omit_empty,
    parse_duration,
    parse_timestamp,
    timestamp,
)
from tpuctl.sim.core.cloud import GOOGLE, Cloud
from tpuctl.sim.core.errors import ApiError, not_simulated, reject_unsimulated, wrong_state
from tpuctl.sim.core.filters import parse_filter
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.zones import REGIONS
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.permissions import PERMISSIONS
from tpuctl.sim.iam.policy import Policy
from tpuctl.sim.iam.roles import BASIC_ROLES

_ID = re.compile(r"[a-zA-Z0-9_-]{1,255}")
_ANNOTATION = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?")
_PAYLOAD_BYTES = 64 * 1024
_ANNOTATION_BYTES = 16 * 1024
_MIN_TTL_SECONDS = 60
_LOCATIONS = REGIONS - {"us-central2"}
_UNSIMULATED = (
    *("customerManagedEncryption", "rotation", "secretType", "tags", "topics"),
    *("versionAliases", "versionDestroyTtl"),
)
_MAX_PAGE_SIZE = 25000
_UNSIMULATED_FILTER = re.compile(
    r"(^|[\s(])(NOT\b|-|\w+_time|replication|rotation|topics|annotations)"
)
_ON_SECRETS = frozenset(name for name in PERMISSIONS if name.startswith("secretmanager.")) - {
    "secretmanager.secrets.create",
    "secretmanager.secrets.list",
}


@dataclass(frozen=True)
class Version:
    body: Json
    data: bytes = field(repr=False)


@dataclass(eq=False)
class Secret:
    body: Json
    serial: int
    versions: list[Version] = field(default_factory=list)
    policy: Policy = field(default_factory=Policy)


class Secrets:
    def __init__(self, cloud: Cloud, iam: Iam) -> None:
        self.by_id: dict[str, Secret] = {}
        self._cloud = cloud
        self._iam = iam
        self._made = 0

    def handlers(self) -> dict[str, Handler]:
        return {
            "secretmanager.secrets.create": self._create,
            "secretmanager.secrets.get": lambda call: self._open(call, "secrets.get").body,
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

    def create(self, id: str, requested: Json) -> Secret:
        if not _ID.fullmatch(id):
            raise ApiError(400, f"Secret ID [{id}] must match the format [{_ID.pattern}].")
        _check_fields(requested)
        expires = self._expiry(requested)
        if id in self.by_id:
            raise ApiError(409, f"Secret [{_name_of(id)}] already exists.")
        body = {
            "name": _name_of(id),
            "replication": requested["replication"],
            **self._new_version_fields(),
        }
        body |= omit_empty({key: requested.get(key) for key in ("labels", "annotations")})
        self._made += 1
        secret = self.by_id[id] = Secret(body, self._made)
        self._set_expiry(secret, expires)
        return secret

    def add_version(self, secret: Secret, data: bytes, *, has_checksum: bool = False) -> Version:
        if not data:
            raise ApiError(400, "Secret Payload cannot be empty.")
        if len(data) > _PAYLOAD_BYTES:
            raise ApiError(400, f"The secret data must be no larger than {_PAYLOAD_BYTES} bytes.")
        body = {
            "name": f"{secret.body['name']}/versions/{len(secret.versions) + 1}",
            "state": "ENABLED",
            "replicationStatus": secret.body["replication"],
            **self._new_version_fields(),
            **omit_empty({"clientSpecifiedPayloadChecksum": has_checksum}),
        }
        secret.versions.append(Version(body, data))
        return secret.versions[-1]

    def _create(self, call: Call) -> Json:
        self._require(call, "secrets.create")
        secret = self.create(call.query.get("secretId", ""), call.body)
        self._cloud.record_call(call, "created")
        return secret.body

    def _list(self, call: Call) -> Json:
        self._require(call, "secrets.list")
        text = call.query.get("filter", "")
        if _UNSIMULATED_FILTER.search(re.sub(r'"[^"]*"', "", text)):
            raise not_simulated("filters on more than names and labels, joined by AND and OR")
        fits = parse_filter(text, secrets=True)
        found = {one.serial: one.body for one in self.by_id.values() if fits(one.body)}
        return self._newest_first(call, "secrets", found)

    def _patch(self, call: Call) -> Json:
        secret = self._open(call, "secrets.update")
        if call.query.get("updateMask") not in ("ttl", "expireTime", "expire_time"):
            raise not_simulated("changes to a secret other than its expiration")
        self._set_expiry(secret, self._expiry(call.body))
        secret.body["etag"] = self._new_version_fields()["etag"]
        self._cloud.record_call(call, "updated")
        return secret.body

    def _delete(self, call: Call) -> Json:
        secret = self._open(call, "secrets.delete")
        if call.query.get("etag", "") not in ("", secret.body["etag"]):
            raise wrong_state("The etag provided in the request does not match the resource's.")
        del self.by_id[call.path["secretsId"]]
        self._cloud.record_call(call, "deleted")
        return {}

    def _add_version(self, call: Call) -> Json:
        secret = self._open(call, "versions.add")
        payload = call.body.get("payload", {})
        data, claimed = _decode(payload.get("data", "")), payload.get("dataCrc32c")
        if claimed is not None and int(claimed) != google_crc32c.value(data):
            raise ApiError(400, "The provided checksum does not match the secret data.")
        version = self.add_version(secret, data, has_checksum=claimed is not None)
        self._cloud.record_call(call, "updated")
        return version.body

    def _get_policy(self, call: Call) -> Json:
        secret = self._open(call, "secrets.getIamPolicy")
        return policy_api.read(secret.policy, call.query.get("options.requestedPolicyVersion", 0))

    def _set_policy(self, call: Call) -> Json:
        secret = self._open(call, "secrets.setIamPolicy")
        return policy_api.write(self._cloud, self._iam, call, secret.policy, _grantable_on_secret)

    def _test(self, call: Call) -> Json:
        policy = self._policy(call)
        allows = partial(self._iam.allows, call.caller.email, on=policy)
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
        secret = self._open(call, "versions.list")
        if call.query.get("filter"):
            raise not_simulated("filters on versions")
        bodies = {number: version.body for number, version in enumerate(secret.versions)}
        return self._newest_first(call, "versions", bodies)

    def _version(self, call: Call, verb: str) -> Version:
        secret = self._open(call, f"versions.{verb}")
        if not secret.versions:
            raise _not_found(call.path["secretsId"], or_empty=True)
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

    def _policy(self, call: Call) -> Policy | None:
        secret = self.by_id.get(call.path.get("secretsId", ""))
        return secret.policy if secret else None

    def _require(self, call: Call, permission: str) -> None:
        if "locationsId" in call.path:
            raise not_simulated("regional secrets")
        self._iam.require(call, f"secretmanager.{permission}", self._policy(call))

    def _open(self, call: Call, permission: str) -> Secret:
        """Only a caller who holds the permission on the project learns that a secret is absent."""
        self._require(call, permission)
        id = call.path["secretsId"]
        if id not in self.by_id:
            raise _not_found(id, or_empty="versionsId" in call.path)
        return self.by_id[id]

    def _new_version_fields(self) -> Json:
        return {"createTime": timestamp(self._cloud.now), "etag": f'"{self._cloud.random_hex(14)}"'}

    def _expiry(self, requested: Json) -> float:
        if "ttl" in requested and "expireTime" in requested:
            raise ApiError(400, "Only one of ttl and expire_time can be set.")
        expires = math.inf
        if "ttl" in requested:
            expires = self._cloud.now + parse_duration(requested["ttl"])
        elif "expireTime" in requested:
            expires = parse_timestamp(requested["expireTime"])
        if expires < self._cloud.now + _MIN_TTL_SECONDS:
            raise ApiError(400, f"A secret cannot expire in less than {_MIN_TTL_SECONDS} seconds.")
        return expires

    def _set_expiry(self, secret: Secret, expires: float) -> None:
        secret.body.pop("expireTime", None)
        if expires < math.inf:
            secret.body["expireTime"] = when = timestamp(expires)
            self._cloud.after(expires - self._cloud.now, partial(self._expire, secret, when))

    def _expire(self, secret: Secret, when: str) -> None:
        id = last_segment(secret.body["name"])
        if self.by_id.get(id) is secret and secret.body.get("expireTime") == when:
            del self.by_id[id]
            self._cloud.record("sim.expire", f"projects/{PROJECT}/secrets/{id}", GOOGLE, "deleted")


def _name_of(id: str) -> str:
    """Responses use the project number, even if the request used the project ID."""
    return f"projects/{PROJECT_NUMBER}/secrets/{id}"


def _not_found(id: str, *, or_empty: bool) -> ApiError:
    return ApiError(404, f"Secret [{_name_of(id)}] not found{' or has no versions' * or_empty}.")


def _check_fields(requested: Json) -> None:
    reject_unsimulated("secrets", requested, _UNSIMULATED)
    if problem := validation.label_problem(requested.get("labels", {})):
        raise ApiError(400, problem)
    notes = requested.get("annotations", {})
    size = sum(len(f"{key}{text}".encode()) for key, text in notes.items())
    if size >= _ANNOTATION_BYTES or not all(map(_ANNOTATION.fullmatch, notes)):
        raise ApiError(400, "The annotations have an invalid key, or are too large.")
    _check_replication(requested.get("replication", {}))


def _check_replication(replication: Json) -> None:
    if len(replication) != 1:
        raise ApiError(400, "Secret.replication must be either automatic or user-managed.")
    replicas = replication.get("userManaged", {}).get("replicas", [])
    if replication.get("automatic") or any("customerManagedEncryption" in one for one in replicas):
        raise not_simulated("customer-managed keys")
    places = [replica.get("location", "") for replica in replicas]
    if "userManaged" in replication and not 0 < len(places) == len(set(places)):
        raise ApiError(400, "User-managed replication needs replicas, in different locations.")
    for place in places:
        if place not in _LOCATIONS:
            raise ApiError(400, f"The replica location [{place}] is not supported.")


def _grantable_on_secret(role: str) -> bool:
    return role in BASIC_ROLES or role.startswith(("roles/secretmanager.", "projects/"))


def _decode(text: str) -> bytes:
    """Google's JSON takes either alphabet, with or without padding."""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ApiError(400, "Invalid value at 'payload.data' (TYPE_BYTES).") from None
