"""Compute's errors for a resource that is not ready, or is in use."""

from tpuctl.sim.core.errors import ApiError


def not_ready(name: str) -> ApiError:
    return ApiError(400, f"The resource '{name}' is not ready", "resourceNotReady")


def in_use(kind: str, name: str, user: str) -> ApiError:
    message = f"The {kind} resource '{name}' is already being used by '{user}'"
    return ApiError(400, message, "resourceInUseByAnotherResource")
