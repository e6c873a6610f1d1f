"""Which APIs a project has enabled, and whether it has a billing account."""

from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl.cloud.transport import discovery, operations
from tpuctl.cloud.transport.json_api import JsonApi, Query

_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class ServiceApi:
    """A service is named by its host name, such as tpu.googleapis.com."""

    api: JsonApi

    def enabled(self, services: Sequence[str]) -> frozenset[str]:
        path = f"{self.api.project_path}/services"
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
        api, action = self.api, f"enable {', '.join(services)}"
        request = {"parent": api.project_path, "body": {"serviceIds": list(services)}}
        started = discovery.send(api, action, "services.batchEnable", **request)
        timeout = until - api.call.clock.time()
        return operations.wait(api, action, started["name"], started, timeout, _POLL_SECONDS)


@dataclass(frozen=True)
class BillingApi:
    api: JsonApi

    def enabled(self) -> bool:
        path = f"{self.api.project_path}/billingInfo"
        return bool(self.api.get("read the project's billing status", path).get("billingEnabled"))
