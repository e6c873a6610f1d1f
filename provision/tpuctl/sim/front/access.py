"""Whether a call may be made at all: scope, project, service, billing, zone and permission."""

from types import MappingProxyType

from tpuctl.sim.call import Call
from tpuctl.sim.errors import ApiError, error_info, invalid_field, missing
from tpuctl.sim.front.discovery import Method
from tpuctl.sim.geography import REGIONS, ZONES
from tpuctl.sim.iam import Iam
from tpuctl.sim.world import PROJECT, PROJECT_NUMBER, World

TITLES = MappingProxyType(
    {"tpu": "Cloud TPU API", "compute": "Compute Engine API", "storage": "Cloud Storage API"}
)
_VERBS = MappingProxyType(
    {
        "aggregatedList": "list",
        "getXpnHost": "get",
        "insert": "create",
        "listErrors": "list",
        "listInstances": "list",
        "listManagedInstances": "list",
        "patch": "update",
        "resize": "update",
        "wait": "get",
    }
)
_COLLECTIONS = MappingProxyType(
    {
        "queuedResources": "nodes",
        "regionDisks": "disks",
        "regionInstanceGroupManagers": "instanceGroupManagers",
        "regionInstanceGroups": "instanceGroups",
        "regionInstanceTemplates": "instanceTemplates",
    }
)
_PUBLIC_CALLS = ("images.get", "images.getFromFamily", "imageFamilyViews.get")


def check(world: World, iam: Iam, method: Method, call: Call) -> None:
    if not method.scopes & call.caller.scopes:
        details = [error_info("ACCESS_TOKEN_SCOPE_INSUFFICIENT", service=_service(call))]
        message = "Request had insufficient authentication scopes."
        raise ApiError(403, message, "insufficientPermissions", details=details)
    if call.name in _PUBLIC_CALLS:
        return
    _check_project(call)
    _check_service(world, call)
    if call.api == "storage":
        # A bucket has a policy of its own, so Storage checks permissions for itself.
        return
    _check_zone(call)
    _check_region(call)
    if not iam.allows(call.caller.email, _permission(call)):
        raise denied(call)


def denied(call: Call) -> ApiError:
    permission = _permission(call)
    if call.api == "compute":
        return ApiError(403, f"Required '{permission}' permission for '{call.resource}'")
    if call.api == "storage":
        return ApiError(403, f"{call.caller.email} does not have {permission} access.")
    details = [error_info("IAM_PERMISSION_DENIED", permission=permission)]
    return ApiError(403, f"Permission '{permission}' denied on '{call.resource}'", details=details)


def _permission(call: Call) -> str:
    collection, _, verb = call.name.partition(".")
    collection, verb = _COLLECTIONS.get(collection, collection), _VERBS.get(verb, verb)
    if call.api == "tpu":
        return f"tpu.{collection.lower()}.{verb.removesuffix('GuestAttributes')}"
    return f"{call.api}.{collection}.{verb}"


def _service(call: Call) -> str:
    return f"{call.api}.googleapis.com"


def _check_project(call: Call) -> None:
    project = call.path.get("projectsId") or call.path.get("project") or call.query.get("project")
    if project in (None, PROJECT, PROJECT_NUMBER):
        return
    if call.api == "compute":
        raise missing("compute", f"projects/{project}")
    if call.api == "storage":
        raise ApiError(400, f"Unknown project id: {project}")
    details = [error_info("CONSUMER_INVALID", consumer=f"projects/{project}")]
    raise ApiError(403, f"Permission denied on resource project {project}.", details=details)


def _check_service(world: World, call: Call) -> None:
    service = _service(call)
    about = {"service": service, "consumer": f"projects/{PROJECT_NUMBER}"}
    if service in world.disabled_services:
        page = (
            f"https://console.developers.google.com/apis/api/{service}/overview"
            f"?project={PROJECT_NUMBER}"
        )
        raise ApiError(
            403,
            f"{TITLES[call.api]} has not been used in project {PROJECT_NUMBER} before or it is "
            f"disabled. Enable it by visiting {page} then retry. If you enabled this API "
            "recently, wait a few minutes for the action to propagate to our systems and retry.",
            "accessNotConfigured",
            details=[error_info("SERVICE_DISABLED", activationUrl=page, **about)],
        )
    if world.billing:
        return
    if call.api != "storage":
        details = [error_info("BILLING_DISABLED", **about)]
        raise ApiError(403, "This API method requires billing to be enabled.", details=details)
    if call.name in ("buckets.insert", "objects.insert", "objects.get"):
        message = "The billing account for the owning project is disabled in state absent"
        raise ApiError(403, message, "accountDisabled")


def _check_region(call: Call) -> None:
    region = call.path.get("region")
    if region is None or region in REGIONS:
        return
    if call.name == "regions.get":
        raise missing("compute", call.resource)
    raise invalid_field("region", region, "Unknown region.")


def _check_zone(call: Call) -> None:
    if call.zone in ZONES or (not call.zone and "locationsId" not in call.path):
        return
    if not call.zone and call.name == "nodes.list":
        return
    if call.name == "zones.get":
        raise missing("compute", call.resource)
    if call.api == "compute":
        raise invalid_field("zone", call.zone, "Unknown zone.")
    zone = call.path["locationsId"]
    raise ApiError(
        403,
        f"Permission denied on 'locations/{zone}' (or it may not exist).",
        details=[error_info("LOCATION_POLICY_VIOLATED", location=zone, service=_service(call))],
    )
