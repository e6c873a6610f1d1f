"""Deletes and creates machines from inside one. A node that is only powered off still bills."""

import json
import logging
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from tpuctl.agent.gcp.http import Api, Unreachable
from tpuctl.protocol.activity import latest_timestamp
from tpuctl.protocol.cluster import Provisioner
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.hosts import GUEST_NAMESPACE, GUEST_USE_KEY, ID_LABEL, HostConfig

_COLLECTIONS = {
    "node": "nodes",
    "queued": "queuedResources",
    "instance": "instances",
    "group": "instanceGroupManagers",
}
_KINDS = {
    "node": "tpu.nodes",
    "queued": "tpu.nodes",
    "instance": "compute.instances",
    "group": "compute.instanceGroupManagers",
}


@dataclass(frozen=True)
class Machines:
    api: Api
    endpoints: Endpoints
    config: HostConfig

    def may_delete(self) -> bool | None:
        """Whether this machine may delete itself; None if Google did not say."""
        kind = _KINDS[self.config.provisioner]
        held = self.permitted(f"{kind}.delete", f"{kind}.list")
        # The probe's 404 proves nothing of an account that may list. For any other, it also
        # finds a conditional role, which a test on the project misses.
        return f"{kind}.delete" in held if held else self._probe()

    def permitted(self, *permissions: str) -> list[str] | None:
        """Those that its account holds on the project; None if that could not be asked."""
        if (endpoint := self.endpoints.cloudresourcemanager) is None:
            return None
        url = f"{endpoint}/v1/projects/{self.config.project}:testIamPermissions"
        body = json.dumps({"permissions": permissions}).encode()
        try:
            reply = self.api.call("POST", url, body, {"Content-Type": "application/json"})
        except Unreachable:
            return None
        return list(json.loads(reply.body).get("permissions", ()))

    def _probe(self) -> bool | None:
        """Deleting a name that cannot exist is answered with 403, or else with 404."""
        config = self.config
        url = self._url(config.provisioner, config.zone, f"{config.resource}-probe")
        # Twice, since a no can fail `up`.
        for _ in range(2):
            try:
                self.api.call("DELETE", url, accept=[404])
            except Unreachable as error:
                # Compute answers 403 to a rate limit too.
                if error.status != 403 or re.search("rate ?limit|per minute", str(error), re.I):
                    return None
            else:
                return True
        return False

    def delete_self(self) -> None:
        """The whole slice. A group's template and policy, which are free, outlive it."""
        config = self.config
        url = self._url(config.provisioner, config.zone, config.resource)
        try:
            going = _state(json.loads(self.api.call("GET", url).body)) == "DELETING"
        except Unreachable:
            going = False
        if not going:
            self._delete(config.provisioner, url)

    def delete_other(self, provisioner: Provisioner, zone: str, name: str) -> None:
        url = self._url(provisioner, zone, name)
        found = json.loads(self.api.call("GET", url, accept=[404]).body)
        ours = _labels(provisioner, found).get(ID_LABEL) == self.config.cluster_id
        if ours and _state(found) not in ("DELETING", "STOPPING"):
            self._delete(provisioner, url)

    def instance_state(self, zone: str, name: str) -> str | None:
        """None only if Google says that there is no such VM."""
        reply = self.api.call("GET", self._url("instance", zone, name), accept=[404])
        return None if reply.status == 404 else str(_state(json.loads(reply.body)))

    def create_instance(self, zone: str, body: str) -> None:
        url, headers = self._url("instance", zone, ""), {"Content-Type": "application/json"}
        # 409 is an earlier try whose reply was lost.
        self.api.call("POST", url.rstrip("/"), body.encode(), headers, accept=[409])

    def _delete(self, provisioner: Provisioner, url: str) -> None:
        self.api.call(
            "DELETE", f"{url}?force=true" if provisioner == "queued" else url, accept=[404]
        )

    def _url(self, provisioner: Provisioner, zone: str, name: str) -> str:
        project, tail = (
            f"projects/{self.config.project}",
            f"{zone}/{_COLLECTIONS[provisioner]}/{name}",
        )
        if provisioner in ("node", "queued"):
            return f"{self.endpoints.tpu}/v2/{project}/locations/{tail}"
        return f"{self.endpoints.compute}/compute/v1/{project}/zones/{tail}"


def _state(found: dict[str, Any]) -> object:
    state = found.get("state") or found.get("status")
    return state.get("state") if isinstance(state, dict) else state


def _labels(provisioner: Provisioner, found: dict[str, Any]) -> dict[str, str]:
    try:
        if provisioner == "queued":
            found = found["tpu"]["nodeSpec"][0]["node"]
        elif provisioner == "group":
            found = json.loads(found["description"])
        return dict(found["labels"])
    except (LookupError, ValueError, TypeError):
        return {}


_QUERY = {"queryPath": f"{GUEST_NAMESPACE}/"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GuestAttributes:
    api: Api
    endpoints: Endpoints
    project: str

    def used_until(self, provisioner: Provisioner, zone: str, name: str) -> float:
        """0 if nobody has said so, or if it cannot be known: the limit must still hold then."""
        try:
            if provisioner in ("node", "queued"):
                hosts = self._of_node(zone, name)
            else:
                names = self._members(zone, name) if provisioner == "group" else [name]
                hosts = [self._of_instance(zone, each) for each in names]
        except Unreachable as error:
            log.warning("could not read the guest attributes of %s: %s", name, error)
            return 0.0
        items = (item for host in hosts for item in host.get("queryValue", {}).get("items", ()))
        return latest_timestamp(
            item.get("value", "") for item in items if item["key"] == GUEST_USE_KEY
        )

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
