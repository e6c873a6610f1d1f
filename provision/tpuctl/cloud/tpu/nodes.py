"""TPU nodes, and the sizes and runtime versions that each zone offers."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import requests

from tpuctl.cloud.create_requests import node_body
from tpuctl.cloud.models import (
    Attributes,
    CreateRequest,
    HostAddress,
    Listing,
    Machine,
    NodeDetails,
    Operation,
)
from tpuctl.cloud.transport import operations
from tpuctl.cloud.transport.json_api import Json, JsonApi, key_values, name_in, timestamp
from tpuctl.cloud.transport.retry import CLIENT_OPTIONS
from tpuctl.errors import NotFound
from tpuctl.protocol.machine_spec import Capacity


@dataclass(frozen=True)
class TpuApi:
    api: JsonApi

    @cached_property
    def client(self) -> Any:
        from google.cloud import tpu_v2

        return self.api.connection.client("tpu", tpu_v2.TpuClient, _keep_operation_name)

    def location(self, zone: str) -> str:
        return f"{self.api.project_path}/locations/{zone}"

    def zones(self) -> list[str]:
        path = f"{self.api.project_path}/locations"
        found = self.api.items("list the TPU zones", path, key="locations")
        return [location["locationId"] for location in found]

    def sizes(self, zone: str) -> set[str]:
        action, key = f"list the TPU sizes in {zone}", "acceleratorTypes"
        found = self.api.items(action, f"{self.location(zone)}/{key}", key=key)
        return {size.get("type", "") for size in found}

    def runtimes(self, zone: str) -> set[str]:
        action, key = f"list the TPU runtimes in {zone}", "runtimeVersions"
        found = self.api.items(action, f"{self.location(zone)}/{key}", key=key)
        return {runtime.get("version", "") for runtime in found}

    def list(self) -> Listing:
        return self.listing("list the TPUs", "-", "nodes", parse_node)

    def listing(
        self, action: str, zone: str, kind: str, parse: Callable[[Json], Machine]
    ) -> Listing:
        pages = tuple(self.api.pages(action, f"{self.location(zone)}/{kind}"))
        unreachable = {name_in(place) for page in pages for place in page.get("unreachable", ())}
        found = (item for page in pages for item in page.get(kind, ()))
        return Listing(tuple(map(parse, found)), tuple(sorted(unreachable)))

    def get(self, zone: str, name: str) -> Machine | None:
        found = self.api.find(f"read TPU {name}", self._path(zone, name))
        return None if found is None else parse_node(found)

    def details(self, zone: str, name: str) -> NodeDetails | None:
        found = self.api.find(f"read TPU {name}", self._path(zone, name))
        return None if found is None else _parse_details(found)

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        from google.cloud import tpu_v2

        capacity, client = request.spec.capacity, self.client
        body = node_body(request, self.api.call.project)
        body["schedulingConfig"] = {} if capacity == "on-demand" else {capacity: True}
        arguments = {
            "parent": self.location(request.zone),
            "node_id": request.name,
            "node": tpu_v2.Node.from_json(json.dumps(body)),
        }
        return lambda: self.api.call(
            f"create TPU {request.name} in {request.zone}",
            lambda: str(client.create_node(arguments, **CLIENT_OPTIONS).operation.name),
            idempotent=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the node does not exist."""
        path = self._path(zone, name)
        return self.api.call.find(
            f"delete TPU {name}",
            lambda: str(self.client.delete_node(name=path, **CLIENT_OPTIONS).operation.name),
        )

    def operation(self, zone: str, name: str, action: str, *, creating: bool = False) -> Operation:
        return operations.read(self.api, action, name, creating=creating)

    def guest_attributes(
        self, zone: str, name: str, namespace: str, *, retry: bool = True
    ) -> Attributes:
        """In the order of the workers. With an empty namespace, those of all namespaces."""
        api = self.api if retry else self.api.without_retries()
        path = f"{self._path(zone, name)}:getGuestAttributes"
        body = {"queryPath": f"{namespace}/"} if namespace else {}
        try:
            found = api.post(f"read the guest attributes of TPU {name}", path, body)
        except NotFound:
            return []
        return [key_values(host.get("queryValue", {})) for host in found.get("guestAttributes", ())]

    def set_metadata(self, action: str, node: Machine, metadata: Mapping[str, str]) -> None:
        """Replace all of it, in one try. A node has no fingerprint to detect a lost update."""
        path, body = self._path(node.zone, node.name), {"metadata": dict(metadata)}
        query = {"updateMask": "metadata"}
        started = self.api.without_retries().send(action, "PATCH", path, body, query)
        operations.wait(self.api, action, started["name"], started)

    def _path(self, zone: str, name: str) -> str:
        return f"{self.location(zone)}/nodes/{name}"


def parse_node(node: Json) -> Machine:
    _, _, _, zone, _, name = node["name"].split("/")
    state, scheduling = node.get("state"), node.get("schedulingConfig", {})
    parent = name_in(node.get("queuedResource", ""))
    # With several networks, each host has an endpoint in each, and its first is the main one.
    endpoints = node.get("networkEndpoints", [])[:: len(node.get("networkConfigs", ())) or 1]
    return Machine(
        name=name,
        zone=zone,
        # A state that this version of the API has no name for is a number.
        state=state if isinstance(state, str) else "UNKNOWN",
        type=node.get("acceleratorType", ""),
        labels=node.get("labels", {}),
        metadata=node.get("metadata", {}),
        created_at=timestamp(node.get("createTime")),
        addresses=tuple(
            HostAddress(e.get("ipAddress", ""), e.get("accessConfig", {}).get("externalIp", ""))
            for e in endpoints
        ),
        spot=bool(scheduling.get("spot") or scheduling.get("preemptible")),
        provisioner="queued" if parent else "node",
        parent=parent,
        id=str(node.get("id", name)),
    )


def _parse_details(node: Json) -> NodeDetails:
    account, scheduling = node.get("serviceAccount", {}), node.get("schedulingConfig", {})
    network = (node.get("networkConfigs") or [node.get("networkConfig", {})])[0]
    kinds: tuple[Capacity, ...] = ("spot", "preemptible", "reserved")
    capacity: Capacity = next((kind for kind in kinds if scheduling.get(kind)), "on-demand")
    return NodeDetails(
        parse_node(node),
        node.get("runtimeVersion", ""),
        capacity,
        account.get("email", ""),
        tuple(account.get("scope", ())),
        _resource_path(network.get("network", "")),
        _resource_path(network.get("subnetwork", "")),
        bool(node.get("multisliceNode")),
    )


def _resource_path(link: str) -> str:
    """From "projects/" on. Old nodes have the bare name "default", which gives ""."""
    return "".join(link.partition("projects/")[1:])


def _keep_operation_name(response: requests.Response, **_: object) -> None:
    """Drop the rest of an operation before the client parses it.

    The client rejects one that contains an `@type` that it does not know, and a create that Google
    has accepted would then look like a failure.
    """
    if response.status_code == 200:
        response._content = json.dumps({"name": response.json()["name"]}).encode()
