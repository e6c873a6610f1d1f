"""The one place where Google's errors become ours.

Details and reasons are trusted first, then the message, then the code: code 8 alone can mean a
quota, a rate limit or a stock-out, and a 403 need not be about permissions.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpuctl import errors

_HTTP_OF_GRPC = {
    **{1: 499, 2: 500, 3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429},
    **{9: 400, 10: 409, 11: 400, 12: 501, 13: 500, 14: 503, 15: 500, 16: 401},
}
_ROLES = {
    "tpu": "roles/tpu.admin",
    "compute": "roles/compute.instanceAdmin.v1",
    "storage": "roles/storage.admin",
}
_ELSEWHERE = "Try again later, or allow other zones with more --zone flags or --region."
_QUOTA = (
    "Delete TPUs and VMs that you no longer need, pick a smaller size or another region, or ask "
    "for more at https://console.cloud.google.com/iam-admin/quotas?project={project}"
)
LOG_IN = "Run `gcloud auth application-default login`."


@dataclass(frozen=True)
class Failure:
    """An error as Google sent it, from a call or from a finished operation."""

    api: str
    status: int | None
    message: str
    reasons: tuple[str, ...] = ()
    in_operation: bool = False

    @classmethod
    def of_reply(cls, api: str, status: int, body: bytes) -> "Failure":
        try:
            error = json.loads(body)["error"]
            items = (*error.get("details", ()), *error.get("errors", ()))
            return cls(api, status, _with_violations(error["message"], items), _reasons(items))
        except (ValueError, KeyError, TypeError, AttributeError):
            text = re.sub(r"<[^>]*>|\s+", " ", body[:2000].decode(errors="replace")).strip()
            return cls(api, status, f"HTTP {status} {text[:200]}".strip())

    @classmethod
    def of_tpu_operation(cls, code: int, message: str) -> "Failure":
        return cls("tpu", _HTTP_OF_GRPC.get(code), message, in_operation=True)

    @classmethod
    def of_compute_operation(cls, operation: Mapping[str, Any]) -> "Failure":
        items = operation["error"].get("errors", ())
        message = " ".join(item.get("message", "") for item in items)
        status = operation.get("httpErrorStatusCode")
        return cls("compute", status, message, _reasons(items), in_operation=True)


@dataclass(frozen=True)
class _Rule:
    error: type[errors.TpuctlError]
    remedy: str
    reasons: tuple[str, ...] = ()
    text: str = "(?!)"
    cause: str = "{message}"


_RULES = (
    _Rule(
        errors.ApiDisabled,
        "Run `gcloud services enable {api}.googleapis.com --project {project}`, "
        "and give it a minute.",
        ("SERVICE_DISABLED", "accessNotConfigured"),
        "API has not been used in project",
        "{api}.googleapis.com is not enabled in project {project}.",
    ),
    _Rule(
        errors.BillingDisabled,
        "Link one at https://console.cloud.google.com/billing/linkedaccount?project={project}",
        ("BILLING_DISABLED", "accountDisabled"),
        "requires billing to be enabled",
        "Project {project} has no active billing account.",
    ),
    _Rule(
        errors.ZoneHidden,
        "Check the zone's spelling. `tpuctl sizes` lists the usual zones.",
        ("LOCATION_POLICY_VIOLATED",),
        r"Location \S+ is not found or access is unauthorized|Unknown zone",
    ),
    _Rule(
        errors.NoProject,
        "Check the project ID, which is not its display name: `gcloud projects list`.",
        ("CONSUMER_INVALID", "USER_PROJECT_DENIED"),
        r"Unknown project id|The resource 'projects/[^/']+' was not found",
    ),
    _Rule(
        errors.RateLimited,
        "Wait a minute and try again.",
        ("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"),
        "per minute|rate limit",
    ),
    _Rule(
        errors.RegionQuotaExceeded,
        "Each host takes an external IP address. " + _QUOTA,
        text="IN_USE_ADDRESSES",
    ),
    _Rule(
        errors.RegionQuotaExceeded,
        _QUOTA,
        ("QUOTA_EXCEEDED", "quotaExceeded"),
        "quota.*(PerRegion|in region|globally)",
    ),
    _Rule(errors.QuotaExceeded, _QUOTA, ("QuotaFailure",), "quota.*(exceeded|exhausted)"),
    _Rule(
        errors.NoCapacity,
        _ELSEWHERE,
        ("ZONE_RESOURCE_POOL_EXHAUSTED", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"),
        r"no more capacity|insufficient (reserved )?capacity|not have enough resources",
    ),
    _Rule(
        errors.CreationFailed,
        "Try again, or leave out --spot and --preemptible.",
        text="in state PREEMPTED",
        cause="It was preempted while it was being created.",
    ),
    _Rule(
        errors.NotOffered,
        "Pick another zone or another kind of capacity. `tpuctl sizes` lists the usual zones.",
        text=r"not found in zone|not available in zone|does not exist in zone"
        r"|zone \S+ is not supported|not supported for accelerator type"
        r"|not have permission to submit requests",
    ),
    _Rule(
        errors.SetupError,
        "tpuctl gives each machine an external address, to reach the package index. "
        "Ask for an exception to the policy, or use a project without it.",
        text="vmExternalIpAccess",
    ),
    _Rule(
        errors.SetupError,
        "tpuctl uses the network named default. Make it with "
        "`gcloud compute networks create default --project {project}`, "
        "with a firewall rule that lets its machines reach each other.",
        ("NETWORK_NOT_FOUND",),
        r'field "Network" cannot be|networks/\S+ was not found|network resource cannot be found',
    ),
    _Rule(
        errors.PermissionDenied,
        "Give the project's service-NUMBER@cloud-tpu.iam.gserviceaccount.com account the role "
        "roles/tpu.serviceAgent.",
        text="denied when trying to access the customer project",
    ),
    _Rule(
        errors.PermissionDenied,
        "{account} needs roles/iam.serviceAccountUser on the hosts' service account.",
        ("SERVICE_ACCOUNT_ACCESS_DENIED",),
        r"actAs|iam\.serviceAccountUser",
    ),
    _Rule(
        errors.Conflict,
        "Wait for its present change to end, and try again.",
        ("resourceNotReady",),
        "is not supported when state is",
    ),
)

_UNAVAILABLE = _Rule(
    errors.Unavailable, "Try again; see https://status.cloud.google.com if it lasts."
)
_REJECTED = _Rule(errors.Rejected, "Change what the message names, and try again.")
_BY_STATUS = {
    401: _Rule(
        errors.NoCredentials,
        LOG_IN + " If CLOUDSDK_AUTH_ACCESS_TOKEN is set, renew or unset it.",
        cause="Google did not accept the credentials; they may have expired.",
    ),
    403: _Rule(
        errors.PermissionDenied,
        "Check the account ({account}) and the project ({project}). The account needs {role}.",
    ),
    404: _Rule(errors.NotFound, "Check the name and the project ({project})."),
    409: _Rule(errors.Conflict, "Wait for its present change to end, and try again."),
    429: _Rule(errors.RateLimited, "Wait a minute and try again."),
    **dict.fromkeys((408, 499, 500, 502, 503, 504), _UNAVAILABLE),
}
# An operation that has ended is no longer in doubt, whatever its code.
_BY_OPERATION_STATUS = {
    **_BY_STATUS,
    429: _Rule(errors.NoCapacity, _ELSEWHERE),
    **dict.fromkeys(
        (409, 499, 500, 503, 504),
        _Rule(errors.CreationFailed, "Google often reports a stock-out this way. " + _ELSEWHERE),
    ),
}


def translate(failure: Failure, action: str, *, project: str, account: str) -> errors.TpuctlError:
    """`action` completes "Could not ...", as in "create TPU bert"."""
    by_status = _BY_OPERATION_STATUS if failure.in_operation else _BY_STATUS
    rule = (
        next((rule for rule in _RULES if set(rule.reasons) & set(failure.reasons)), None)
        or next((rule for rule in _RULES if re.search(rule.text, failure.message, re.I)), None)
        or by_status.get(failure.status or 0, _REJECTED)
    )
    error = rule.error
    if error is errors.QuotaExceeded and "PerRegion" in failure.message:
        error = errors.RegionQuotaExceeded
    facts = {
        "message": re.sub(r"\s*\[EID: \w+\]", "", failure.message),
        "api": failure.api,
        "project": project,
        "account": account,
        "role": _ROLES[failure.api],
    }
    cause, remedy = rule.cause.format(**facts), rule.remedy.format(**facts)
    return error(f"Could not {action}.", cause=cause, remedy=remedy)


def _reasons(items: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    names = (i.get("reason") or i.get("code") or i.get("@type", "").split(".")[-1] for i in items)
    return tuple(str(name) for name in names if name)


def _with_violations(message: str, items: Sequence[Mapping[str, Any]]) -> str:
    """Some quota errors name the quota only in their details."""
    violations = (v.get("description", "") for item in items for v in item.get("violations", ()))
    return message if "Quota" in message else " ".join((message, *violations)).strip()
