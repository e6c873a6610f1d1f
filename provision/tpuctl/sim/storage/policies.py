"""The methods on a bucket's IAM policy. Custom roles cannot be granted on a bucket here."""

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.policy import Grant
from tpuctl.sim.iam.roles import ROLES
from tpuctl.sim.storage.buckets import update
from tpuctl.sim.storage.store import Bucket, Store, precondition_failed

_PUBLIC = ("allUsers", "allAuthenticatedUsers")
_BASIC_ROLE_MEMBERS = ("projectOwner", "projectEditor", "projectViewer")


class Policies:
    def __init__(self, store: Store) -> None:
        self._store = store

    def handlers(self) -> dict[str, Handler]:
        return {
            "buckets.getIamPolicy": self._get,
            "buckets.setIamPolicy": self._set,
            "buckets.testIamPermissions": self._test,
        }

    def _get(self, call: Call) -> Json:
        return _policy(self._store.open(call, "storage.buckets.getIamPolicy"))

    def _set(self, call: Call) -> Json:
        bucket, cloud = self._store.open(call, "storage.buckets.setIamPolicy"), self._store.cloud
        if call.body.get("etag") not in (None, bucket.body["etag"]):
            raise precondition_failed()
        wanted = [
            grant
            for binding in call.body.get("bindings") or ()
            for grant in self._grants(bucket, binding)
        ]
        update(self._store, call, bucket, bucket.body)
        bucket.policy.replace(wanted, cloud.now + cloud.latencies["iam.grant"])
        return _policy(bucket)

    def _test(self, call: Call) -> Json:
        bucket, requested = self._store.open(call, None), call.query["permissions"]
        for permission in requested:
            if not permission.startswith("storage."):
                raise ApiError(400, f"{permission} is not a valid Google Cloud Storage permission.")
        held = [
            permission for permission in requested if self._store.allows(call, bucket, permission)
        ]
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


def _policy(bucket: Bucket) -> Json:
    return policy_api.read(bucket.policy, 1) | {
        "kind": "storage#policy",
        "resourceId": f"projects/_/buckets/{bucket.name}",
        "etag": bucket.body["etag"],
    }
