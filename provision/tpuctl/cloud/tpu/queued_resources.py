"""Queued resources: requests for a TPU node that wait in Google's queue."""

import contextlib
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace

from tpuctl.cloud.api_error import ApiError
from tpuctl.cloud.create_requests import node_body
from tpuctl.cloud.models import CreateRequest, Listing, Machine
from tpuctl.cloud.tpu.nodes import TpuApi, parse_node
from tpuctl.cloud.transport import discovery
from tpuctl.cloud.transport.json_api import Json
from tpuctl.cloud.transport.retry import CLIENT_OPTIONS
from tpuctl.errors import Rejected


@dataclass(frozen=True)
class QueueApi:
    """`TpuApi.operation` reads its operations."""

    tpu: TpuApi

    def list(self, zone: str) -> Listing:
        """For one zone, because `locations/-` is not known to work here."""
        return self.tpu.listing("list the queued resources", zone, "queuedResources", self._parse)

    def get(self, zone: str, name: str) -> Machine | None:
        found = self.tpu.api.find(f"read queued resource {name}", self._path(zone, name))
        return None if found is None else self._parse(found)

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        spec, parent = request.spec, self.tpu.location(request.zone)
        node = node_body(request, self.tpu.api.call.project)
        body: Json = {
            "tpu": {"nodeSpec": [{"parent": parent, "nodeId": request.name, "node": node}]},
            # Without an expiry a forgotten request could be filled, and billed, months later.
            "queueingPolicy": {"validUntilDuration": f"{math.ceil(request.wait_seconds)}s"},
        }
        if spec.capacity == "spot":
            body["spot"] = {}
        elif spec.capacity == "reserved":
            named = spec.reservation or "-"
            body["reservationName"] = named if "/" in named else f"{parent}/reservations/{named}"
        elif spec.capacity == "flex-start":
            body["provisioningModel"] = "FLEX_START"
            body["runDuration"] = {"maxRunDuration": f"{math.ceil(spec.run_seconds)}s"}
        create = self._prepare(request, body)

        def send() -> str:
            if spec.reservation:
                # A calendar-mode reservation requires this model. Other kinds may reject it.
                bound = body | {"provisioningModel": "RESERVATION_BOUND"}
                with contextlib.suppress(Rejected):
                    return str(self._prepare(request, bound)()["name"])
            return str(create()["name"])

        return send

    def delete(self, zone: str, name: str) -> str | None:
        """Deletes its node too. Return the operation's name, or None if it does not exist."""
        arguments = {"name": self._path(zone, name), "force": True}
        delete = self.tpu.client.delete_queued_resource
        return self.tpu.api.call.find(
            f"delete queued resource {name}",
            lambda: str(delete(arguments, **CLIENT_OPTIONS).operation.name),
        )

    def _prepare(self, request: CreateRequest, body: Json) -> Callable[[], Json]:
        version = "v2alpha1" if "provisioningModel" in body else "v2"
        path = self._path(request.zone, request.name)
        request_id = uuid.uuid5(uuid.NAMESPACE_URL, f"/{version}/{path}")
        return discovery.prepare(
            self.tpu.api,
            f"create queued resource {request.name} in {request.zone}",
            "projects.locations.queuedResources.create",
            version=version,
            idempotent=False,
            parent=self.tpu.location(request.zone),
            queuedResourceId=request.name,
            # The schema asks for a version 4 UUID, but a retry must repeat the same one.
            requestId=str(uuid.UUID(bytes=request_id.bytes, version=4)),
            body=body,
        )

    def _path(self, zone: str, name: str) -> str:
        return f"{self.tpu.location(zone)}/queuedResources/{name}"

    def _parse(self, queued: Json) -> Machine:
        specs, state = queued.get("tpu", {}).get("nodeSpec", ()), queued.get("state", {})
        wanted = specs[0].get("node", {}) if specs else {}
        node = parse_node(wanted | {"name": queued["name"], "createTime": queued.get("createTime")})
        error = None
        if "error" in (failed := state.get("failedData", {})):
            reported = ApiError.from_operation("tpu", failed, creating=True)
            error = self.tpu.api.call.translate(reported, f"create TPU {node.name} in {node.zone}")
        return replace(
            node,
            state=state.get("state", "UNKNOWN"),
            addresses=(),
            spot="spot" in queued,
            provisioner="queued",
            parent="",
            count=sum(spec.get("multisliceParams", {}).get("nodeCount", 1) for spec in specs),
            error=error,
        )
