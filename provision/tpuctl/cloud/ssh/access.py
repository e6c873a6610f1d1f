"""What SSH needs of a node or an instance: its addresses, its host keys and its metadata.

All of it is plain JSON, since importing a client would take longer than a short command does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tpuctl import errors
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.models import Operation
from tpuctl.cloud.transport.calls import Caller, HttpFailure
from tpuctl.cloud.transport.plain import Json, PlainApi
from tpuctl.protocol.endpoints import Endpoints

Kind = Literal["node", "instance"]

_POLL_SECONDS = 0.5
_UPDATE_SECONDS = 300.0
_LISTED = "items(name,id,status,networkInterfaces),nextPageToken"


@dataclass(frozen=True)
class Addresses:
    internal: str
    external: str


@dataclass(frozen=True)
class Server:
    """A node, with all its hosts, or one instance."""

    kind: Kind
    zone: str
    name: str
    id: str
    state: str
    hosts: tuple[Addresses, ...]
    labels: Mapping[str, str]
    metadata: Mapping[str, str] | None
    """None in a listing, where each would come with its whole agent."""
    fingerprint: str = ""


class AccessApi:
    def __init__(self, call: Caller, credentials: Any, endpoints: Endpoints) -> None:
        self._call, self._project = call, f"projects/{call.project}"

        def apis(call: Caller) -> dict[Kind, PlainApi]:
            return {
                "node": PlainApi(replace(call, api="tpu"), credentials, endpoints.tpu, "/v2"),
                "instance": PlainApi(
                    replace(call, api="compute"), credentials, endpoints.compute, "/compute/v1"
                ),
            }

        self._apis, self._one_try = apis(call), apis(replace(call, tries=1))

    def get(self, kind: Kind, zone: str, name: str) -> Server | None:
        action = f"read {'TPU' if kind == 'node' else 'VM'} {name}"
        found = self._apis[kind].find(action, self._path(kind, zone, name))
        return None if found is None else (_node if kind == "node" else _instance)(zone, found)

    def instances(self, zone: str, label: str, value: str) -> list[Server]:
        found, query = list[Server](), {"filter": f"labels.{label}={value}", "fields": _LISTED}
        while True:
            path = f"{self._project}/zones/{zone}/instances"
            page = self._apis["instance"].get(f"list the VMs in {zone}", path, query)
            found += (_instance(zone, item) for item in page.get("items", ()))
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def project_metadata(self) -> dict[str, str]:
        query, action = {"fields": "commonInstanceMetadata"}, f"read project {self._call.project}"
        found = self._apis["instance"].get(action, self._project, query)
        return _entries(found.get("commonInstanceMetadata", {}))

    def published(self, server: Server) -> list[dict[str, str]]:
        """Each host's guest attributes, by key. One try, as Google allows ten a minute."""
        api, path = self._one_try[server.kind], self._path(server.kind, server.zone, server.name)
        action = f"read the host keys of {server.name}"
        try:
            if server.kind == "node":
                # With no query path, as gcloud asks: the VM's name is in another namespace.
                answer = api.post(action, f"{path}:getGuestAttributes", {})
                blocks = answer.get("guestAttributes", ())
            else:
                blocks = [api.get(action, f"{path}/getGuestAttributes", {"queryPath": "hostkeys/"})]
        except errors.NotFound:
            return []
        lists = (block.get("queryValue", {}).get("items", ()) for block in blocks)
        return [{item["key"]: item.get("value", "") for item in items} for items in lists]

    def set_metadata(self, server: Server, metadata: Mapping[str, str]) -> None:
        """Replace all of it. Raises Conflict if someone else's change came between."""
        api, path = self._one_try[server.kind], self._path(server.kind, server.zone, server.name)
        action = f"add your SSH key to {server.name}"
        try:
            if server.kind == "node":
                body: Json = {"metadata": dict(metadata)}
                started = api.send(action, "PATCH", path, body, {"updateMask": "metadata"})
            else:
                items = [{"key": key, "value": value} for key, value in metadata.items()]
                body = {"fingerprint": server.fingerprint, "items": items}
                started = api.post(action, f"{path}/setMetadata", body)
        except errors.Rejected as error:
            if isinstance(error.__cause__, HttpFailure) and error.__cause__.status == 412:
                raise _overtaken(action) from error
            raise
        clock, state = self._call.clock, self._state(server, started, action)
        deadline = clock.time() + _UPDATE_SECONDS
        while not state.done and clock.time() < deadline:
            clock.sleep(_POLL_SECONDS)
            name = started["name"]
            if server.kind == "instance":
                name = f"{self._project}/zones/{server.zone}/operations/{name}"
            found = self._apis[server.kind].find(action, name)
            state = self._state(server, found, action) if found else Operation(done=True)
        if state.error:
            raise state.error

    def _state(self, server: Server, found: Json, action: str) -> Operation:
        done = bool(found.get("done")) or found.get("status") == "DONE"
        if not done or "error" not in found:
            return Operation(done)
        if found.get("httpErrorStatusCode") == 412:
            return Operation(True, _overtaken(action))
        read = Failure.of_tpu_operation if server.kind == "node" else Failure.of_compute_operation
        return Operation(True, self._call.error(read(found), action))

    def _path(self, kind: Kind, zone: str, name: str) -> str:
        place = f"locations/{zone}/nodes" if kind == "node" else f"zones/{zone}/instances"
        return f"{self._project}/{place}/{name}"


def _overtaken(action: str) -> errors.Conflict:
    return errors.Conflict(
        f"Could not {action}.", cause="Its metadata keeps changing.", remedy="Try again."
    )


def _node(zone: str, node: Json) -> Server:
    # With several networks, each host has an endpoint in each, and its first is the main one.
    endpoints = node.get("networkEndpoints", [])[:: len(node.get("networkConfigs", ())) or 1]
    hosts = tuple(
        Addresses(each.get("ipAddress", ""), each.get("accessConfig", {}).get("externalIp", ""))
        for each in endpoints
    )
    name, state = node["name"].rpartition("/")[2], node.get("state", "UNKNOWN")
    labels, metadata = node.get("labels", {}), node.get("metadata", {})
    return Server("node", zone, name, str(node.get("id", name)), state, hosts, labels, metadata)


def _instance(zone: str, instance: Json) -> Server:
    hosts = tuple(
        Addresses(nic.get("networkIP", ""), (nic.get("accessConfigs") or [{}])[0].get("natIP", ""))
        for nic in instance.get("networkInterfaces", [])[:1]
    )
    metadata = instance.get("metadata")
    return Server(
        kind="instance",
        zone=zone,
        name=instance["name"],
        id=str(instance["id"]),
        state=instance["status"],
        hosts=hosts,
        labels=instance.get("labels", {}),
        metadata=None if metadata is None else _entries(metadata),
        fingerprint=(metadata or {}).get("fingerprint", ""),
    )


def _entries(metadata: Json) -> dict[str, str]:
    return {item["key"]: item.get("value", "") for item in metadata.get("items", ())}
