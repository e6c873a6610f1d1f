"""Compute Engine. Reads use the discovery client, since importing compute_v1 takes seconds."""

import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from tpuctl.cloud.calls import TIMEOUT, Caller
from tpuctl.cloud.discovery import collection, sender
from tpuctl.cloud.failures import Failure
from tpuctl.cloud.rest import Transport, route
from tpuctl.cloud.values import SCOPE, Disk, Group, Listing, Machine, MachineSpec, Operation

BOOT_DISK_GB = 10

# Without it, one zone's outage fails the whole list. The schema recommends it, and gcloud sends
# it, but the schema does not list it as a parameter.
_PARTIAL = {"returnPartialSuccess": "true"}


class ComputeApi:
    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._call, self._credentials, self._endpoint = call, credentials, endpoint
        self._transport = Transport(credentials, endpoint)

    def default_service_account(self) -> str | None:
        project = self._call(f"read project {self._call.project}", self._request("projects.get"))
        return project.get("defaultServiceAccount")

    def zones(self) -> list[str]:
        pages = self._pages("list the zones", "zones.list")
        return [z["name"] for page in pages for z in page.get("items", ()) if z["status"] == "UP"]

    def list(self, label: str | None = None) -> Listing:
        """Instances in every zone; with `label`, those that carry that key."""
        query = {"filter": f"labels.{label}:*"} if label else {}
        found, unreachable = self._aggregated("list the VMs", "instances", **query)
        return Listing(tuple(map(_machine, found)), unreachable)

    def groups(self) -> tuple[tuple[Group, ...], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not answer."""
        found, unreachable = self._aggregated("list the instance groups", "instanceGroupManagers")
        return tuple(map(_group, found)), unreachable

    def disks(self) -> tuple[tuple[Disk, ...], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not answer."""
        found, unreachable = self._aggregated("list the disks", "disks")
        return tuple(map(_disk, found)), unreachable

    def disk(self, zone: str, name: str) -> Disk | None:
        request = self._request("disks.get", zone=zone, disk=name)
        found = self._call.find(f"read disk {name}", request)
        return None if found is None else _disk(found)

    def delete_disk(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the disk is not there."""
        # With the same id, a retry after a lost reply is not refused as a second delete.
        request = self._request("disks.delete", zone=zone, disk=name, requestId=str(uuid.uuid4()))
        found = self._call.find(f"delete disk {name}", request)
        return None if found is None else str(found["name"])

    def get(self, zone: str, name: str) -> Machine | None:
        request = self._request("instances.get", zone=zone, instance=name)
        found = self._call.find(f"read VM {name}", request)
        return None if found is None else _machine(found)

    def creation(self, spec: MachineSpec) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        client = self._instances
        disk = {"source_image": spec.image, "disk_size_gb": BOOT_DISK_GB, "labels": spec.labels}
        nat = {"name": "external-nat", "type_": "ONE_TO_ONE_NAT"}
        instance = {
            "name": spec.name,
            "machine_type": f"zones/{spec.zone}/machineTypes/{spec.type}",
            "labels": spec.labels,
            "metadata": {"items": [{"key": k, "value": v} for k, v in spec.metadata.items()]},
            # The API, unlike gcloud, by default keeps the disk and gives no address or credentials.
            "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
            "network_interfaces": [{"network": "global/networks/default", "access_configs": [nat]}],
            "service_accounts": [{"email": spec.service_account, "scopes": [SCOPE]}],
        }
        request = {
            "project": self._call.project,
            "zone": spec.zone,
            "instance_resource": instance,
            "request_id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{spec.zone}/{spec.name}")),
        }
        return lambda: self._call(
            f"create VM {spec.name} in {spec.zone}",
            lambda: str(client.insert_unary(request, timeout=TIMEOUT, retry=None).name),
            repeatable=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the instance is not there."""
        request = self._request("instances.delete", zone=zone, instance=name)
        found = self._call.find(f"delete VM {name}", request)
        return None if found is None else str(found["name"])

    def operation(self, zone: str, name: str, action: str) -> Operation:
        found = self._call.find(
            action, self._request("zoneOperations.get", zone=zone, operation=name)
        )
        if found is None:
            # Google forgets operations some time after they end.
            return Operation(done=True)
        if found["status"] != "DONE" or "error" not in found:
            return Operation(done=found["status"] == "DONE")
        return Operation(True, self._call.error(Failure.of_compute_operation(found), action))

    def guest_attribute(self, zone: str, name: str, namespace: str, key: str) -> dict[int, str]:
        request = self._request(
            "instances.getGuestAttributes", zone=zone, instance=name, queryPath=f"{namespace}/"
        )
        found = self._call.find(f"read the guest attributes of VM {name}", request) or {}
        items = found.get("queryValue", {}).get("items", ())
        return dict(enumerate(item["value"] for item in items if item["key"] == key))

    @cached_property
    def _instances(self) -> Any:
        from google.cloud import compute_v1

        options = {"api_endpoint": self._endpoint}
        client = compute_v1.InstancesClient(credentials=self._credentials, client_options=options)
        route(client.transport._session, self._endpoint)
        return client

    def _request(self, method: str, **arguments: Any) -> Callable[[], dict[str, Any]]:
        name, verb = method.split(".")
        build = getattr(collection("compute", "v1", name), verb)
        request = build(project=self._call.project, **arguments)
        return sender(self._transport, request, _PARTIAL if verb == "aggregatedList" else None)

    def _pages(self, action: str, method: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        token = None
        while True:
            page = self._call(action, self._request(method, pageToken=token, **arguments))
            yield page
            if not (token := page.get("nextPageToken")):
                return

    def _aggregated(
        self, action: str, kind: str, **query: str
    ) -> tuple[tuple[dict[str, Any], ...], tuple[str, ...]]:
        found: tuple[dict[str, Any], ...] = ()
        unreachable: set[str] = set()
        for page in self._pages(action, f"{kind}.aggregatedList", **query):
            unreachable.update(page.get("unreachables", ()))
            for scope, group in page.get("items", {}).items():
                found += tuple(group.get(kind, ()))
                if group.get("warning", {}).get("code") == "UNREACHABLE":
                    unreachable.add(scope)
        return found, tuple(sorted({_last(scope) for scope in unreachable}))


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _machine(instance: dict[str, Any]) -> Machine:
    items = instance.get("metadata", {}).get("items", ())
    interfaces = instance.get("networkInterfaces", ())
    scheduling = instance.get("scheduling", {})
    return Machine(
        name=instance["name"],
        zone=_last(instance["zone"]),
        state=instance["status"],
        type=_last(instance["machineType"]),
        labels=instance.get("labels", {}),
        metadata={item["key"]: item.get("value", "") for item in items},
        created_at=_created_at(instance),
        addresses=tuple(nic["networkIP"] for nic in interfaces[:1] if "networkIP" in nic),
        spot=scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible", False),
    )


def _group(group: dict[str, Any]) -> Group:
    return Group(
        name=group["name"],
        zone=_last(group.get("zone") or group["region"]),
        size=group.get("targetSize", 0),
        stable=group.get("status", {}).get("isStable", False),
        created_at=_created_at(group),
    )


def _disk(disk: dict[str, Any]) -> Disk:
    return Disk(
        name=disk["name"],
        zone=_last(disk.get("zone") or disk["region"]),
        regional="zone" not in disk,
        state=disk["status"],
        type=_last(disk.get("type", "")),
        gigabytes=int(disk.get("sizeGb", 0)),
        labels=disk.get("labels", {}),
        users=tuple(map(_last, disk.get("users", ()))),
        created_at=_created_at(disk),
    )


def _created_at(resource: dict[str, Any]) -> float:
    return datetime.fromisoformat(resource["creationTimestamp"]).timestamp()
