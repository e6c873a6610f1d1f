"""Translates Google's errors into ours, each with a cause and a remedy.

The first rule that matches the reason or message decides, and only then the status code: code 8
alone can mean a quota, a rate limit or a stockout, and a 403 need not be about permissions.
"""

import re
from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.api_error import ApiError

ADMIN_ROLES = {
    "tpu": "roles/tpu.admin",
    "compute": "roles/compute.instanceAdmin.v1",
    "storage": "roles/storage.admin",
    "secretmanager": "roles/secretmanager.admin",
}
WAIT_OR_MOVE = "Add --wait 1h to keep trying, or allow other zones with --zone or --region."
_QUOTA = (
    "Delete TPUs and VMs that you no longer need, pick a smaller size or another region, or "
    "request more quota at https://console.cloud.google.com/iam-admin/quotas?project={project}"
)
_PERMISSION = r"\b[a-z]+\.[a-zA-Z]+\.[a-zA-Z]+\b(?!/)"
_TOPICS = {"reservation": "(?i)reservation", "vm_quota": "ADDRESS|CPUS|DISK|SSD"}
LOG_IN = "Run `gcloud auth application-default login`."


@dataclass(frozen=True)
class _Rule:
    error: type[errors.TpuctlError]
    remedy: str
    reasons: tuple[str, ...] = ()
    text: str = "(?!)"
    cause: str = "{message}"
    also_in: tuple[int, ...] = ()
    """The `_GUARDED` status codes that it may also match."""

    def matches(self, reply: ApiError) -> bool:
        guarded = reply.status in _GUARDED and not reply.in_operation
        if guarded and reply.status not in self.also_in:
            return False
        known = set(self.reasons) & set(reply.reasons)
        return bool(known or re.search(self.text, reply.message, re.IGNORECASE))


_UNCLEAR = (408, 499, 500, 502, 503, 504)
# A 404 quotes a name that the user chose, and a call that ends unclearly may have taken effect.
# A stray word in the message must change neither meaning.
_GUARDED = (404, *_UNCLEAR)

