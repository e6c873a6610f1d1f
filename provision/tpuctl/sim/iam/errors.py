"""Permission and concurrency errors of IAM, Resource Manager, Billing and Service Usage."""

from tpuctl.sim.core.call import Call
from tpuctl.sim.core.errors import ApiError, error_info
from tpuctl.sim.iam.auth import Iam


def require(iam: Iam, call: Call, permission: str) -> None:
    if not iam.allows(call.caller.email, permission):
        raise denied(call, permission)


def denied(call: Call, permission: str) -> ApiError:
    if call.api in ("cloudresourcemanager", "cloudbilling"):
        return generic_denial()
    message = f"Permission '{permission}' denied on resource (or it may not exist)."
    reason = "AUTH_PERMISSION_DENIED" if call.api == "serviceusage" else "IAM_PERMISSION_DENIED"
    return ApiError(403, message, details=[error_info(reason, permission=permission)])


def generic_denial() -> ApiError:
    return ApiError(403, "The caller does not have permission")


def concurrent_change() -> ApiError:
    return ApiError(
        409,
        "There were concurrent policy changes. "
        "Please retry the whole read-modify-write with exponential backoff.",
        grpc="ABORTED",
    )
