"""The `buckets` methods, including those on a bucket's IAM policy.

Soft delete is on by default, but deleted objects are not kept. Custom roles cannot be granted here.
"""

import re

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Handler, Json, omit_empty, timestamp
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.ids import PROJECT_NUMBER
from tpuctl.sim.core.paging import paged
from tpuctl.sim.core.zones import REGIONS
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.policy import Grant, Policy
from tpuctl.sim.iam.roles import ROLES
from tpuctl.sim.storage.store import (
    BUCKET_GRANTS,
    OBJECT_GRANTS,
    WRITE_INTERVAL,
    Bucket,
    Store,
    check_preconditions,
    etag,
    merged,
    precondition_failed,
)
from tpuctl.sim.wire import Response

_NAME = re.compile(r"(?!goog)(?!.*g[o0]{2}gle)[a-z0-9][a-z0-9_.-]{1,61}[a-z0-9]")
_MULTI_REGIONS = ("US", "EU", "ASIA")
_CLASSES = ("STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE", "REGIONAL", "MULTI_REGIONAL")
_DAY = 24 * 3600
_PUBLIC = ("allUsers", "allAuthenticatedUsers")
_BASIC_ROLE_MEMBERS = ("projectOwner", "projectEditor", "projectViewer")
_FIXED = (
    *("kind", "id", "name", "selfLink", "projectNumber", "location", "locationType"),
    *("generation", "metageneration", "etag", "timeCreated", "updated"),
)


class Buckets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cloud = store.cloud

    def handlers(self) -> dict[str, Handler]:
        return {
            "buckets.insert": self._insert,
            "buckets.get": self._get,
            "buckets.list": self._list,
            "buckets.patch": self._patch,
            "buckets.delete": self._delete,
            "buckets.getStorageLayout": self._layout,
            "buckets.getIamPolicy": self._get_policy,
            "buckets.setIamPolicy": self._set_policy,
            "buckets.testIamPermissions": self._test_permissions,
            "managedFolders.list": self._managed_folders,
        }

    def _insert(self, call: Call) -> Json:
        self._store.iam.require(call, "storage.buckets.create")
        name, location = call.body.get("name") or "", (call.body.get("location") or "US").upper()
        if not _NAME.fullmatch(name):
            raise ApiError(400, f"Invalid bucket name: '{name}'")
        if "." in name:
            raise ApiError(403, "You must verify site or domain ownership to use this name.")
        if location not in _MULTI_REGIONS and location.lower() not in REGIONS:
            raise ApiError(400, "The specified location constraint is not valid.")
        self._check_free(name)
        now = self._cloud.now
        fresh = {
            "kind": "storage#bucket",
            "id": name,
            "name": name,
            "selfLink": f"{self._cloud.base_url}/storage/v1/b/{name}",
            "projectNumber": PROJECT_NUMBER,
            "location": location,
            "locationType": "multi-region" if location in _MULTI_REGIONS else "region",
            "generation": str(self._store.next_generation()),
            "metageneration": "1",
            "etag": etag(1),
            "timeCreated": timestamp(now),
            "updated": timestamp(now),
        }
        bucket = Bucket(_configured(fresh, call.body), Policy(dict.fromkeys(BUCKET_GRANTS, now)))
        if bucket.uniform:
            bucket.policy.grants |= dict.fromkeys(OBJECT_GRANTS, now)
        self._store.buckets[name] = bucket
        self._cloud.record_call(call, "created")
        return bucket.body

    def _get(self, call: Call) -> Json:
        bucket = self._store.open(call, "storage.buckets.get")
        check_preconditions(call, bucket.body)
        return bucket.body

    def _list(self, call: Call) -> Json:
        self._store.iam.require(call, "storage.buckets.list")
        if call.query.get("softDeleted"):
            raise not_simulated("soft-deleted buckets")
        buckets, prefix = self._store.buckets, call.query.get("prefix", "")
        found = {name: one.body for name, one in buckets.items() if name.startswith(prefix)}
        return {"kind": "storage#buckets"} | paged(self._cloud, call, "items", found, 1000)

    def _patch(self, call: Call) -> Json:
        bucket = self._store.open(call, "storage.buckets.update")
        check_preconditions(call, bucket.body)
        self._update(call, bucket, _configured(bucket.body, call.body))
        return bucket.body

    def _delete(self, call: Call) -> Response:
        bucket = self._store.open(call, "storage.buckets.delete")
        check_preconditions(call, bucket.body)
        if bucket.objects:
            raise ApiError(409, "The bucket you tried to delete is not empty.")
        del self._store.buckets[bucket.name]
        self._cloud.record_call(call, "deleted")
        return Response(204)

    def _layout(self, call: Call) -> Json:
        body = self._store.open(call, "storage.objects.list").body
        kept = ("location", "locationType", "hierarchicalNamespace")
        layout = omit_empty({field: body.get(field) for field in kept})
        return {"kind": "storage#storageLayout", "bucket": body["name"], **layout}

    def _managed_folders(self, call: Call) -> Json:
        """There are never any, but gcloud lists them before it deletes a bucket."""
        self._store.open(call, "storage.objects.list")
        return {"kind": "storage#managedFolders"}

    def _get_policy(self, call: Call) -> Json:
        return _policy(self._store.open(call, "storage.buckets.getIamPolicy"))

    def _set_policy(self, call: Call) -> Json:
        bucket = self._store.open(call, "storage.buckets.setIamPolicy")
        if call.body.get("etag") not in (None, bucket.body["etag"]):
            raise precondition_failed()
        wanted = [
            grant
            for binding in call.body.get("bindings") or ()
            for grant in self._grants(bucket, binding)
        ]
        self._update(call, bucket, bucket.body)
        bucket.policy.replace(wanted, self._cloud.now + self._cloud.latencies["iam.grant"])
        return _policy(bucket)

    def _test_permissions(self, call: Call) -> Json:
        bucket, requested = self._store.open(call, None), call.query["permissions"]
        for permission in requested:
            if not permission.startswith("storage."):
                raise ApiError(400, f"{permission} is not a valid Google Cloud Storage permission.")
        held = [name for name in requested if self._store.allows(call, bucket, name)]
        return omit_empty({"kind": "storage#testIamPermissionsResponse", "permissions": held})

    def _grants(self, bucket: Bucket, binding: Json) -> list[Grant]:
        role, members = binding.get("role") or "", binding.get("members") or []
        if binding.get("condition"):
            raise not_simulated("conditional role bindings")
        if role not in ROLES or not role.startswith("roles/storage."):
            raise ApiError(400, f"Role {role} is not supported for this resource.")
        for member in members:
            if member not in _PUBLIC:
                policy_api.check_member(self._store.iam, member, _BASIC_ROLE_MEMBERS)
            elif bucket.body["iamConfiguration"]["publicAccessPrevention"] == "enforced":
                raise ApiError(412, f"Public access prevention does not allow {member}.")
        return [Grant(role, member) for member in members]

    def _update(self, call: Call, bucket: Bucket, body: Json) -> None:
        """Commit a change of metadata or policy, which share one rate limit and one version."""
        now = self._cloud.now
        if now - bucket.updated < WRITE_INTERVAL:
            limit = "the rate limit for bucket metadata updates"
            raise ApiError(429, f"The bucket {bucket.name} exceeded {limit}.")
        version = int(body["metageneration"]) + 1
        stamps = {"metageneration": str(version), "etag": etag(version), "updated": timestamp(now)}
        bucket.body, bucket.updated = body | stamps, now
        self._cloud.record_call(call, "updated")

    def _check_free(self, name: str) -> None:
        if name in self._store.buckets:
            message = "Your previous request to create the named bucket succeeded"
            raise ApiError(409, f"{message} and you already own it.")
        if name in self._store.foreign:
            raise ApiError(
                409,
                "The requested bucket name is not available. The bucket namespace is shared by "
                "all users of the system. Please select a different name and try again.",
            )


