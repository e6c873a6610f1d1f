"""Which APIs a project has enabled, and whether anybody pays for them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl.cloud.failures import Failure
from tpuctl.cloud.transport.plain import PlainApi, Query

_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class ServiceApi:
    """A service goes by its host name, such as tpu.googleapis.com."""

    api: PlainApi

    def enabled(self, services: Sequence[str]) -> frozenset[str]:
        path = f"projects/{self.api.call.project}/services"
        # Without `fields`, each would come with its whole configuration.
        query: Query = {
            "names": [f"{path}/{s}" for s in services],
            "fields": "services(name,state)",
        }
        found = self.api.get("list the enabled APIs", f"{path}:batchGet", query)
        return frozenset(
            service["name"].rpartition("/")[2]
            for service in found.get("services", ())
            if service.get("state") == "ENABLED"
        )

    def enable(self, services: Sequence[str], *, until: float) -> bool:
        """Return whether Google had finished by that time."""
        call, action = self.api.call, f"enable {', '.join(services)}"
        path = f"projects/{call.project}/services:batchEnable"
        operation = self.api.post(action, path, {"serviceIds": list(services)})
        while not operation.get("done"):
            if call.clock.time() > until:
                return False
            call.clock.sleep(_POLL_SECONDS)
            operation = self.api.get(action, operation["name"])
        if "error" in operation:
            # The Cloud TPU API's operations have the same shape.
            raise call.error(Failure.of_tpu_operation(operation), action)
        return True


@dataclass(frozen=True)
class BillingApi:
    api: PlainApi

    def enabled(self) -> bool:
        path = f"projects/{self.api.call.project}/billingInfo"
        return bool(self.api.get("read the project's billing", path).get("billingEnabled"))
