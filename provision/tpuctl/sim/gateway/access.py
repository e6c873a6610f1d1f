"""Checks a call's scope, project, service, billing, location and permissions.

Which APIs answer a user while they are disabled is a guess.
"""

from tpuctl.sim.compute.networks import NETWORK_READS
from tpuctl.sim.core.call import PROJECT_APIS, Call
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import (
    ApiError,
    error_info,
    generic_denial,
    invalid_field,
    not_found,
    not_simulated,
)
from tpuctl.sim.core.ids import HOST_PROJECT, PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.zones import REGIONS, ZONES
from tpuctl.sim.gateway.discovery import Method
from tpuctl.sim.gateway.required_permissions import (
    Requirement,
    Templates,
    main_requirement,
    required_permissions,
)
from tpuctl.sim.iam.auth import Iam, is_service_account
from tpuctl.sim.project.networks import in_host_project
from tpuctl.sim.project.service_usage import TITLES

_PUBLIC_CALLS = ("images.get", "images.getFromFamily", "imageFamilyViews.get")
_HOST_CALLS = (*NETWORK_READS, "cloudresourcemanager.projects.testIamPermissions")
_BILLED_STORAGE = (
    "buckets.insert",
    "objects.insert",
    "objects.get",
    "objects.compose",
    "objects.copy",
    "objects.rewrite",
)
_MACHINES = ("tpu.nodes", "compute.instances", "compute.instanceGroupManagers")
_QUOTA_PROJECT = "x-goog-user-project"

# These need to be enabled in the project that the call is charged to, not in the one it is about.
# A person's call is charged to the project of gcloud's OAuth client, unless it names another.
_CLIENT_BASED = ("cloudresourcemanager", "iam", "oslogin", "serviceusage")


class MayOnlyList(Exception):
    """A delete is denied, but its caller may learn whether the resource exists (AIP-211)."""


def check(cloud: Cloud, iam: Iam, templates: Templates, method: Method, call: Call) -> None:
    if not method.scopes & call.caller.scopes:
        details = [error_info("ACCESS_TOKEN_SCOPE_INSUFFICIENT", service=_service(call))]
        message = "Request had insufficient authentication scopes."
        raise ApiError(403, message, "insufficientPermissions", details=details)
    _check_quota_project(iam, call)
    if call.name in _PUBLIC_CALLS:
        return
    _check_project(cloud, call)
    _check_service(cloud, call)
    _check_billing(cloud, call)
    if call.api == "storage" or call.api in PROJECT_APIS:
        # Buckets and accounts have policies of their own, so these APIs check for themselves.
        return
    _check_zone(call)
    _check_region(call)
    for requirement in required_permissions(call, templates):
        allows = cloud.networks.host_allows if in_host_project(requirement.resource) else iam.allows
        if not allows(call.caller.email, requirement.permission):
            kind, _, verb = requirement.permission.rpartition(".")
            if (
                verb == "delete"
                and requirement == main_requirement(call)
                and kind in _MACHINES
                and allows(call.caller.email, f"{kind}.list")
            ):
                raise MayOnlyList
            raise denied(call, requirement)


def denied(call: Call, requirement: Requirement | None = None) -> ApiError:
    if call.api in PROJECT_APIS:
        return generic_denial()
    permission, resource = requirement or main_requirement(call)
    if call.api == "compute":
        return ApiError(403, f"Required '{permission}' permission for '{resource}'")
    if call.api == "storage":
        return ApiError(403, f"{call.caller.email} does not have {permission} access.")
    details = [error_info("IAM_PERMISSION_DENIED", permission=permission)]
    return ApiError(403, f"Permission '{permission}' denied on '{resource}'", details=details)


def _service(call: Call) -> str:
    return f"{call.api}.googleapis.com"


