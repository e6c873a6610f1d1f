"""The calls that all Compute Engine resources share: insert, delete, list and operations."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpuctl.cloud.transport import discovery
from tpuctl.cloud.transport.json_api import Json, JsonApi, name_in
from tpuctl.errors import NotFound
from tpuctl.protocol.formatting import region_of


@dataclass(frozen=True)
class ComputeCalls:
    """A `kind` is a collection, such as "instances". A `path` follows the project's."""

    api: JsonApi

    @property
    def project(self) -> str:
        return self.api.call.project

    def path(self, path: str) -> str:
        return f"{self.api.project_path}/{path}"

    def find(self, action: str, path: str, **query: str) -> Json | None:
        return self.api.find(action, self.path(path), query)

    def items(self, action: str, path: str, **query: str) -> list[Json]:
        return self.api.items(action, self.path(path), query)

    def aggregated(
        self, action: str, kind: str, **query: str
    ) -> tuple[list[Json], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not respond."""
        found, unreachable = list[Json](), set[str]()
        # Without this, one zone's outage fails the whole list.
        query["returnPartialSuccess"] = "true"
        for page in self.api.pages(action, self.path(f"aggregated/{kind}"), query):
            unreachable.update(page.get("unreachables", ()))
            for scope, group in page.get("items", {}).items():
                found += group.get(kind, ())
                if group.get("warning", {}).get("code") == "UNREACHABLE":
                    unreachable.add(scope)
        return found, tuple(sorted(set(map(name_in, unreachable))))

    def insertion(self, action: str, kind: str, body: Json, **place: Any) -> Callable[[], str]:
        """Return a function that sends the insert, and returns its operation's name."""
        send = discovery.prepare(
            self.api,
            action,
            f"{kind}.insert",
            idempotent=False,
            project=self.project,
            requestId=request_id(kind, *place.values(), body["name"]),
            body=body,
            **place,
        )
        return lambda: _operation_name(send())

    def delete(self, action: str, kind: str, **arguments: str) -> str | None:
        """Return the operation's name, or None if there is no such thing."""
        # With the same id, a retry after a lost reply is not refused as a second delete.
        arguments |= {"project": self.project, "requestId": str(uuid.uuid4())}
        try:
            return _operation_name(discovery.send(self.api, action, f"{kind}.delete", **arguments))
        except NotFound:
            return None

    def operation_path(self, zone: str, name: str) -> str:
        scope, _, name = name.rpartition("/")
        place = {"": f"zones/{zone}", "region": f"regions/{region_of(zone)}"}.get(scope, "global")
        return self.path(f"{place}/operations/{name}")


def request_id(*parts: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(parts)))


def _operation_name(operation: Json) -> str:
    """As the cluster record stores it: with its scope, unless that is a zone."""
    scope = "" if "zone" in operation else "region/" if "region" in operation else "global/"
    return f"{scope}{operation['name']}"
