"""Compute Engine's instances and disks, and what a project may choose from."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tpuctl.cloud.compute.calls import ComputeCalls, created_at, last, request_id
from tpuctl.cloud.create_requests import Json, instance_body
from tpuctl.cloud.models import CreateRequest, Disk, Listing, Machine, MachineType, Operation
from tpuctl.cloud.transport.calls import TIMEOUT, Caller
from tpuctl.cloud.transport.rest import route


class ComputeApi:
    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._call, self._credentials, self._endpoint = call, credentials, endpoint
        self.calls = ComputeCalls(call, credentials, endpoint)

    def default_service_account(self) -> str | None:
        action = f"read project {self._call.project}"
        return self._call(action, self.calls.request("projects.get")).get("defaultServiceAccount")

    def zones(self) -> list[str]:
        pages = self.calls.pages("list the zones", "zones.list")
        return [z["name"] for page in pages for z in page.get("items", ()) if z["status"] == "UP"]

    def zones_with(self, machine_type: str) -> set[str]:
        found, _ = self.calls.aggregated(
            f"list the zones that have {machine_type}",
            "machineTypes",
            filter=f'name = "{machine_type}"',
        )
        return {last(offer["zone"]) for offer in found}

    def machine_type(self, zone: str, name: str) -> MachineType | None:
        found = self.calls.find(
            f"read machine type {name}", "machineTypes.get", zone=zone, machineType=name
        )
        if found is None:
            return None
        arm = found.get("architecture") == "ARM64"
        return MachineType(found["guestCpus"], found["memoryMb"] / 1024, arm)

    def list(self, label: str | None = None) -> Listing:
        """Instances in every zone; with `label`, those that carry that key."""
        query = {"filter": f"labels.{label}:*"} if label else {}
        found, unreachable = self.calls.aggregated("list the VMs", "instances", **query)
        return Listing(tuple(map(_machine, found)), unreachable)

    def disks(self) -> tuple[tuple[Disk, ...], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not answer."""
        found, unreachable = self.calls.aggregated("list the disks", "disks")
        return tuple(map(_disk, found)), unreachable

    def disk(self, zone: str, name: str) -> Disk | None:
        found = self.calls.find(f"read disk {name}", "disks.get", zone=zone, disk=name)
        return None if found is None else _disk(found)

    def delete_disk(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the disk is not there."""
        return self.calls.delete(f"delete disk {name}", "disks", zone=zone, disk=name)

    def get(self, zone: str, name: str) -> Machine | None:
        found = self.calls.glance(f"read VM {name}", f"zones/{zone}/instances/{name}")
        return None if found is None else _machine(found)

    def creation(self, spec: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        body = instance_body(spec, self._call.project)
        action = f"create {'TPU' if spec.is_tpu else 'VM'} {spec.name} in {spec.zone}"
        if spec.is_tpu:
            # The slice takes longest, so its request does not wait for compute_v1 to load.
            return self.calls.insertion(action, "instances", body, zone=spec.zone)
        from google.cloud import compute_v1

        client = self._instances
        request = {
            "project": self._call.project,
            "zone": spec.zone,
            "instance_resource": compute_v1.Instance.from_json(json.dumps(body)),
            "request_id": request_id(spec.zone, spec.name),
        }
        return lambda: self._call(
            action,
            lambda: str(client.insert_unary(request, timeout=TIMEOUT, retry=None).name),
            repeatable=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the instance is not there."""
        return self.calls.delete(f"delete VM {name}", "instances", zone=zone, instance=name)

    def operation(self, zone: str, name: str, action: str) -> Operation:
        return self.calls.operation(zone, name, action)

    def guest_attribute(self, zone: str, name: str, namespace: str, key: str) -> dict[int, str]:
        found = self.calls.find(
            f"read the guest attributes of VM {name}",
            "instances.getGuestAttributes",
            zone=zone,
            instance=name,
            queryPath=f"{namespace}/",
        )
        items = (found or {}).get("queryValue", {}).get("items", ())
        return dict(enumerate(item["value"] for item in items if item["key"] == key))

    @cached_property
    def _instances(self) -> Any:
        from google.cloud import compute_v1

        options = {"api_endpoint": self._endpoint}
        client = compute_v1.InstancesClient(credentials=self._credentials, client_options=options)
        route(client.transport._session, self._endpoint, self._call)
        return client


def _machine(instance: Json) -> Machine:
    items = instance.get("metadata", {}).get("items", ())
    metadata = {item["key"]: item.get("value", "") for item in items}
    interfaces = instance.get("networkInterfaces", ())
    scheduling = instance.get("scheduling", {})
    group = metadata.get("created-by", "").partition("/instanceGroupManagers/")[2]
    return Machine(
        name=instance["name"],
        zone=last(instance["zone"]),
        state=instance["status"],
        type=last(instance["machineType"]),
        labels=instance.get("labels", {}),
        metadata=metadata,
        created_at=created_at(instance),
        addresses=tuple(nic["networkIP"] for nic in interfaces[:1] if "networkIP" in nic),
        spot=scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible", False),
        provisioner="group" if group else "instance",
        parent=group,
    )


def _disk(disk: Json) -> Disk:
    return Disk(
        name=disk["name"],
        zone=last(disk.get("zone") or disk["region"]),
        regional="zone" not in disk,
        state=disk["status"],
        type=last(disk.get("type", "")),
        gigabytes=int(disk.get("sizeGb", 0)),
        labels=disk.get("labels", {}),
        users=tuple(map(last, disk.get("users", ()))),
        created_at=created_at(disk),
    )
