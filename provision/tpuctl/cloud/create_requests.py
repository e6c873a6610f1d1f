"""What is sent to make a machine, in the JSON of each API.

Unlike gcloud, the APIs give no external address or credentials unasked, and keep a boot disk.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from tpuctl.cloud.models import SCOPE, CreateRequest
from tpuctl.protocol.formatting import region_of

Json = dict[str, Any]

BOOT_DISK_GB = 10
TPU_BOOT_DISK_GB = 100
"""As much as a node has."""

_SLOW_DISK_SERIES = ("e2", "n1", "n2", "n2d", "t2d", "c2", "c2d", "m1", "m2")
"""Their default is pd-standard, which at 10 GB sustains 1.2 MB/s. Later series may refuse both."""
_DESCRIPTION_LENGTH = 2048
_CHIP_TYPES = {"v5litepod": "V5LITE_POD"}
_RESERVATION_KEY = "compute.googleapis.com/reservation-name"


def node_body(spec: CreateRequest, project: str) -> Json:
    """Without its kind of capacity, which a queued resource states for itself."""
    settings, prefix = spec.settings, spec.type.rpartition("-")[0]
    shape = {"type": _CHIP_TYPES.get(prefix, prefix.upper()), "topology": spec.topology}
    network = {
        "network": settings.network,
        "subnetwork": settings.subnetwork,
        "enableExternalIps": not settings.internal_ips,
    }
    disks = [
        _attached(spec, project, disk.name, disk.read_only, "sourceDisk") for disk in spec.disks
    ]
    return _sparse(
        {
            "acceleratorConfig" if spec.topology else "acceleratorType": (
                shape if spec.topology else spec.type
            ),
            "runtimeVersion": spec.image,
            "labels": dict(spec.labels),
            "metadata": dict(spec.metadata),
            "tags": list(settings.tags),
            "networkConfig": _sparse(network),
            "serviceAccount": {"email": spec.service_account, "scope": [SCOPE]},
            "shieldedInstanceConfig": settings.secure_boot and {"enableSecureBoot": True},
            "dataDisks": disks,
        }
    )


def instance_body(spec: CreateRequest, project: str) -> Json:
    disks = [_attached(spec, project, disk.name, disk.read_only, "source") for disk in spec.disks]
    body: Json = _properties(spec, disks) | {
        "name": spec.name,
        "machineType": f"zones/{spec.zone}/machineTypes/{spec.type}",
    }
    if spec.type.partition("-")[0] in _SLOW_DISK_SERIES:
        body["disks"][0]["initializeParams"]["diskType"] = (
            f"zones/{spec.zone}/diskTypes/pd-balanced"
        )
    if spec.capacity == "flex-start":
        body["params"] = {"requestValidForDuration": _duration(spec.wait_seconds)}
    return body


def template_body(spec: CreateRequest) -> Json:
    # A template belongs to no zone, so it gives what is zonal by its bare name.
    disks = [{"source": disk.name, "mode": _mode(disk.read_only)} for disk in spec.disks]
    properties = _properties(spec, disks) | {"machineType": spec.type}
    return {"name": spec.name, "description": spec.mark, "properties": properties}


def policy_body(spec: CreateRequest) -> Json:
    workload = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": spec.topology}
    return {"name": spec.name, "description": spec.mark, "workloadPolicy": workload}


def group_body(spec: CreateRequest, project: str) -> Json:
    policy = f"projects/{project}/regions/{region_of(spec.zone)}/resourcePolicies/{spec.name}"
    return {
        "name": spec.name,
        "description": spec.mark,
        "baseInstanceName": spec.name,
        "instanceTemplate": f"projects/{project}/global/instanceTemplates/{spec.name}",
        "targetSize": spec.hosts,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": policy},
    }


def mark(labels: Mapping[str, str], metadata: Mapping[str, str]) -> str:
    """A description that stands in for labels and metadata, where a resource can have neither."""
    whole = json.dumps({"labels": labels, "metadata": metadata}, separators=(",", ":"))
    return whole if len(whole) <= _DESCRIPTION_LENGTH else json.dumps({"labels": labels})


def _properties(spec: CreateRequest, data_disks: list[Json]) -> Json:
    settings = spec.settings
    size = TPU_BOOT_DISK_GB if spec.is_tpu else BOOT_DISK_GB
    boot = {"sourceImage": spec.image, "diskSizeGb": str(size), "labels": dict(spec.labels)}
    nat = {"name": "external-nat", "type": "ONE_TO_ONE_NAT"}
    interface = {
        # Given only a subnetwork, Google works out the network.
        "network": settings.network or (not settings.subnetwork and "global/networks/default"),
        "subnetwork": settings.subnetwork,
        "accessConfigs": not settings.internal_ips and [nat],
    }
    affinity = {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": _RESERVATION_KEY,
        "values": [spec.reservation],
    }
    return _sparse(
        {
            "labels": dict(spec.labels),
            "metadata": {"items": [{"key": k, "value": v} for k, v in spec.metadata.items()]},
            "tags": settings.tags and {"items": list(settings.tags)},
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}, *data_disks],
            "networkInterfaces": [_sparse(interface)],
            "serviceAccounts": [{"email": spec.service_account, "scopes": [SCOPE]}],
            "shieldedInstanceConfig": settings.secure_boot and {"enableSecureBoot": True},
            "scheduling": spec.is_tpu and {"onHostMaintenance": "TERMINATE", **_scheduling(spec)},
            # Google's one demand of the type with eight chips.
            "advancedMachineFeatures": spec.type == "ct6e-standard-8t" and {"threadsPerCore": 1},
            "reservationAffinity": affinity
            if spec.reservation
            else spec.capacity == "flex-start" and {"consumeReservationType": "NO_RESERVATION"},
        }
    )


def _scheduling(spec: CreateRequest) -> Json:
    match spec.capacity:
        case "spot":
            # As in Google's own samples. A stopped group is deleted like a preempted node.
            action = "STOP" if spec.hosts > 1 else "DELETE"
            return {
                "provisioningModel": "SPOT",
                "instanceTerminationAction": action,
                "automaticRestart": False,
            }
        case "flex-start":
            return {
                "provisioningModel": "FLEX_START",
                "instanceTerminationAction": "DELETE",
                "maxRunDuration": _duration(spec.run_seconds),
            }
        case "reserved":
            return {"provisioningModel": "RESERVATION_BOUND", "instanceTerminationAction": "DELETE"}
    return {}


def _attached(spec: CreateRequest, project: str, name: str, read_only: bool, key: str) -> Json:
    return {key: f"projects/{project}/zones/{spec.zone}/disks/{name}", "mode": _mode(read_only)}


def _mode(read_only: bool) -> str:
    return "READ_ONLY" if read_only else "READ_WRITE"


def _duration(seconds: float) -> Json:
    return {"seconds": str(math.ceil(seconds))}


def _sparse(body: Json) -> Json:
    return {key: value for key, value in body.items() if value}
