"""Cloud Storage buckets. Their objects are in `objects`."""

import contextlib
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from google.auth.credentials import AnonymousCredentials

from tpuctl.cloud.models import BucketInfo
from tpuctl.cloud.project import policies
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.cloud.transport.calls import TIMEOUT, TRIES, Caller
from tpuctl.cloud.transport.rest import Transport, route
from tpuctl.errors import Conflict
from tpuctl.protocol.bucket.store import Location, PreconditionFailed

_ONCE = {"timeout": TIMEOUT, "retry": None}
_DUAL_REGIONS = {
    "nam4": ("us-central1", "us-east1"),
    "eur4": ("europe-north1", "europe-west4"),
    "asia1": ("asia-northeast1", "asia-northeast2"),
}


class StorageApi:
    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._call, self._credentials, self._endpoint = call, credentials, endpoint
        self._transport = Transport(call, credentials, endpoint)

    @cached_property
    def _client(self) -> Any:
        from google.cloud import storage

        client = storage.Client(
            project=self._call.project,
            credentials=self._credentials,
            client_options={"api_endpoint": self._endpoint},
        )
        # With its cache the client reads buckets on threads of its own, for traces that we do not
        # keep. Its variable for turning that off misses the read that follows every 404.
        client._bucket_metadata_cache = None
        route(client._http, self._endpoint, self._call)
        return client

    def store(self, location: Location) -> ObjectStore:
        return ObjectStore(self._call, self._transport, lambda: self._client, location)

    def list(self, prefix: str = "") -> tuple[BucketInfo, ...]:
        """Only this project's, which a bucket's name alone does not prove."""
        query = {"project": self._call.project, **({"prefix": prefix} if prefix else {})}
        found: tuple[BucketInfo, ...] = ()
        while True:
            page = self._call("list the buckets", lambda: self._get("", query))
            found += tuple(map(_info, page.get("items", ())))
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def get(self, name: str) -> BucketInfo | None:
        path = f"/{quote(name, '')}"
        return self._call.find(f"read bucket {name}", lambda: _info(self._get(path, {})))

    def layout(self, name: str) -> BucketInfo:
        """Only its place, which anyone who may list its objects is told."""
        path = f"/{quote(name, '')}/storageLayout"
        found = self._call(f"read where bucket {name} is", lambda: self._get(path, {}))
        return BucketInfo(name, found["location"].lower(), {}, 0.0, _regions(found))

    def grants(self, name: str) -> tuple[policies.Grant, ...]:
        path = f"/{quote(name, '')}/iam"
        query = {"optionsRequestedPolicyVersion": str(policies.VERSION)}
        action = f"read who may use bucket {name}"
        return policies.grants(self._call(action, lambda: self._get(path, query)))

    def is_public(self, name: str) -> bool:
        """Whether anyone may read its objects, without credentials."""
        anyone = StorageApi(self._call, AnonymousCredentials(), self._endpoint)
        return anyone.permits(name, "storage.objects.get")

    def permits(self, name: str, permission: str) -> bool:
        """Whether the caller holds it."""
        path, query = f"/{quote(name, '')}/iam/testPermissions", {"permissions": permission}
        found = self._call(f"test your access to bucket {name}", lambda: self._get(path, query))
        return permission in found.get("permissions", ())

    def _get(self, path: str, query: Mapping[str, str]) -> dict[str, Any]:
        return self._transport.send("GET", f"/storage/v1/b{path}", None, query)

    def create(self, name: str, region: str, labels: Mapping[str, str]) -> None:
        bucket = self._client.bucket(name)
        bucket.labels = dict(labels)
        bucket.storage_class = "STANDARD"
        bucket.iam_configuration.uniform_bucket_level_access_enabled = True
        bucket.iam_configuration.public_access_prevention = "enforced"
        # By default every deleted or overwritten object would bill for another week.
        bucket.soft_delete_policy.retention_duration_seconds = 0
        self._call(
            f"create bucket {name}",
            lambda: self._client.create_bucket(bucket, location=region, **_ONCE),
        )

    def label(self, name: str, labels: Mapping[str, str | None]) -> None:
        """Set these, and remove those that are None. The bucket's others stay."""
        target, body = f"/storage/v1/b/{quote(name, '')}", json.dumps({"labels": labels})
        self._update(f"label bucket {name}", lambda: self._transport.send("PATCH", target, body))

    def delete(self, name: str) -> None:
        """Raises Conflict if it is not empty."""
        self._call.find(f"delete bucket {name}", lambda: self._client.bucket(name).delete(**_ONCE))

    def grant(self, name: str, member: str, *roles: str, alone: bool = False) -> None:
        """With `alone`, any other service account that holds all these roles loses them."""
        bucket, action = self._client.bucket(name), f"give {member} access to bucket {name}"

        def add() -> None:
            # Version 3, or writing the policy back would drop its conditional bindings.
            policy = bucket.get_iam_policy(requested_policy_version=3, **_ONCE)
            plain = [b for b in policy.bindings if b["role"] in roles and not b.get("condition")]
            holders = [
                {m for b in plain if b["role"] == role for m in b["members"]} for role in roles
            ]
            missing = [
                role for role, held in zip(roles, holders, strict=True) if member not in held
            ]
            others = set.intersection(*holders) - {member} if alone else set()
            ousted = {other for other in others if other.startswith("serviceAccount:")}
            if missing or ousted:
                for binding in plain:
                    binding["members"] = set(binding["members"]) - ousted
                policy.bindings += [{"role": role, "members": {member}} for role in missing]
                bucket.set_iam_policy(policy, **_ONCE)

        self._update(action, add)

    def _update(self, action: str, change: Callable[[], object]) -> None:
        """Google refuses one of two changes that meet, as a team's do in a shared bucket."""
        for _ in range(TRIES):
            with contextlib.suppress(PreconditionFailed, Conflict):
                self._call(action, change)
                return
        raise Conflict(
            f"Could not {action}.", cause="Something else keeps changing it.", remedy="Try again."
        )


def _info(bucket: Mapping[str, Any]) -> BucketInfo:
    return BucketInfo(
        name=bucket["name"],
        location=bucket["location"].lower(),
        labels=bucket.get("labels", {}),
        created_at=datetime.fromisoformat(bucket["timeCreated"]).timestamp(),
        regions=_regions(bucket),
        project_number=bucket.get("projectNumber", ""),
    )


def _regions(bucket: Mapping[str, Any]) -> tuple[str, ...]:
    location = bucket["location"].lower()
    placed = tuple(map(str.lower, bucket.get("customPlacementConfig", {}).get("dataLocations", ())))
    return placed or _DUAL_REGIONS.get(location, (location,) if "-" in location else ())
