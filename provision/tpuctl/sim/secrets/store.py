"""Secrets as they are kept, and who may touch them."""

import math
import re
from dataclasses import dataclass, field
from functools import partial

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import (
    Call,
    Json,
    last_segment,
    parse_duration,
    parse_timestamp,
    sparse,
    timestamp,
)
from tpuctl.sim.core.cloud import GOOGLE, World
from tpuctl.sim.core.errors import ApiError, error_info, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.zones import REGIONS
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.iam.policy import Policy

_ID = re.compile(r"[a-zA-Z0-9_-]{1,255}")
_ANNOTATION = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?")
_PAYLOAD_BYTES = 64 * 1024
_ANNOTATION_BYTES = 16 * 1024
_SHORTEST_LIFE = 60
_LOCATIONS = REGIONS - {"us-central2"}
_LACKING = (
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


class Vault:
    def __init__(self, world: World, iam: Iam) -> None:
        self.world = world
        self.iam = iam
        self.by_id: dict[str, Secret] = {}
        self._made = 0

    def create(self, id: str, asked: Json) -> Secret:
        if not _ID.fullmatch(id):
            raise ApiError(400, f"Secret ID [{id}] must match the format [{_ID.pattern}].")
        _check_fields(asked)
        expires = self._expiry(asked)
        if id in self.by_id:
            raise ApiError(409, f"Secret [{name_of(id)}] already exists.")
        body = {"name": name_of(id), "replication": asked["replication"], **self._stamps()}
        body |= sparse({key: asked.get(key) for key in ("labels", "annotations")})
        self._made += 1
        secret = self.by_id[id] = Secret(body, self._made)
        self._set_expiry(secret, expires)
        return secret

    def update_expiry(self, secret: Secret, asked: Json) -> None:
        self._set_expiry(secret, self._expiry(asked))
        secret.body["etag"] = self._stamps()["etag"]

    def add_version(self, secret: Secret, data: bytes, *, summed: bool = False) -> Version:
        if not data:
            raise ApiError(400, "Secret Payload cannot be empty.")
        if len(data) > _PAYLOAD_BYTES:
            raise ApiError(400, f"The secret data must be no larger than {_PAYLOAD_BYTES} bytes.")
        body = {
            "name": f"{secret.body['name']}/versions/{len(secret.versions) + 1}",
            "state": "ENABLED",
            "replicationStatus": secret.body["replication"],
            **self._stamps(),
            **sparse({"clientSpecifiedPayloadChecksum": summed}),
        }
        secret.versions.append(Version(body, data))
        return secret.versions[-1]

    def allows(self, call: Call, permission: str) -> bool:
        secret, email = self.by_id.get(call.path.get("secretsId", "")), call.caller.email
        return self.iam.allows(email, permission) or (
            secret is not None and self.iam.allows_by(secret.policy, email, permission)
        )

    def require(self, call: Call, permission: str) -> None:
        if "locationsId" in call.path:
            raise not_simulated("regional secrets")
        if not self.allows(call, permission):
            raise ApiError(
                403,
                f"Permission '{permission}' denied for resource '{call.resource}' "
                "(or it may not exist).",
                details=[error_info("IAM_PERMISSION_DENIED", permission=permission)],
            )

    def open(self, call: Call, permission: str) -> Secret:
        """Only a caller who holds the permission on the project learns that a secret is absent."""
        self.require(call, permission)
        id = call.path["secretsId"]
        if id not in self.by_id:
            raise absent(id, or_empty="versionsId" in call.path)
        return self.by_id[id]

    def _stamps(self) -> Json:
        return {"createTime": timestamp(self.world.now), "etag": f'"{self.world.random_hex(14)}"'}

    def _expiry(self, asked: Json) -> float:
        if "ttl" in asked and "expireTime" in asked:
            raise ApiError(400, "Only one of ttl and expire_time can be set.")
        if "ttl" in asked:
            expires = self.world.now + parse_duration(asked["ttl"])
        else:
            expires = parse_timestamp(asked["expireTime"]) if "expireTime" in asked else math.inf
        if expires < self.world.now + _SHORTEST_LIFE:
            raise ApiError(400, f"A secret cannot expire in less than {_SHORTEST_LIFE} seconds.")
        return expires

    def _set_expiry(self, secret: Secret, expires: float) -> None:
        secret.body.pop("expireTime", None)
        if expires < math.inf:
            secret.body["expireTime"] = when = timestamp(expires)
            self.world.after(expires - self.world.now, partial(self._expire, secret, when))

    def _expire(self, secret: Secret, when: str) -> None:
        id = last_segment(secret.body["name"])
        if self.by_id.get(id) is secret and secret.body.get("expireTime") == when:
            del self.by_id[id]
            self.world.record("sim.expire", f"projects/{PROJECT}/secrets/{id}", GOOGLE, "deleted")


def name_of(id: str) -> str:
    """Answers name the project by its number, however the request named it."""
    return f"projects/{PROJECT_NUMBER}/secrets/{id}"


def absent(id: str, *, or_empty: bool) -> ApiError:
    return ApiError(404, f"Secret [{name_of(id)}] not found{' or has no versions' * or_empty}.")


def _check_fields(asked: Json) -> None:
    for name in _LACKING:
        if asked.get(name):
            raise not_simulated(f"secrets with {name}")
    if problem := validation.label_problem(asked.get("labels", {})):
        raise ApiError(400, problem)
    notes = asked.get("annotations", {})
    size = sum(len(f"{key}{text}".encode()) for key, text in notes.items())
    if size >= _ANNOTATION_BYTES or not all(map(_ANNOTATION.fullmatch, notes)):
        raise ApiError(400, "The annotations have an invalid key, or are too large.")
    _check_replication(asked.get("replication", {}))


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
