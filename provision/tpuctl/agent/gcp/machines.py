"""Reads, deletes and creates TPUs and VMs from inside one. A TPU that is only powered off bills."""

import json
import logging
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlencode

from tpuctl.agent.gcp.http import Api, Unreachable
from tpuctl.protocol.activity import latest_timestamp
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.hosts import GUEST_NAMESPACE, GUEST_USE_KEY, ID_LABEL, HostConfig
from tpuctl.protocol.machine_spec import Provisioner

_COLLECTIONS = {
    "node": "nodes",
    "queued": "queuedResources",
    "instance": "instances",
    "group": "instanceGroupManagers",
}
_QUERY = {"queryPath": f"{GUEST_NAMESPACE}/"}
_KINDS = {
    "node": "tpu.nodes",
    "queued": "tpu.nodes",
    "instance": "compute.instances",
    "group": "compute.instanceGroupManagers",
}


log = logging.getLogger(__name__)


class Machines(Protocol):
    """What a host can do to machines. An adopted host gets one that cannot call Google."""

    def may_delete(self) -> bool | None: ...
    def permitted(self, *permissions: str) -> list[str] | None: ...
    def delete_self(self) -> None: ...
    def delete_other(self, provisioner: Provisioner, zone: str, name: str) -> None: ...
    def instance_state(self, zone: str, name: str) -> str | None: ...
    def create_instance(self, zone: str, body: str) -> None: ...
    def last_activity(self, provisioner: Provisioner, zone: str, name: str) -> float: ...


@dataclass(frozen=True)
class CloudMachines:
    api: Api
    endpoints: Endpoints
    config: HostConfig

    def may_delete(self) -> bool | None:
        """Whether this machine may delete itself; None if Google did not say."""
        kind = _KINDS[self.config.provisioner]
        granted = self.permitted(f"{kind}.delete", f"{kind}.list")
        # A 404 from the probe proves nothing if the account may list. For other accounts the probe
        # also finds a conditional role, which testIamPermissions on the project misses.
        return f"{kind}.delete" in granted if granted else self._probe()

    def permitted(self, *permissions: str) -> list[str] | None:
        """The permissions that the service account has on the project, or None if unknown."""
        if (endpoint := self.endpoints.cloudresourcemanager) is None:
            return None
        url = f"{endpoint}/v1/projects/{self.config.project}:testIamPermissions"
        try:
            answer = self._json("POST", url, json.dumps({"permissions": permissions}))
        except Unreachable:
            return None
        return list(answer.get("permissions", ()))

    def _probe(self) -> bool | None:
        """Deleting a name that cannot exist is answered with 403, or else with 404."""
        config = self.config
        url = self._url(config.provisioner, config.zone, f"{config.resource}-probe")
        # Twice, since a denial can make `up` fail.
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
            deleting = _state(self._json("GET", url)) == "DELETING"
        except Unreachable:
            deleting = False
        if not deleting:
            self._delete(config.provisioner, url)

    def delete_other(self, provisioner: Provisioner, zone: str, name: str) -> None:
        if provisioner not in _COLLECTIONS:
            return
        url = self._url(provisioner, zone, name)
        found = self._json("GET", url, accept=[404])
        ours = _labels(provisioner, found).get(ID_LABEL) == self.config.cluster_id
        if ours and _state(found) not in ("DELETING", "STOPPING"):
            self._delete(provisioner, url)

    def instance_state(self, zone: str, name: str) -> str | None:
        """None only if Google says that there is no such VM."""
        reply = self.api.call("GET", self._url("instance", zone, name), accept=[404])
        return None if reply.status == 404 else str(_state(json.loads(reply.body)))

    def create_instance(self, zone: str, body: str) -> None:
        # A 409 means that an earlier try succeeded, and its response was lost.
        self._json("POST", self._url("instance", zone, "").rstrip("/"), body, accept=[409])

    def last_activity(self, provisioner: Provisioner, zone: str, name: str) -> float:
        """From a resource's guest attributes. 0 if unknown, so that the idle limit still holds."""
        try:
            hosts = self._guest_attributes(provisioner, zone, name)
        except Unreachable as error:
            log.warning("could not read the guest attributes of %s: %s", name, error)
            return 0.0
        items = (item for host in hosts for item in host.get("queryValue", {}).get("items", ()))
        return latest_timestamp(i.get("value", "") for i in items if i["key"] == GUEST_USE_KEY)

    def _guest_attributes(self, provisioner: Provisioner, zone: str, name: str) -> list[Any]:
        if provisioner in ("node", "queued", "adopted"):
            url = f"{self._url('node', zone, name)}:getGuestAttributes"
            answer = self._json("POST", url, json.dumps(_QUERY), accept=[404])
            return list(answer.get("guestAttributes", ()))
        names = self._group_members(zone, name) if provisioner == "group" else [name]
        urls = (f"{self._url('instance', zone, each)}/getGuestAttributes" for each in names)
        return [self._json("GET", f"{url}?{urlencode(_QUERY)}", accept=[404]) for url in urls]

    def _group_members(self, zone: str, name: str) -> list[str]:
        url = f"{self._url('group', zone, name)}/listManagedInstances"
        names, query = list[str](), ""
        while True:
            page = self._json("POST", url + query, accept=[404])
            names += (vm["instance"].rpartition("/")[2] for vm in page.get("managedInstances", ()))
            if not page.get("nextPageToken"):
                return names
            query = "?" + urlencode({"pageToken": page["nextPageToken"]})

    def _json(self, method: str, url: str, body: str = "", accept: Container[int] = ()) -> Any:
        """An accepted error status gives an empty result."""
        headers = {"Content-Type": "application/json"} if body else {}
        reply = self.api.call(method, url, body.encode(), headers, accept=accept)
        return {} if reply.status in accept else json.loads(reply.body)

    def _delete(self, provisioner: Provisioner, url: str) -> None:
        force = "?force=true" if provisioner == "queued" else ""
        self.api.call("DELETE", url + force, accept=[404])

    def _url(self, provisioner: Provisioner, zone: str, name: str) -> str:
        project = f"projects/{self.config.project}"
        tail = f"{zone}/{_COLLECTIONS[provisioner]}/{name}"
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
