"""The `serviceAccounts` methods of IAM, and impersonation."""

import hashlib
import re
from collections import Counter
from functools import partial

from tpuctl.sim.core.call import (
    Call,
    Caller,
    Handler,
    Json,
    last_segment,
    omit_empty,
    parse_duration,
    timestamp,
)
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, not_simulated, wrong_state
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.core.paging import paged
from tpuctl.sim.iam import policy_api
from tpuctl.sim.iam.auth import Account, Iam, denied
from tpuctl.sim.iam.permissions import PERMISSIONS
from tpuctl.sim.iam.roles import BASIC_ROLES

_ID = re.compile(r"[a-z][-a-z0-9]{4,28}[a-z0-9]")
_MAX_TOKEN_SECONDS = 3600
_GET = "iam.serviceAccounts.get"
_MAX_BYTES = (("displayName", 100), ("description", 256))
_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 20, 100
_ON_ACCOUNTS = frozenset(
    name
    for name in PERMISSIONS
    if name.startswith("iam.serviceAccounts.") and not name.endswith((".create", ".list"))
)


def email_of(account_id: str) -> str:
    return f"{account_id}@{PROJECT}.iam.gserviceaccount.com"


class ServiceAccounts:
    def __init__(self, cloud: Cloud, iam: Iam) -> None:
        self._cloud = cloud
        self._iam = iam
        self._early_reads: Counter[str] = Counter()

    def handlers(self) -> dict[str, Handler]:
        return {
            "iam.serviceAccounts.get": self._get,
            "iam.serviceAccounts.list": self._list,
            "iam.serviceAccounts.create": self._create,
            "iam.serviceAccounts.delete": self._delete,
            "iam.serviceAccounts.getIamPolicy": self._get_policy,
            "iam.serviceAccounts.setIamPolicy": self._set_policy,
            "iam.serviceAccounts.testIamPermissions": self._test,
            "iamcredentials.serviceAccounts.generateAccessToken": self._token,
        }

    def _get(self, call: Call) -> Json:
        """While a new account propagates, its reads answer 403, 200 and 404 in turn."""
        email = last_segment(call.resource)
        if self._is_propagating(call) and self._iam.allows(call.caller.email, _GET):
            self._early_reads[email] += 1
            if self._early_reads[email] % 3 == 2:
                return _body(self._iam.accounts[email])
            if self._early_reads[email] % 3 == 0:
                raise _unknown_account()
        return _body(self._open(call, "get"))

    def _is_propagating(self, call: Call) -> bool:
        email = last_segment(call.resource)
        return email in self._iam.accounts and not self._iam.has_service_account(email)

    def _list(self, call: Call) -> Json:
        iam = self._iam
        iam.require(call, "iam.serviceAccounts.list")
        maximum = _MAX_PAGE_SIZE if call.query.get("pageSize") else _DEFAULT_PAGE_SIZE
        visible = {e: _body(one) for e, one in iam.accounts.items() if iam.has_service_account(e)}
        return paged(self._cloud, call, "accounts", visible, maximum)

    def _create(self, call: Call) -> Json:
        self._iam.require(call, "iam.serviceAccounts.create")
        name, requested = call.body.get("accountId", ""), call.body.get("serviceAccount", {})
        if not _ID.fullmatch(name):
            raise ApiError(400, f'The account ID "{name}" does not match "{_ID.pattern}".')
        for field, maximum in _MAX_BYTES:
            if len(requested.get(field, "").encode()) > maximum:
                raise ApiError(400, f"The {field} is longer than {maximum} bytes.")
        if email_of(name) in self._iam.accounts:
            message = f"Service account {name} already exists within project projects/{PROJECT}."
            raise ApiError(409, message)
        account = self._iam.accounts[email_of(name)] = Account(
            email_of(name),
            display_name=requested.get("displayName", ""),
            description=requested.get("description", ""),
            visible_at=self._cloud.now + self._cloud.latencies["iam.grant"],
        )
        body = _body(account)
        self._cloud.record_call(call, "created", body["name"])
        return body

    def _delete(self, call: Call) -> Json:
        account = self._open(call, "delete")
        del self._iam.accounts[account.email]
        self._cloud.record_call(call, "deleted", _body(account)["name"])
        return {}

    def _get_policy(self, call: Call) -> Json:
        version = call.query.get("options.requestedPolicyVersion", 0)
        return policy_api.read(self._open(call, "getIamPolicy").policy, version)

    def _set_policy(self, call: Call) -> Json:
        policy = self._open(call, "setIamPolicy").policy
        return policy_api.write(self._cloud, self._iam, call, policy, _grantable_on_account)

    def _test(self, call: Call) -> Json:
        account = self._find(call)
        if account is None:
            raise _unknown_account()
        allows = partial(self._iam.allows, call.caller.email, on=account.policy)
        return policy_api.test_permissions(call, _ON_ACCOUNTS, allows)

    def _token(self, call: Call) -> Json:
        if call.path["projectsId"] != "-":
            raise ApiError(400, "The name must be of the form projects/-/serviceAccounts/ACCOUNT.")
        if call.body.get("delegates"):
            raise not_simulated("chains of delegates")
        account = self._open(call, "getAccessToken")
        if account.disabled:
            raise wrong_state(f"Service account {account.email} is disabled.")
        if not call.body.get("scope"):
            raise ApiError(400, "At least one scope is required.")
        lifetime = parse_duration(call.body.get("lifetime", f"{_MAX_TOKEN_SECONDS}s"))
        if not 0 < lifetime <= _MAX_TOKEN_SECONDS:
            raise ApiError(
                400, f"The lifetime must be a duration of at most {_MAX_TOKEN_SECONDS}s."
            )
        caller = Caller(account.email, frozenset(call.body["scope"]), call.caller.machine)
        return {
            "accessToken": self._iam.issue(caller, lifetime=lifetime),
            # In whole seconds, which is all that google-auth can parse.
            "expireTime": timestamp(int(self._cloud.now + lifetime)).replace(".000", ""),
        }

    def _open(self, call: Call, verb: str) -> Account:
        permission, account = f"iam.serviceAccounts.{verb}", self._find(call)
        # With `projects/-` there is no project policy to check, so a missing account is a 403.
        if account is None and (call.path["projectsId"] == "-" or self._is_propagating(call)):
            raise denied(call, permission)
        self._iam.require(call, permission, account.policy if account else None)
        if account is None:
            raise _unknown_account()
        return account

    def _find(self, call: Call) -> Account | None:
        requested = last_segment(call.resource)
        for email, account in self._iam.accounts.items():
            if requested in (email, _unique_id(email)) and self._iam.has_service_account(email):
                return account
        return None


def _body(account: Account) -> Json:
    return omit_empty(
        {
            "name": f"projects/{PROJECT}/serviceAccounts/{account.email}",
            "projectId": PROJECT,
            "uniqueId": _unique_id(account.email),
            "email": account.email,
            "displayName": account.display_name,
            "description": account.description,
            "oauth2ClientId": _unique_id(account.email),
            "disabled": account.disabled,
        }
    )


def _unique_id(email: str) -> str:
    return str(10**20 + int.from_bytes(hashlib.sha256(email.encode()).digest()[:8], "big"))


def _unknown_account() -> ApiError:
    return ApiError(404, "Unknown service account")


def _grantable_on_account(role: str) -> bool:
    return role in BASIC_ROLES or role.startswith(("roles/iam.serviceAccount", "projects/"))
