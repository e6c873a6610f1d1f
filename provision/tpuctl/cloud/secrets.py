"""Secret Manager. A value travels only in a body: never in a URL, an action or an error."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import google_crc32c

from tpuctl import errors
from tpuctl.cloud.project import policies
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.transport.json_api import Json, JsonApi, timestamp

SERVICE = "secretmanager.googleapis.com"
ACCESSOR = "roles/secretmanager.secretAccessor"
MAX_BYTES = 64 * 1024

_GRANT_TRIES = 5


@dataclass(frozen=True)
class Secret:
    path: str
    """projects/P/secrets/NAME. Google answers with the project's number, not its ID."""
    location: str
    """Its region, or "global" if it is kept in several."""
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    created_at: float
    expires_at: float | None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Version:
    path: str
    """With its number, also when it was asked for by an alias."""
    state: str


@dataclass(frozen=True)
class SecretApi:
    api: JsonApi

    def path(self, name: str) -> str:
        return f"{self._collection}/{name}"

    def get(self, path: str) -> Secret | None:
        found = self.api.find(f"read secret {_name(path)}", path)
        return None if found is None else _parse(found)

    def with_label(self, label: str) -> list[Secret]:
        # Filtered here: a filter that Google interpreted differently would look like "none".
        found = self.api.items(
            "list the secrets", self._collection, {"pageSize": "1000"}, "secrets"
        )
        return [_parse(item) for item in found if label in item.get("labels", ())]

    def create(
        self,
        name: str,
        region: str,
        labels: Mapping[str, str],
        annotations: Mapping[str, str],
        seconds: int,
    ) -> Secret:
        """It has no version yet, and Google deletes it after that many seconds."""
        body = {"labels": dict(labels), "annotations": dict(annotations), "ttl": f"{seconds}s"}

        def send(replication: Json) -> Secret:
            whole, query = body | {"replication": replication}, {"secretId": name}
            return _parse(
                self.api.send(f"create secret {name}", "POST", self._collection, whole, query)
            )

        try:
            return send({"userManaged": {"replicas": [{"location": region}]}})
        except (errors.Rejected, errors.NotOffered):
            # Secret Manager is not in every region that has TPUs.
            return send({"automatic": {}})

    def extend_ttl(self, path: str, seconds: int) -> None:
        action, body = f"extend the expiration of secret {_name(path)}", {"ttl": f"{seconds}s"}
        self.api.send(action, "PATCH", path, body, {"updateMask": "ttl"})

    def delete(self, path: str) -> None:
        with contextlib.suppress(errors.NotFound):
            self.api.send(f"delete secret {_name(path)}", "DELETE", path)

    def add_version(self, path: str, value: bytes) -> str:
        payload = {
            "data": base64.b64encode(value).decode(),
            "dataCrc32c": str(google_crc32c.value(value)),
        }
        action = f"store secret {_name(path)}"
        return str(self.api.post(action, f"{path}:addVersion", {"payload": payload})["name"])

    def version(self, path: str) -> Version:
        action = f"read secret {_name(path)}"
        try:
            found = self.api.get(action, path)
        except errors.PermissionDenied:
            # The accessor's role shows a version's value, but not its description.
            return Version(self.access(path)[0], "ENABLED")
        return Version(found["name"], found.get("state", ""))

    def access(self, path: str) -> tuple[str, bytes]:
        """The version's numbered path, and its value."""
        found = self.api.get(f"read secret {_name(path)}", f"{path}:access")
        return found["name"], base64.urlsafe_b64decode(found["payload"].get("data", ""))

    def grants(self, path: str) -> tuple[Grant, ...]:
        return policies.grants(self._policy(path))

    def grant(self, path: str, grant: Grant) -> None:
        action = f"let {grant.member} read secret {_name(path)}"
        for tries_left in reversed(range(_GRANT_TRIES)):
            try:
                if body := policies.with_grant(self._policy(path), grant):
                    self.api.post(action, f"{path}:setIamPolicy", body)
                return
            except errors.Conflict:
                # A concurrent change, or our own if its reply was lost.
                if not tries_left:
                    raise

    def _policy(self, path: str) -> Json:
        query = {"options.requestedPolicyVersion": str(policies.VERSION)}
        return self.api.get(
            f"read the IAM policy of secret {_name(path)}", f"{path}:getIamPolicy", query
        )

    @property
    def _collection(self) -> str:
        return f"{self.api.project_path}/secrets"


def _name(path: str) -> str:
    return path.split("/")[3]


def _parse(found: Json) -> Secret:
    labels, annotations = found.get("labels", {}), found.get("annotations", {})
    replicas = found.get("replication", {}).get("userManaged", {}).get("replicas", ())
    region = replicas[0]["location"] if len(replicas) == 1 else "global"
    created_at = timestamp(found.get("createTime"))
    expires_at = timestamp(found.get("expireTime")) or None
    return Secret(found["name"], region, labels, annotations, created_at, expires_at)
