"""API errors and their JSON bodies. Wording is a guess wherever we had no real sample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from tpuctl.sim.core.call import REST_ONLY_APIS, Call, Json, json_response, omit_empty
from tpuctl.sim.wire import Response

_T = TypeVar("_T")
# For each HTTP status: the gRPC name that newer APIs give, and the reason that older ones do.
_NAMES = {
    400: ("INVALID_ARGUMENT", "invalid"),
    401: ("UNAUTHENTICATED", "authError"),
    403: ("PERMISSION_DENIED", "forbidden"),
    404: ("NOT_FOUND", "notFound"),
    409: ("ALREADY_EXISTS", "conflict"),
    412: ("FAILED_PRECONDITION", "conditionNotMet"),
    416: ("OUT_OF_RANGE", "requestedRangeNotSatisfiable"),
    429: ("RESOURCE_EXHAUSTED", "rateLimitExceeded"),
    500: ("INTERNAL", "backendError"),
    501: ("UNIMPLEMENTED", "notImplemented"),
    502: ("UNAVAILABLE", "backendError"),
    503: ("UNAVAILABLE", "backendError"),
    504: ("DEADLINE_EXCEEDED", "backendError"),
}


@dataclass(eq=False)
class ApiError(Exception):
    status: int
    message: str
    reason: str | None = None
    """What Compute and Storage put in `errors[].reason`, if not the usual one for the status."""
    grpc: str | None = None
    """What the newer APIs put in `status`, if not the usual one."""
    details: Sequence[Json] = ()

    def response(self, api: str) -> Response:
        if self.status == HTTPStatus.NOT_MODIFIED:
            return Response(self.status)
        grpc, reason = _NAMES.get(self.status, ("UNKNOWN", "unknown"))
        error: Json = {"code": self.status, "message": self.message}
        if api in REST_ONLY_APIS:
            cause = {"message": self.message, "domain": "global", "reason": self.reason or reason}
            error["errors"] = [cause]
        if api not in REST_ONLY_APIS or self.details:
            error |= omit_empty({"status": self.grpc or grpc, "details": list(self.details)})
        return json_response({"error": error}, self.status)


def error_info(reason: str, **metadata: str) -> Json:
    return {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": reason,
        "domain": "googleapis.com",
        "metadata": metadata,
    }


def not_simulated(what: str) -> ApiError:
    return ApiError(501, f"Google has {what}, but the tpuctl simulator does not simulate it.")


def reject_unsimulated(what: str, given: Mapping[str, object], names: Iterable[str]) -> None:
    """Raise 501 if any of these fields or parameters is set."""
    for name in names:
        if given.get(name):
            raise not_simulated(f"{what} with {name}")


def unauthenticated() -> ApiError:
    return ApiError(
        401,
        "Request had invalid authentication credentials. Expected OAuth 2 access token, "
        "login cookie or other valid authentication credential.",
    )


def not_found(api: str, resource: str) -> ApiError:
    return ApiError(404, f"{_subject(api, resource)} was not found")


def already_exists(api: str, resource: str) -> ApiError:
    return ApiError(409, f"{_subject(api, resource)} already exists", "alreadyExists")


def lookup(resources: Mapping[str, _T], call: Call) -> _T:
    """Return the resource that a TPU or Compute call names, or raise its 404."""
    if call.resource not in resources:
        raise not_found(call.api, call.resource)
    return resources[call.resource]


def not_ready(name: str) -> ApiError:
    return ApiError(400, f"The resource '{name}' is not ready", "resourceNotReady")


def in_use(kind: str, name: str, user: str) -> ApiError:
    message = f"The {kind} resource '{name}' is already being used by '{user}'"
    return ApiError(400, message, "resourceInUseByAnotherResource")


def wrong_state(message: str) -> ApiError:
    return ApiError(400, message, grpc="FAILED_PRECONDITION")


def guest_attributes_forbidden(status: int) -> ApiError:
    constraint = "constraints/compute.disableGuestAttributesAccess"
    return ApiError(status, f"Constraint {constraint} violated.", grpc="FAILED_PRECONDITION")


def bad_request(message: str) -> ApiError:
    return ApiError(400, f"Cloud TPU received a bad request. {message}")


def invalid_field(field: str, value: object, why: str) -> ApiError:
    return ApiError(400, f"Invalid value for field '{field}': '{value}'. {why}")


def _subject(api: str, resource: str) -> str:
    return f"Resource '{resource}'" if api == "tpu" else f"The resource '{resource}'"


def generic_denial() -> ApiError:
    return ApiError(403, "The caller does not have permission")


def concurrent_change() -> ApiError:
    return ApiError(
        409,
        "There were concurrent policy changes. "
        "Please retry the whole read-modify-write with exponential backoff.",
        grpc="ABORTED",
    )
