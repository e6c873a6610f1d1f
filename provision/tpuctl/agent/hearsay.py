"""Asks Google whether hosts that cannot use the bucket have said that they are in use."""

import json
import logging
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from tpuctl.agent.api import Api
from tpuctl.agent.web import Unreachable
from tpuctl.protocol.cluster import Way
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.hosts import GUEST_NAMESPACE, GUEST_USE_KEY
from tpuctl.protocol.use import latest

_QUERY = {"queryPath": f"{GUEST_NAMESPACE}/"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GuestAttributes:
    api: Api
    endpoints: Endpoints
    project: str

    def used_until(self, way: Way, zone: str, name: str) -> float:
        """0 if nobody has said so, or if it cannot be known: the limit must still hold then."""
        try:
            if way in ("node", "queued"):
                hosts = self._of_node(zone, name)
            else:
                names = self._members(zone, name) if way == "group" else [name]
                hosts = [self._of_instance(zone, each) for each in names]
        except Unreachable as error:
            log.warning("could not read the guest attributes of %s: %s", name, error)
            return 0.0
        items = (item for host in hosts for item in host.get("queryValue", {}).get("items", ()))
        return latest(item.get("value", "") for item in items if item["key"] == GUEST_USE_KEY)

    def _of_node(self, zone: str, name: str) -> list[Any]:
        node = f"{self.endpoints.tpu}/v2/projects/{self.project}/locations/{zone}/nodes/{name}"
        answer = self._ask("POST", f"{node}:getGuestAttributes", json.dumps(_QUERY))
        return list(answer.get("guestAttributes", ()))

    def _of_instance(self, zone: str, name: str) -> Any:
        instance = f"{self._zone(zone)}/instances/{name}"
        return self._ask("GET", f"{instance}/getGuestAttributes?{urlencode(_QUERY)}")

    def _members(self, zone: str, name: str) -> list[str]:
        url = f"{self._zone(zone)}/instanceGroupManagers/{name}/listManagedInstances"
        names, query = list[str](), ""
        while True:
            page = self._ask("POST", url + query)
            names += (vm["instance"].rpartition("/")[2] for vm in page.get("managedInstances", ()))
            if not page.get("nextPageToken"):
                return names
            query = "?" + urlencode({"pageToken": page["nextPageToken"]})

    def _zone(self, zone: str) -> str:
        return f"{self.endpoints.compute}/compute/v1/projects/{self.project}/zones/{zone}"

    def _ask(self, method: str, url: str, body: str = "") -> Any:
        headers = {"Content-Type": "application/json"} if body else {}
        reply = self.api.call(method, url, body.encode(), headers, accept=[404])
        return {} if reply.status == 404 else json.loads(reply.body)
