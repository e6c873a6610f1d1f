"""Deletes a machine from inside it. Powering off would not do: a node bills until it is deleted."""

import json
import re
from dataclasses import dataclass

from tpuctl.agent.api import Api
from tpuctl.agent.web import Unreachable
from tpuctl.protocol.cluster import Part
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.hosts import ID_LABEL, HostConfig


@dataclass(frozen=True)
class Deleter:
    api: Api
    endpoints: Endpoints
    config: HostConfig

    def may_delete(self) -> bool | None:
        """Whether this machine may delete itself; None if Google did not say.

        The TPU API cannot be asked about permissions. But Google checks them before it looks for
        the resource, so deleting a name that cannot exist is answered with 403 or with 404.
        """
        config = self.config
        url = self._url(config.part, config.zone, f"{config.resource}-probe")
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
        url = self._url(self.config.part, self.config.zone, self.config.resource)
        try:
            going = json.loads(self.api.call("GET", url).body).get("state") == "DELETING"
        except Unreachable:
            going = False
        if not going:
            self.api.call("DELETE", url, accept=[404])

    def delete_other(self, part: Part, zone: str, name: str) -> None:
        url = self._url(part, zone, name)
        found = json.loads(self.api.call("GET", url, accept=[404]).body)
        ours = found.get("labels", {}).get(ID_LABEL) == self.config.cluster_id
        if ours and found.get("state") != "DELETING" and found.get("status") != "STOPPING":
            self.api.call("DELETE", url, accept=[404])

    def _url(self, part: Part, zone: str, name: str) -> str:
        project = f"projects/{self.config.project}"
        if part == "tpu":
            return f"{self.endpoints.tpu}/v2/{project}/locations/{zone}/nodes/{name}"
        return f"{self.endpoints.compute}/compute/v1/{project}/zones/{zone}/instances/{name}"
