"""The Service Usage methods: reading and enabling APIs.

Guesses: which services a new project has, and which need billing.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tpuctl.sim.core.call import Call, Handler, Json, last_segment
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, error_info
from tpuctl.sim.core.ids import PROJECT_NUMBER
from tpuctl.sim.core.paging import paged
from tpuctl.sim.iam.auth import Iam

TITLES = {
    "cloudbilling.googleapis.com": "Cloud Billing API",
    "cloudresourcemanager.googleapis.com": "Cloud Resource Manager API",
    "compute.googleapis.com": "Compute Engine API",
    "iam.googleapis.com": "Identity and Access Management (IAM) API",
    "iamcredentials.googleapis.com": "IAM Service Account Credentials API",
    "iap.googleapis.com": "Cloud Identity-Aware Proxy API",
    "logging.googleapis.com": "Cloud Logging API",
    "monitoring.googleapis.com": "Cloud Monitoring API",
    "oslogin.googleapis.com": "Cloud OS Login API",
    "secretmanager.googleapis.com": "Secret Manager API",
    "serviceusage.googleapis.com": "Service Usage API",
    "storage.googleapis.com": "Cloud Storage API",
    "tpu.googleapis.com": "Cloud TPU API",
}
ENABLED_BY_DEFAULT = frozenset(
    f"{name}.googleapis.com" for name in ("logging", "monitoring", "serviceusage", "storage")
)

_BILLED = frozenset(f"{name}.googleapis.com" for name in ("compute", "secretmanager", "tpu"))
_PARENT = f"projects/{PROJECT_NUMBER}"
_TYPES = "type.googleapis.com/google.api.serviceusage.v1"
_MAX_READ, _MAX_ENABLED = 30, 20
_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 50, 200


class ServiceUsage:
    def __init__(self, cloud: Cloud, iam: Iam, on_enabled: Callable[[str], None]) -> None:
        self._cloud = cloud
        self._iam = iam
        self._on_enabled = on_enabled
        self._operations: dict[str, Json] = {}
        self._propagating: set[str] = set()
        """Shown as enabled, although the API itself still rejects calls."""

    def handlers(self) -> dict[str, Handler]:
        return {
            "serviceusage.services.get": self._get,
            "serviceusage.services.batchGet": self._batch_get,
            "serviceusage.services.list": self._list,
            "serviceusage.services.enable": self._enable,
            "serviceusage.services.batchEnable": self._batch_enable,
            "serviceusage.operations.get": self._operation,
        }

    def _get(self, call: Call) -> Json:
        self._iam.require(call, "serviceusage.services.get")
        return self._body(_known(last_segment(call.resource)))

    def _batch_get(self, call: Call) -> Json:
        self._iam.require(call, "serviceusage.services.get")
        names = call.query.get("names", [])
        if not 0 < len(names) <= _MAX_READ:
            raise ApiError(400, f"Between 1 and {_MAX_READ} services can be read at once.")
        for name in names:
            if name.rpartition("/")[0] not in (call.resource, f"{_PARENT}/services"):
                raise ApiError(400, f"The name '{name}' does not match the request's parent.")
        return {"services": [self._body(_known(last_segment(name))) for name in names]}

    def _list(self, call: Call) -> Json:
        self._iam.require(call, "serviceusage.services.list")
        wanted, size = call.query.get("filter", ""), call.query.get("pageSize", 0)
        if wanted not in ("", "state:ENABLED", "state:DISABLED"):
            raise ApiError(400, f"Invalid filter: '{wanted}'.")
        if size > _MAX_PAGE_SIZE:
            raise ApiError(400, f"The page size cannot exceed {_MAX_PAGE_SIZE}.")
        matching = (name for name in TITLES if wanted in ("", f"state:{self._state(name)}"))
        services = {name: self._body(name) for name in matching}
        return paged(self._cloud, call, "services", services, size or _DEFAULT_PAGE_SIZE)

    def _enable(self, call: Call) -> Json:
        name = last_segment(call.resource)
        return self._begin(
            call,
            [name],
            lambda: {"@type": f"{_TYPES}.EnableServiceResponse", "service": self._body(name)},
        )

    def _batch_enable(self, call: Call) -> Json:
        names = call.body.get("serviceIds", [])
        if not 0 < len(names) <= _MAX_ENABLED:
            raise ApiError(400, f"Between 1 and {_MAX_ENABLED} services can be enabled at once.")
        kind = f"{_TYPES}.BatchEnableServicesResponse"
        return self._begin(
            call, names, lambda: {"@type": kind, "services": [self._body(name) for name in names]}
        )

    def _begin(self, call: Call, names: Sequence[str], response: Callable[[], Json]) -> Json:
        self._iam.require(call, "serviceusage.services.enable")
        cloud = self._cloud
        off = [name for name in names if self._state(_known(name)) == "DISABLED"]
        if not off:
            # Google does not store this operation, so polling it fails.
            return {"name": "operations/noop.DONE_OPERATION", "done": True, "response": response()}
        if not cloud.billing and (billed := _BILLED.intersection(off)):
            raise _no_billing(sorted(billed))
        operation: Json = {"name": f"operations/acf.p2-{PROJECT_NUMBER}-{cloud.random_hex(32)}"}
        self._operations[operation["name"]] = operation

        def finish() -> None:
            for name in off:
                self._turn_on(call, name)
            operation.update(done=True, response=response())

        cloud.after(cloud.latencies["iam.grant"], finish)
        return operation

    def _turn_on(self, call: Call, name: str) -> None:
        if self._state(name) == "ENABLED":
            return
        cloud = self._cloud
        self._propagating.add(name)
        self._on_enabled(name)
        cloud.record_call(call, "enabled", f"{_PARENT}/services/{name}")
        cloud.after(cloud.latencies["iam.grant"], partial(self._finish_propagation, name))

    def _finish_propagation(self, name: str) -> None:
        self._propagating.discard(name)
        self._cloud.disabled_services.discard(name)

    def _operation(self, call: Call) -> Json:
        self._iam.require(call, "serviceusage.operations.get")
        if call.resource not in self._operations:
            raise ApiError(400, f"Invalid operation name '{call.resource}'.")
        return self._operations[call.resource]

    def _state(self, name: str) -> str:
        off = name in self._cloud.disabled_services and name not in self._propagating
        return "DISABLED" if off else "ENABLED"

    def _body(self, name: str) -> Json:
        return {
            "name": f"{_PARENT}/services/{name}",
            "parent": _PARENT,
            "config": {"name": name, "title": TITLES[name]},
            "state": self._state(name),
        }


def _known(name: str) -> str:
    if name in TITLES:
        return name
    details = [error_info("SERVICE_CONFIG_NOT_FOUND_OR_PERMISSION_DENIED", services=name)]
    raise ApiError(403, f"Not found or permission denied for service(s): {name}.", details=details)


def _no_billing(names: Sequence[str]) -> ApiError:
    services = ",".join(names)
    return ApiError(
        400,
        f"Billing account for project '{PROJECT_NUMBER}' is not found. Billing must be enabled "
        f"for activation of service(s) '{services}' to proceed.",
        grpc="FAILED_PRECONDITION",
        details=[error_info("UREQ_PROJECT_BILLING_NOT_FOUND", services=services)],
    )
