"""The predefined roles that the simulator knows, cut down to the permissions it checks."""

from fnmatch import fnmatchcase
from functools import cache
from types import MappingProxyType

ACT_AS = "iam.serviceAccounts.actAs"

# The basic roles hold no permission on objects, nor even storage.buckets.get. They reach both
# through the legacy bindings that every new bucket starts with.
_EDIT = f"tpu.* compute.* {ACT_AS} storage.buckets.create storage.buckets.delete "
_VIEW_TPU = "tpu.*.get tpu.*.list "
_VIEW_COMPUTE = "compute.*.get* compute.*.list "
_WRITE_BUCKET = (
    "storage.buckets.get storage.objects.list storage.objects.create storage.objects.delete "
)

_PERMISSIONS = MappingProxyType(
    {
        "roles/owner": _EDIT + "storage.buckets.list",
        "roles/editor": _EDIT + "storage.buckets.list",
        "roles/viewer": _VIEW_TPU + _VIEW_COMPUTE + "storage.buckets.list",
        "roles/tpu.admin": "tpu.*",
        "roles/tpu.viewer": _VIEW_TPU,
        "roles/compute.admin": "compute.*",
        "roles/compute.instanceAdmin.v1": _VIEW_COMPUTE + "compute.instances.* compute.disks.*",
        "roles/compute.viewer": _VIEW_COMPUTE,
        "roles/iam.serviceAccountUser": ACT_AS,
        "roles/storage.admin": "storage.*",
        "roles/storage.bucketViewer": "storage.buckets.get storage.buckets.list",
        "roles/storage.objectAdmin": "storage.objects.*",
        "roles/storage.objectUser": (
            "storage.objects.create storage.objects.delete storage.objects.get "
            "storage.objects.list storage.objects.update"
        ),
        "roles/storage.objectCreator": "storage.objects.create",
        "roles/storage.objectViewer": "storage.objects.get storage.objects.list",
        "roles/storage.legacyBucketOwner": (
            _WRITE_BUCKET + "storage.buckets.update storage.buckets.?etIamPolicy"
        ),
        "roles/storage.legacyBucketWriter": _WRITE_BUCKET,
        "roles/storage.legacyBucketReader": "storage.buckets.get storage.objects.list",
        "roles/storage.legacyObjectOwner": (
            "storage.objects.get storage.objects.update storage.objects.?etIamPolicy"
        ),
        "roles/storage.legacyObjectReader": "storage.objects.get",
    }
)

ROLES = frozenset(_PERMISSIONS)


@cache
def grants(role: str, permission: str) -> bool:
    return any(fnmatchcase(permission, pattern) for pattern in _PERMISSIONS[role].split())
