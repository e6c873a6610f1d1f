"""The Cloud TPU API, v2.

Calls that answer with an operation are read as plain JSON. The client refuses a whole operation
that holds one `@type` it does not know, and an accepted create would then look like a failure.
So is one node, which spares `status` the client's import.
"""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any

from tpuctl.cloud.create_requests import node_body
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.models import CreateRequest, Listing, Machine, Operation
from tpuctl.cloud.transport.calls import TIMEOUT, Caller
from tpuctl.cloud.transport.rest import Transport, route

_ONCE = {"timeout": TIMEOUT, "retry": None}


class TpuApi:
    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._call, self._credentials, self._endpoint = call, credentials, endpoint
        self._project = f"projects/{call.project}"
        self._transport = Transport(call, credentials, endpoint)

    @cached_property
    def _client(self) -> Any:
        from google.cloud import tpu_v2

        client = tpu_v2.TpuClient(
            transport="rest",
            credentials=self._credentials,
            client_options={"api_endpoint": self._endpoint},
        )
        route(client.transport._session, self._endpoint, self._call)
        return client

    def zones(self) -> list[str]:
        zones: list[str] = []
        request = {"name": self._project, "page_token": ""}
        while True:
            page = self._call(
                "list the TPU zones", lambda: self._client.list_locations(request, **_ONCE)
            )
            zones += (location.location_id for location in page.locations)
            if not page.next_page_token:
                return zones
            request["page_token"] = page.next_page_token

    def sizes(self, zone: str) -> set[str]:
        pages = self._pages(
            f"list the TPU sizes in {zone}", self._client.list_accelerator_types, zone
        )
        return {size.type_ for page in pages for size in page.accelerator_types}

    def runtimes(self, zone: str) -> set[str]:
        pages = self._pages(
            f"list the TPU runtimes in {zone}", self._client.list_runtime_versions, zone
        )
        return {runtime.version for page in pages for runtime in page.runtime_versions}

    def list(self) -> Listing:
        pages = self._pages("list the TPUs", self._client.list_nodes, "-")
        return Listing(
            tuple(_machine(_as_json(node)) for page in pages for node in page.nodes),
            _unreachable(pages),
        )

    def get(self, zone: str, name: str) -> Machine | None:
        path = self._node(zone, name)
        node = self._call.find(
            f"read TPU {name}", lambda: self._transport.send("GET", f"/v2/{path}")
        )
        return None if node is None else _machine(node)

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        scheduling = {} if spec.capacity == "on-demand" else {spec.capacity: True}
        body = json.dumps(node_body(spec, self._call.project) | {"schedulingConfig": scheduling})
        target, query = f"/v2/{self._zone(spec.zone)}/nodes", {"nodeId": spec.name}
        return lambda: self._call(
            f"create TPU {spec.name} in {spec.zone}",
            lambda: str(self._transport.send("POST", target, body, query)["name"]),
            repeatable=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the node is not there."""
        path = self._node(zone, name)
        return self._call.find(
            f"delete TPU {name}",
            lambda: str(self._transport.send("DELETE", f"/v2/{path}")["name"]),
        )

    def operation(self, zone: str, name: str, action: str) -> Operation:
        found = self._call.find(action, lambda: self._transport.send("GET", f"/v2/{name}"))
        if found is None:
            # Google forgets operations some time after they end.
            return Operation(done=True)
        if not found.get("done") or "error" not in found:
            return Operation(done=bool(found.get("done")))
        return Operation(True, self._call.error(Failure.of_tpu_operation(found), action))

    def guest_attribute(self, zone: str, name: str, namespace: str, key: str) -> dict[int, str]:
        """By worker, for those that have set it."""
        request = {"name": self._node(zone, name), "query_path": f"{namespace}/"}
        answer = self._call.find(
            f"read the guest attributes of TPU {name}",
            lambda: self._client.get_guest_attributes(request, **_ONCE),
        )
        return {
            worker: item.value
            for worker, block in enumerate(answer.guest_attributes if answer else ())
            for item in block.query_value.items
            if item.key == key
        }

    def _pages(self, action: str, method: Any, zone: str) -> tuple[Any, ...]:
        # The client's pager would fetch the later pages with no timeout and no retry.
        pages: tuple[Any, ...] = ()
        request = {"parent": self._zone(zone), "page_token": ""}
        while True:
            pages += (self._call(action, lambda: next(iter(method(request, **_ONCE).pages))),)
            if not pages[-1].next_page_token:
                return pages
            request["page_token"] = pages[-1].next_page_token

    def _zone(self, zone: str) -> str:
        return f"{self._project}/locations/{zone}"

    def _node(self, zone: str, name: str) -> str:
        return f"{self._zone(zone)}/nodes/{name}"


def _unreachable(pages: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(sorted({zone.split("/")[-1] for page in pages for zone in page.unreachable}))


def _as_json(node: Any) -> Any:
    return type(node).to_dict(node, use_integers_for_enums=False, preserving_proto_field_name=False)


def _machine(node: dict[str, Any]) -> Machine:
    _, _, _, zone, _, name = node["name"].split("/")
    state, created = node.get("state"), node.get("createTime")
    scheduling, parent = node.get("schedulingConfig", {}), node.get("queuedResource", "")
    return Machine(
        name=name,
        zone=zone,
        # A state newer than the client arrives as a bare number.
        state=state if isinstance(state, str) else "UNKNOWN",
        type=node.get("acceleratorType", ""),
        labels=node.get("labels", {}),
        metadata=node.get("metadata", {}),
        created_at=datetime.fromisoformat(created).timestamp() if created else 0.0,
        addresses=tuple(each.get("ipAddress", "") for each in node.get("networkEndpoints", ())),
        spot=bool(scheduling.get("spot") or scheduling.get("preemptible")),
        provisioner="queued" if parent else "node",
        parent=parent.rpartition("/")[2],
    )
