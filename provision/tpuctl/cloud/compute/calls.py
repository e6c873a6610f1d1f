"""How Compute Engine is called: through the discovery client, as compute_v1 is slow to import."""

import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from tpuctl.cloud.create_requests import Json
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.models import Operation
from tpuctl.cloud.transport.calls import Caller
from tpuctl.cloud.transport.discovery import collection, sender
from tpuctl.cloud.transport.rest import Transport
from tpuctl.protocol.formatting import region_of

# Without it, one zone's outage fails the whole list. The schema recommends it, and gcloud sends
# it, but the schema does not list it as a parameter.
_PARTIAL = {"returnPartialSuccess": "true"}


class ComputeCalls:
    """A `method` is a collection and a verb, such as "instances.get"."""

    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self.call, self._transport = call, Transport(call, credentials, endpoint)

    def request(self, method: str, **arguments: Any) -> Callable[[], Json]:
        name, verb = method.split(".")
        build = getattr(collection("compute", "v1", name), verb)
        request = build(project=self.call.project, **arguments)
        return sender(self._transport, request, _PARTIAL if verb == "aggregatedList" else None)

    def find(self, action: str, method: str, **arguments: Any) -> Json | None:
        return self.call.find(action, self.request(method, **arguments))

    def glance(self, action: str, path: str) -> Json | None:
        """Like `find`, for commands too quick to wait for the schema to be parsed."""
        target = f"/compute/v1/projects/{self.call.project}/{path}"
        return self.call.find(action, lambda: self._transport.send("GET", target))

    def insertion(self, action: str, kind: str, body: Json, **place: str) -> Callable[[], str]:
        """Return a function that sends the insert, and returns its operation's name."""
        again = request_id(kind, *place.values(), body["name"])
        send = self.request(f"{kind}.insert", body=body, requestId=again, **place)
        return lambda: _operation_name(self.call(action, send, repeatable=False))

    def delete(self, action: str, kind: str, **arguments: str) -> str | None:
        """Return the operation's name, or None if there is no such thing."""
        # With the same id, a retry after a lost reply is not refused as a second delete.
        found = self.find(action, f"{kind}.delete", requestId=str(uuid.uuid4()), **arguments)
        return None if found is None else _operation_name(found)

    def operation(self, zone: str, name: str, action: str) -> Operation:
        scope, _, name = name.rpartition("/")
        place = {"": {"zone": zone}, "region": {"region": region_of(zone)}}.get(scope, {})
        found = self.find(action, f"{scope or 'zone'}Operations.get", operation=name, **place)
        if found is None:
            # Google forgets operations some time after they end.
            return Operation(done=True)
        if found["status"] != "DONE" or "error" not in found:
            return Operation(done=found["status"] == "DONE")
        return Operation(True, self.call.error(Failure.of_compute_operation(found), action))

    def pages(self, action: str, method: str, **arguments: Any) -> Iterator[Json]:
        token = None
        while True:
            page = self.call(action, self.request(method, pageToken=token, **arguments))
            yield page
            if not (token := page.get("nextPageToken")):
                return

    def aggregated(
        self, action: str, kind: str, **query: str
    ) -> tuple[tuple[Json, ...], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not answer."""
        found: tuple[Json, ...] = ()
        unreachable: set[str] = set()
        for page in self.pages(action, f"{kind}.aggregatedList", **query):
            unreachable.update(page.get("unreachables", ()))
            for scope, group in page.get("items", {}).items():
                found += tuple(group.get(kind, ()))
                if group.get("warning", {}).get("code") == "UNREACHABLE":
                    unreachable.add(scope)
        return found, tuple(sorted({last(scope) for scope in unreachable}))


def request_id(*parts: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(parts)))


def last(path: str) -> str:
    return path.rpartition("/")[2]


def created_at(resource: Json) -> float:
    return datetime.fromisoformat(resource["creationTimestamp"]).timestamp()


def _operation_name(operation: Json) -> str:
    """One that is not zonal says so, since each scope's are read by a different method."""
    scope = "" if "zone" in operation else "region/" if "region" in operation else "global/"
    return f"{scope}{operation['name']}"