def _policy(bucket: Bucket) -> Json:
    return policy_api.read(bucket.policy, 1) | {
        "kind": "storage#policy",
        "resourceId": f"projects/_/buckets/{bucket.name}",
        "etag": bucket.body["etag"],
    }


def _configured(current: Json, patch: Json) -> Json:
    defaults = {
        "storageClass": "STANDARD",
        "softDeletePolicy": {"retentionDurationSeconds": str(7 * _DAY)},
        "iamConfiguration": {
            "uniformBucketLevelAccess": {"enabled": False},
            "publicAccessPrevention": "inherited",
        },
    }
    settable = {field: value for field, value in patch.items() if field not in _FIXED}
    body = merged(defaults, merged(current, settable))
    if body.get("versioning", {}).get("enabled") or body.get("retentionPolicy"):
        raise not_simulated("object versioning and retention")
    if problem := validation.label_problem(body.get("labels", {})):
        raise ApiError(400, problem)
    if body["storageClass"] not in _CLASSES:
        raise ApiError(400, f'Invalid storage class "{body["storageClass"]}"')
    retention = int(body["softDeletePolicy"]["retentionDurationSeconds"])
    if retention and not 7 * _DAY <= retention <= 90 * _DAY:
        raise ApiError(400, "Soft delete retention must be 0, or between 7 and 90 days.")
    prevention = body["iamConfiguration"]["publicAccessPrevention"]
    if prevention not in ("inherited", "enforced", "unspecified"):
        raise ApiError(400, f"Invalid value for publicAccessPrevention: '{prevention}'.")
    return {field: value for field, value in body.items() if value not in ({}, [])}
