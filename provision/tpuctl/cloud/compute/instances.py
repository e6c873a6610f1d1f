"""Compute Engine's VM instances, disks, zones and machine types."""

import json
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote

from tpuctl import errors
from tpuctl.cloud.api_error import google_status
from tpuctl.cloud.compute.calls import ComputeCalls, request_id
from tpuctl.cloud.create_requests import instance_body
from tpuctl.cloud.models import (
    Attributes,
    CreateRequest,
    Disk,
    HostAddress,
    Listing,
    Machine,
    MachineType,
    Operation,
)
from tpuctl.cloud.transport import operations
from tpuctl.cloud.transport.json_api import Json, JsonApi, key_values, name_in, timestamp
from tpuctl.cloud.transport.retry import CLIENT_OPTIONS

_WITHOUT_METADATA = (
    "items(name,id,zone,status,machineType,creationTimestamp,networkInterfaces),nextPageToken"
)


class ComputeApi:
    def __init__(self, api: JsonApi) -> None:
        self.calls = ComputeCalls(api)

    def default_service_account(self) -> str | None:
        return self._project("defaultServiceAccount").get("defaultServiceAccount")

    def project_metadata(self) -> dict[str, str]:
        return key_values(self._project("commonInstanceMetadata").get("commonInstanceMetadata", {}))

    def zones(self) -> list[str]:
        return [
            z["name"] for z in self.calls.items("list the zones", "zones") if z["status"] == "UP"
        ]

    def zones_with(self, machine_type: str) -> set[str]:
        found, _ = self.calls.aggregated(
            f"list the zones that have {machine_type}",
            "machineTypes",
            filter=f'name = "{machine_type}"',
        )
        return {name_in(offer["zone"]) for offer in found}

    def machine_type(self, zone: str, name: str) -> MachineType | None:
        found = self.calls.find(f"read machine type {name}", _path(zone, "machineTypes", name))
        if found is None:
            return None
        arm = found.get("architecture") == "ARM64"
        return MachineType(found["guestCpus"], found["memoryMb"] / 1024, arm)

    def list(self, label: str | None = None) -> Listing:
        """Instances in every zone; with `label`, those that carry that key."""
        query = {"filter": f"labels.{label}:*"} if label else {}
        found, unreachable = self.calls.aggregated("list the VMs", "instances", **query)
        return Listing(tuple(map(_parse_instance, found)), unreachable)

    def with_label(self, zone: str, label: str, value: str) -> Sequence[Machine]:
        """Without their labels, and without their metadata, which contains the whole agent."""
        query = {"filter": f"labels.{label}={value}", "fields": _WITHOUT_METADATA}
        found = self.calls.items(f"list the VMs in {zone}", f"zones/{zone}/instances", **query)
        return tuple(map(_parse_instance, found))

    def disks(self) -> tuple[tuple[Disk, ...], tuple[str, ...]]:
        """Those of every zone and region, and the places that did not respond."""
        found, unreachable = self.calls.aggregated("list the disks", "disks")
        return tuple(map(_parse_disk, found)), unreachable

    def disk(self, zone: str, name: str) -> Disk | None:
        found = self.calls.find(f"read disk {name}", _path(zone, "disks", name))
        return None if found is None else _parse_disk(found)

    def delete_disk(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the disk does not exist."""
        return self.calls.delete(f"delete disk {name}", "disks", zone=zone, disk=name)

    def get(self, zone: str, name: str) -> Machine | None:
        found = self.calls.find(f"read VM {name}", _path(zone, "instances", name))
        return None if found is None else _parse_instance(found)

    def creation(self, request: CreateRequest) -> Callable[[], str]:
        """Return a function that sends the create, and returns its operation's name."""
        body = instance_body(request, self.calls.project)
        action = f"create {'TPU' if request.is_tpu else 'VM'} {request.name} in {request.zone}"
        if request.is_tpu:
            # The slice takes longest, so its request does not wait for compute_v1 to load.
            return self.calls.insertion(action, "instances", body, zone=request.zone)
        from google.cloud import compute_v1

        client = self.calls.api.connection.client("compute", compute_v1.InstancesClient)
        arguments = {
            "project": self.calls.project,
            "zone": request.zone,
            "instance_resource": compute_v1.Instance.from_json(json.dumps(body)),
            "request_id": request_id(request.zone, request.name),
        }
        return lambda: self.calls.api.call(
            action,
            lambda: str(client.insert_unary(arguments, **CLIENT_OPTIONS).name),
            idempotent=False,
        )

    def delete(self, zone: str, name: str) -> str | None:
        """Return the operation's name, or None if the instance does not exist."""
        return self.calls.delete(f"delete VM {name}", "instances", zone=zone, instance=name)

    def operation(self, zone: str, name: str, action: str, *, creating: bool = False) -> Operation:
        path = self.calls.operation_path(zone, name)
        return operations.read(self.calls.api, action, path, creating=creating)

    def guest_attributes(
        self, zone: str, name: str, namespace: str, *, retry: bool = True
    ) -> Attributes:
        api = self.calls.api if retry else self.calls.api.without_retries()
        path = self.calls.path(f"{_path(zone, 'instances', name)}/getGuestAttributes")
        action = f"read the guest attributes of VM {name}"
        found = api.find(action, path, {"queryPath": f"{namespace}/"})
        return [] if found is None else [key_values(found.get("queryValue", {}))]

    def set_metadata(self, action: str, vm: Machine, metadata: Mapping[str, str]) -> None:
        """Replace all of it, in one try. Raises Conflict if it has changed since `vm` was read."""
        api, path = self.calls.api, self.calls.path(_path(vm.zone, "instances", vm.name))
        items = [{"key": key, "value": value} for key, value in metadata.items()]
        body = {"fingerprint": vm.fingerprint, "items": items}
        try:
            started = api.without_retries().post(action, f"{path}/setMetadata", body)
            operations.wait(
                api, action, self.calls.operation_path(vm.zone, started["name"]), started
            )
        except errors.Rejected as error:
            if google_status(error) == 412:
                raise errors.Conflict(
                    error.problem, cause="Something else changed its metadata.", remedy="Try again."
                ) from error
            raise

    def _project(self, field: str) -> Json:
        api = self.calls.api
        return api.get(f"read project {self.calls.project}", api.project_path, {"fields": field})


def _path(zone: str, kind: str, name: str) -> str:
    # Users name machine types and disks.
    return f"zones/{quote(zone, '')}/{kind}/{quote(name, '')}"


def _parse_instance(instance: Json) -> Machine:
    metadata, scheduling = key_values(instance.get("metadata", {})), instance.get("scheduling", {})
    group = metadata.get("created-by", "").partition("/instanceGroupManagers/")[2]
    return Machine(
        name=instance["name"],
        zone=name_in(instance["zone"]),
        state=instance["status"],
        type=name_in(instance["machineType"]),
        labels=instance.get("labels", {}),
        metadata=metadata,
        created_at=timestamp(instance["creationTimestamp"]),
        addresses=tuple(
            HostAddress(
                nic.get("networkIP", ""), (nic.get("accessConfigs") or [{}])[0].get("natIP", "")
            )
            for nic in instance.get("networkInterfaces", ())[:1]
        ),
        spot=scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible", False),
        provisioner="group" if group else "instance",
        parent=group,
        id=str(instance.get("id", "")),
        fingerprint=instance.get("metadata", {}).get("fingerprint", ""),
    )


def _parse_disk(disk: Json) -> Disk:
    return Disk(
        name=disk["name"],
        zone=name_in(disk.get("zone") or disk["region"]),
        regional="zone" not in disk,
        state=disk["status"],
        type=name_in(disk.get("type", "")),
        gigabytes=int(disk.get("sizeGb", 0)),
        labels=disk.get("labels", {}),
        users=tuple(map(name_in, disk.get("users", ()))),
        created_at=timestamp(disk["creationTimestamp"]),
    )