def _check_quota_project(iam: Iam, call: Call) -> None:
    project, permission = call.request.headers.get(_QUOTA_PROJECT), "serviceusage.services.use"
    if project is None:
        return
    if project not in (PROJECT, PROJECT_NUMBER) or not iam.allows(call.caller.email, permission):
        raise ApiError(
            403,
            f"Caller does not have required permission to use project {project}. Grant the caller "
            "the roles/serviceusage.serviceUsageConsumer role, or a custom role with the "
            f"{permission} permission.",
            details=[error_info("USER_PROJECT_DENIED", consumer=f"projects/{project}")],
        )


def _check_project(cloud: Cloud, call: Call) -> None:
    kind, _, rest = call.resource.partition("/")
    if kind in ("folders", "organizations"):
        raise not_simulated(kind)
    if call.path.get("v1Id", "projects") != "projects":
        raise ApiError(400, f"Invalid resource name '{call.resource}'.")
    project = rest.partition("/")[0] if kind == "projects" else None
    if call.api == "storage":
        project = call.query.get("project")
    if project in (None, PROJECT, PROJECT_NUMBER):
        return
    if project == "-" and "serviceAccountsId" in call.path:
        return
    if project == HOST_PROJECT and cloud.networks.shared:
        if call.name in _HOST_CALLS:
            return
        raise denied(call)
    if call.api == "compute":
        raise not_found("compute", f"projects/{project}")
    if call.api == "storage":
        raise ApiError(400, f"Unknown project id: {project}")
    details = [error_info("CONSUMER_INVALID", consumer=f"projects/{project}")]
    raise ApiError(403, f"Permission denied on resource project {project}.", details=details)


def _check_service(cloud: Cloud, call: Call) -> None:
    service = _service(call)
    if service not in cloud.disabled_services:
        return
    charged = _QUOTA_PROJECT in call.request.headers or is_service_account(call.caller.email)
    if call.api in _CLIENT_BASED and not charged:
        return
    page = (
        f"https://console.developers.google.com/apis/api/{service}/overview"
        f"?project={PROJECT_NUMBER}"
    )
    raise ApiError(
        403,
        f"{TITLES[service]} has not been used in project {PROJECT_NUMBER} before or it is "
        f"disabled. Enable it by visiting {page} then retry. If you enabled this API "
        "recently, wait a few minutes for the action to propagate to our systems and retry.",
        "accessNotConfigured",
        details=[error_info("SERVICE_DISABLED", activationUrl=page, **_error_metadata(call))],
    )


def _check_billing(cloud: Cloud, call: Call) -> None:
    if cloud.billing or (call.api in PROJECT_APIS and call.api != "secretmanager"):
        return
    if call.api != "storage":
        details = [error_info("BILLING_DISABLED", **_error_metadata(call))]
        raise ApiError(403, "This API method requires billing to be enabled.", details=details)
    if call.name in _BILLED_STORAGE:
        message = "The billing account for the owning project is disabled in state absent"
        raise ApiError(403, message, "accountDisabled")


def _error_metadata(call: Call) -> dict[str, str]:
    return {"service": _service(call), "consumer": f"projects/{PROJECT_NUMBER}"}


def _check_region(call: Call) -> None:
    region = call.path.get("region")
    if region is None or region in REGIONS:
        return
    if call.name == "regions.get":
        raise not_found("compute", call.resource)
    raise invalid_field("region", region, "Unknown region.")


def _check_zone(call: Call) -> None:
    if call.zone in ZONES or (not call.zone and "locationsId" not in call.path):
        return
    if not call.zone and call.name == "nodes.list":
        return
    if call.name == "zones.get":
        raise not_found("compute", call.resource)
    if call.api == "compute":
        raise invalid_field("zone", call.zone, "Unknown zone.")
    zone = call.path["locationsId"]
    raise ApiError(
        403,
        f"Permission denied on 'locations/{zone}' (or it may not exist).",
        details=[error_info("LOCATION_POLICY_VIOLATED", location=zone, service=_service(call))],
    )
