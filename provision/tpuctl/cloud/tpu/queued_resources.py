"""Queued resources of the Cloud TPU API, as plain JSON: the client has no field for flex-start."""

import contextlib
import json
import math
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

from tpuctl.cloud.create_requests import Json, node_body
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.models import CreateRequest, Listing, Machine
from tpuctl.cloud.transport.calls import Caller
from tpuctl.cloud.transport.rest import Transport
from tpuctl.errors import Rejected


class QueueApi:
    """Its operations are read like a node's."""

    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._call, self._transport = call, Transport(call, credentials, endpoint)

    def list(self, zone: str) -> Listing:
        """One zone's, since `locations/-` is not known to work here."""
        target, query = f"/v2/{self._parent(zone)}/queuedResources", dict[str, str]()
        found, unreachable = tuple[Machine, ...](), set[str]()
        while True:
            page = self._call(
                "list the queued resources",
                lambda: self._transport.send("GET", target, None, query),
            )
            found += tuple(map(self._machine, page.get("queuedResources", ())))
            unreachable.update(place.rpartition("/")[2] for place in page.get("unreachable", ()))
            if not page.get("nextPageToken"):
                return Listing(found, tuple(sorted(unreachable)))
            query["pageToken"] = page["nextPageToken"]

    def get(self, zone: str, name: str) -> Machine | None:
        target = f"/v2/{self._parent(zone)}/queuedResources/{name}"
        found = self._call.find(
            f"read queued resource {name}", lambda: self._transport.send("GET", target)
        )
        return None if found is None else self._machine(found)

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        parent, node = self._parent(spec.zone), node_body(spec, self._call.project)
        body: Json = {
            "tpu": {"nodeSpec": [{"parent": parent, "nodeId": spec.name, "node": node}]},
            # Without an expiry a forgotten request could be filled, and billed, months later.
            "queueingPolicy": {"validUntilDuration": f"{math.ceil(spec.wait_seconds)}s"},
        }
        if spec.capacity == "spot":
            body["spot"] = {}
        elif spec.capacity == "reserved":
            named = spec.reservation or "-"
            body["reservationName"] = named if "/" in named else f"{parent}/reservations/{named}"
        elif spec.capacity == "flex-start":
            body["provisioningModel"] = "FLEX_START"
            body["runDuration"] = {"maxRunDuration": f"{math.ceil(spec.run_seconds)}s"}

        def send() -> str:
            if spec.reservation:
                # One booked in calendar mode needs this model. Another kind may refuse it.
                with contextlib.suppress(Rejected):
                    return self._create(spec, body | {"provisioningModel": "RESERVATION_BOUND"})
            return self._create(spec, body)

        return send

    def _create(self, spec: CreateRequest, body: Json) -> str:
        version = "v2alpha1" if "provisioningModel" in body else "v2"
        target = f"/{version}/{self._parent(spec.zone)}/queuedResources"
        request_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{target}/{spec.name}")
        # The schema asks for version 4, which says only how the bits were drawn.
        query = {
            "queuedResourceId": spec.name,
            "requestId": str(uuid.UUID(bytes=request_id.bytes, version=4)),
        }
        return self._call(
            f"create queued resource {spec.name} in {spec.zone}",
            lambda: str(self._transport.send("POST", target, json.dumps(body), query)["name"]),
            repeatable=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """With its node. Return the operation's name, or None if it is not there."""
        target, query = f"/v2/{self._parent(zone)}/queuedResources/{name}", {"force": "true"}
        return self._call.find(
            f"delete queued resource {name}",
            lambda: str(self._transport.send("DELETE", target, None, query)["name"]),
        )

    def _parent(self, zone: str) -> str:
        return f"projects/{self._call.project}/locations/{zone}"

    def _machine(self, request: Json) -> Machine:
        _, _, _, zone, _, name = request["name"].split("/")
        specs, state = request.get("tpu", {}).get("nodeSpec", ()), request.get("state", {})
        node = specs[0].get("node", {}) if specs else {}
        failed, created = state.get("failedData", {}), request.get("createTime")
        failure = Failure.of_tpu_operation(failed) if "error" in failed else None
        return Machine(
            name=name,
            zone=zone,
            state=state.get("state", "UNKNOWN"),
            type=node.get("acceleratorType", ""),
            labels=node.get("labels", {}),
            metadata=node.get("metadata", {}),
            created_at=datetime.fromisoformat(created).timestamp() if created else 0.0,
            spot="spot" in request,
            provisioner="queued",
            count=sum(spec.get("multisliceParams", {}).get("nodeCount", 1) for spec in specs),
            error=self._call.error(failure, f"create TPU {name} in {zone}") if failure else None,
        )