_ZONE_CLOSED = _Rule(
    errors.ZoneClosed,
    "Try another zone or capacity type (Spot, on-demand), or ask Google for access to this zone.",
    text=r"permission to submit requests|allow.?list|white.?list",
)
_RULES = (
    _Rule(
        errors.PermissionDenied,
        "Run `gcloud auth application-default set-quota-project {project}`. "
        "The account needs roles/serviceusage.serviceUsageConsumer there.",
        ("USER_PROJECT_DENIED",),
        r"requires a quota project|serviceusage\.services\.use",
    ),
    _Rule(
        errors.PermissionDenied,
        LOG_IN + " On a Google Cloud VM, you can instead give it the cloud-platform scope.",
        ("ACCESS_TOKEN_SCOPE_INSUFFICIENT",),
        "insufficient authentication scopes|Provided scope.s. are not authorized",
    ),
    _Rule(
        errors.ApiDisabled,
        "Run `gcloud services enable {api}.googleapis.com --project {project}`, "
        "and wait a minute. `tpuctl doctor --fix` enables all the APIs that tpuctl needs.",
        ("SERVICE_DISABLED", "accessNotConfigured"),
        "API has not been used in project",
        "{api}.googleapis.com is not enabled in project {project}.",
    ),
    _Rule(
        errors.BillingDisabled,
        "Link one at https://console.cloud.google.com/billing/linkedaccount?project={project}",
        ("BILLING_DISABLED", "accountDisabled"),
        "requires billing to be enabled|billing account for the owning project is",
        "Project {project} has no active billing account.",
    ),
    _Rule(
        errors.ZoneHidden,
        "Check the zone's spelling. `tpuctl sizes` lists the usual zones.",
        ("LOCATION_POLICY_VIOLATED",),
        r"Location \S+ is not found or access is unauthorized|Unknown zone"
        r"|denied on 'locations/|'projects/[^/']+/zones/[^/']+' was not found",
        also_in=(404,),
    ),
    _Rule(
        errors.NoProject,
        "Use the project's ID, not its display name. `gcloud projects list` shows the IDs.",
        ("CONSUMER_INVALID",),
        r"Unknown project id|The resource 'projects/[^/']+' was not found"
        r"|The requested project was not found|Permission denied on resource project",
        also_in=(404,),
    ),
    _Rule(
        errors.RateLimited,
        "Wait a minute and try again.",
        ("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"),
        "per ?minute|rate limit|operation rate exceeded",
    ),
    _Rule(errors.GlobalQuotaExceeded, _QUOTA, text=r"quota.*(globally|ALL_REGIONS)"),
    _Rule(
        errors.RegionQuotaExceeded,
        "Each host uses an external IP address, unless you add --internal-ips. " + _QUOTA,
        text="IN_USE_ADDRESSES",
    ),
    _Rule(
        errors.RegionQuotaExceeded,
        _QUOTA,
        ("QUOTA_EXCEEDED", "quotaExceeded"),
        "quota.*(Per ?Region|in (the )?region)",
    ),
    _Rule(
        errors.QuotaExceeded,
        _QUOTA,
        ("QuotaFailure",),
        # Not "Resource has been exhausted (e.g. check quota)", which Google says of any code 8.
        r"quota.*(exceed|exhaust|reached|used up)|(insufficient|not enough|exceed\w*).{0,40}quota",
    ),
    _ZONE_CLOSED,
    _Rule(
        errors.NoCapacity,
        WAIT_OR_MOVE,
        ("ZONE_RESOURCE_POOL_EXHAUSTED", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"),
        r"no more capacity|insufficient (reserved )?capacity|not have enough resources",
        also_in=(503,),
    ),
    _Rule(
        errors.NoCapacity,
        WAIT_OR_MOVE,
        text=r"stock.?out|out of (stock|capacity)|pool.exhausted"
        r"|\b(no|enough|lack of) .{0,20}capacity"
        r"|capacity .{0,30}(unavailable|not available|exhausted)|in (a different|another) zone"
        r"|currently unavailable in",
    ),
    _Rule(
        errors.CreationFailed,
        "Try again, or leave out --spot and --preemptible.",
        text="in state PREEMPTED",
        cause="The TPU was preempted while it was being created.",
    ),
    _Rule(
        errors.NotOffered,
        "Try another zone or capacity type (Spot, on-demand), or omit --zone to let tpuctl choose.",
        text=r"not found in zone|not available in zone|does not exist in zone"
        r"|zone \S+ is not supported|not supported for accelerator type",
    ),
    _Rule(
        errors.SetupError,
        "Add --internal-ips. `tpuctl doctor --internal-ips` checks that the network supports it.",
        text="vmExternalIpAccess",
    ),
    _Rule(
        errors.SetupError,
        "An organization policy forbids this. Change the request to comply, ask your "
        "administrator for an exception, or use another project.",
        ("orgPolicyConstraintFailed",),
        r"\b(custom)?constraints/\w+\.|not belong to a permitted customer",
    ),
    _Rule(
        errors.SetupError,
        "Name an existing network with --network or --subnetwork. "
        "`gcloud compute networks subnets list --project {project}` shows them.",
        ("NETWORK_NOT_FOUND",),
        r'field "(Sub)?network" cannot be|networks/\S+ was not found'
        "|network resource cannot be found",
        also_in=(404,),
    ),
    _Rule(
        errors.Rejected,
        "Google may have retired the image. Upgrade tpuctl, or use --tpu-only.",
        text=r"/(global/images|imageFamilyViews)/\S+ was not found",
        also_in=(404,),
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
        r"serviceAccounts\.actAs|iam\.serviceAccountUser",
    ),
    _Rule(
        errors.Conflict,
        "The resource may be busy with another operation. Wait a minute and try again.",
        (
            "resourceNotReady",
            "resourceInUseByAnotherResource",
            "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
        ),
        "is not supported when state is",
    ),
)

_UNAVAILABLE = _Rule(
    errors.Unavailable, "Try again. If the error persists, check https://status.cloud.google.com"
)
_REJECTED = _Rule(errors.Rejected, "Fix what Google's message describes, and try again.")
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
    409: _Rule(
        errors.Conflict,
        "The resource may be busy with another operation. Wait a minute and try again.",
    ),
    429: _Rule(errors.RateLimited, "Wait a minute and try again."),
    **dict.fromkeys(_UNCLEAR, _UNAVAILABLE),
}
# A create operation that has ended is no longer in doubt, whatever its code.
_BY_CREATION_STATUS = {
    **_BY_STATUS,
    # A zone that lists a size but does not offer it to this project says "Reservation not found".
    404: _ZONE_CLOSED,
    429: _Rule(errors.NoCapacity, WAIT_OR_MOVE),
    # A waiting group reports its errors with no status.
    0: _Rule(errors.CreationFailed, WAIT_OR_MOVE),
    **dict.fromkeys(
        (409, 499, 500, 503, 504),
        _Rule(
            errors.CreationFailed,
            "This error often means that the zone is out of capacity. " + WAIT_OR_MOVE,
        ),
    ),
}


def is_missing_role(error: Exception) -> bool:
    """Whether it is an ordinary 403, which a role would fix."""
    return isinstance(error.__cause__, ApiError) and _rule_for(error.__cause__) is _BY_STATUS[403]


def _rule_for(reply: ApiError) -> _Rule:
    by_status = _BY_CREATION_STATUS if reply.creating else _BY_STATUS
    fallback = by_status.get(reply.status or 0, _REJECTED)
    if reply.creating and reply.status == 403 and not re.search(_PERMISSION, reply.message):
        # IAM denies in the call itself, and names a permission. This denial is the zone's.
        fallback = _ZONE_CLOSED
    return next((rule for rule in _RULES if rule.matches(reply)), fallback)


def translate(reply: ApiError, action: str, *, project: str, account: str) -> errors.TpuctlError:
    """`action` completes "Could not ...", as in "create TPU bert"."""
    rule = _rule_for(reply)
    message = re.sub(r"\s*\[EID: \w+\]", "", reply.message)
    # The remedy says that better.
    message = re.sub(r"; you can try in another zone.*", ".", message)
    facts = {
        "message": message or "Google gave no reason.",
        "api": reply.api,
        "project": project,
        "account": account,
        "role": ADMIN_ROLES.get(reply.api, "the permission named above"),
    }
    cause, remedy = rule.cause.format(**facts), rule.remedy.format(**facts)
    error = rule.error(f"Could not {action}.", cause=cause, remedy=remedy)
    error.topic = next((topic for topic, text in _TOPICS.items() if re.search(text, message)), "")
    error.__cause__ = reply
    return error
