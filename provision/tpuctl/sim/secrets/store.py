"""Stores and validates secrets, and checks access to them.

Guesses: that an empty payload is rejected, and the minimum TTL.
"""

import math
import re
from dataclasses import dataclass, field
from functools import partial

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import (
    Call,
    Json,
    last_segment,
    omit_empty,
    parse_duration,
    parse_timestamp,
    timestamp,
)
from tpuctl.sim.core.cloud import GOOGLE, Cloud
from tpuctl.sim.core.errors import ApiError, not_simulated, reject_unsimulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.zones import REGIONS
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.policy import Policy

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


class SecretStore:
    def __init__(self, cloud: Cloud, iam: Iam) -> None:
        self.cloud = cloud
        self.iam = iam
        self.by_id: dict[str, Secret] = {}
        self._made = 0

    def create(self, id: str, requested: Json) -> Secret:
        if not _ID.fullmatch(id):
            raise ApiError(400, f"Secret ID [{id}] must match the format [{_ID.pattern}].")
        _check_fields(requested)
        expires = self._expiry(requested)
        if id in self.by_id:
            raise ApiError(409, f"Secret [{name_of(id)}] already exists.")
        body = {
            "name": name_of(id),
            "replication": requested["replication"],
            **self._new_version_fields(),
        }
        body |= omit_empty({key: requested.get(key) for key in ("labels", "annotations")})
        self._made += 1
        secret = self.by_id[id] = Secret(body, self._made)
        self._set_expiry(secret, expires)
        return secret

    def update_expiry(self, secret: Secret, requested: Json) -> None:
        self._set_expiry(secret, self._expiry(requested))
        secret.body["etag"] = self._new_version_fields()["etag"]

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

    def policy(self, call: Call) -> Policy | None:
        secret = self.by_id.get(call.path.get("secretsId", ""))
        return secret.policy if secret else None

    def require(self, call: Call, permission: str) -> None:
        if "locationsId" in call.path:
            raise not_simulated("regional secrets")
        self.iam.require(call, permission, self.policy(call))

    def open(self, call: Call, permission: str) -> Secret:
        """Only a caller who holds the permission on the project learns that a secret is absent."""
        self.require(call, permission)
        id = call.path["secretsId"]
        if id not in self.by_id:
            raise secret_not_found(id, or_empty="versionsId" in call.path)
        return self.by_id[id]

    def _new_version_fields(self) -> Json:
        return {"createTime": timestamp(self.cloud.now), "etag": f'"{self.cloud.random_hex(14)}"'}

    def _expiry(self, requested: Json) -> float:
        if "ttl" in requested and "expireTime" in requested:
            raise ApiError(400, "Only one of ttl and expire_time can be set.")
        expires = math.inf
        if "ttl" in requested:
            expires = self.cloud.now + parse_duration(requested["ttl"])
        elif "expireTime" in requested:
            expires = parse_timestamp(requested["expireTime"])
        if expires < self.cloud.now + _MIN_TTL_SECONDS:
            raise ApiError(400, f"A secret cannot expire in less than {_MIN_TTL_SECONDS} seconds.")
        return expires

    def _set_expiry(self, secret: Secret, expires: float) -> None:
        secret.body.pop("expireTime", None)
        if expires < math.inf:
            secret.body["expireTime"] = when = timestamp(expires)
            self.cloud.after(expires - self.cloud.now, partial(self._expire, secret, when))

    def _expire(self, secret: Secret, when: str) -> None:
        id = last_segment(secret.body["name"])
        if self.by_id.get(id) is secret and secret.body.get("expireTime") == when:
            del self.by_id[id]
            self.cloud.record("sim.expire", f"projects/{PROJECT}/secrets/{id}", GOOGLE, "deleted")


def name_of(id: str) -> str:
    """Responses use the project number, even if the request used the project ID."""
    return f"projects/{PROJECT_NUMBER}/secrets/{id}"


def secret_not_found(id: str, *, or_empty: bool) -> ApiError:
    return ApiError(404, f"Secret [{name_of(id)}] not found{' or has no versions' * or_empty}.")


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
