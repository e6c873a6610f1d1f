"""The JSON bodies of the requests that create TPUs and VMs.

Unlike gcloud, the APIs by default add no external address or credentials, and keep the boot disk.
"""

import json
import math
from collections.abc import Mapping

from tpuctl.cloud.models import SCOPE, CreateRequest
from tpuctl.cloud.transport.json_api import Json
from tpuctl.protocol.formatting import region_of
from tpuctl.protocol.machine_spec import MachineSpec

BOOT_DISK_GB = 10
TPU_BOOT_DISK_GB = 100
"""The same as a TPU node's."""

_SLOW_DISK_SERIES = ("e2", "n1", "n2", "n2d", "t2d", "c2", "c2d", "m1", "m2")
"""Their default is pd-standard, which at 10 GB sustains 1.2 MB/s. Later series may refuse both."""
_DESCRIPTION_LENGTH = 2048
_CHIP_TYPES = {"v5litepod": "V5LITE_POD"}
_RESERVATION_KEY = "compute.googleapis.com/reservation-name"


def node_body(request: CreateRequest, project: str) -> Json:
    """Without `schedulingConfig`, because a queued resource sets the capacity type itself."""
    spec, settings, prefix = request.spec, request.settings, request.spec.machine.rpartition("-")[0]
    shape = {"type": _CHIP_TYPES.get(prefix, prefix.upper()), "topology": spec.topology}
    network = {
        "network": settings.network,
        "subnetwork": settings.subnetwork,
        "enableExternalIps": not settings.internal_ips,
    }
    return _without_empty(
        {
            "acceleratorConfig": spec.topology and shape,
            "acceleratorType": not spec.topology and spec.machine,
            "runtimeVersion": spec.image,
            "labels": dict(request.labels),
            "metadata": dict(request.metadata),
            "tags": list(settings.tags),
            "networkConfig": _without_empty(network),
            "serviceAccount": {"email": request.service_account, "scope": [SCOPE]},
            "shieldedInstanceConfig": settings.secure_boot and {"enableSecureBoot": True},
            "dataDisks": _data_disks(request, "sourceDisk", project),
        }
    )


def instance_body(request: CreateRequest, project: str) -> Json:
    body: Json = _properties(request, _data_disks(request, "source", project)) | {
        "name": request.name,
        "machineType": f"zones/{request.zone}/machineTypes/{request.machine_type}",
    }
    if request.machine_type.partition("-")[0] in _SLOW_DISK_SERIES:
        body["disks"][0]["initializeParams"]["diskType"] = (
            f"zones/{request.zone}/diskTypes/pd-balanced"
        )
    if request.spec.capacity == "flex-start":
        body["params"] = {"requestValidForDuration": _duration(request.wait_seconds)}
    return body


def template_body(request: CreateRequest) -> Json:
    # A template belongs to no zone, so it names zonal resources without a path.
    disks = _data_disks(request, "source", project=None)
    properties = _properties(request, disks) | {"machineType": request.machine_type}
    return {"name": request.name, "description": request.description, "properties": properties}


def policy_body(request: CreateRequest) -> Json:
    workload = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": request.spec.topology}
    return {"name": request.name, "description": request.description, "workloadPolicy": workload}


def group_body(request: CreateRequest, project: str) -> Json:
    policy = f"projects/{project}/regions/{region_of(request.zone)}/resourcePolicies/{request.name}"
    return {
        "name": request.name,
        "description": request.description,
        "baseInstanceName": request.name,
        "instanceTemplate": f"projects/{project}/global/instanceTemplates/{request.name}",
        "targetSize": request.spec.hosts,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": policy},
    }


def labels_as_description(labels: Mapping[str, str], metadata: Mapping[str, str]) -> str:
    """For a resource that can have neither labels nor metadata."""
    whole = json.dumps({"labels": labels, "metadata": metadata}, separators=(",", ":"))
    return whole if len(whole) <= _DESCRIPTION_LENGTH else json.dumps({"labels": labels})


def _properties(request: CreateRequest, data_disks: list[Json]) -> Json:
    spec, settings = request.spec, request.settings
    size = TPU_BOOT_DISK_GB if request.is_tpu else BOOT_DISK_GB
    boot = {"sourceImage": spec.image, "diskSizeGb": str(size), "labels": dict(request.labels)}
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
    return _without_empty(
        {
            "labels": dict(request.labels),
            "metadata": {"items": [{"key": k, "value": v} for k, v in request.metadata.items()]},
            "tags": settings.tags and {"items": list(settings.tags)},
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}, *data_disks],
            "networkInterfaces": [_without_empty(interface)],
            "serviceAccounts": [{"email": request.service_account, "scopes": [SCOPE]}],
            "shieldedInstanceConfig": settings.secure_boot and {"enableSecureBoot": True},
            "scheduling": request.is_tpu
            and {"onHostMaintenance": "TERMINATE", **_scheduling(spec)},
            # Google requires this for the machine type with eight chips.
            "advancedMachineFeatures": request.machine_type == "ct6e-standard-8t"
            and {"threadsPerCore": 1},
            "reservationAffinity": affinity
            if spec.reservation
            else spec.capacity == "flex-start" and {"consumeReservationType": "NO_RESERVATION"},
        }
    )


def _scheduling(spec: MachineSpec) -> Json:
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


def _data_disks(request: CreateRequest, key: str, project: str | None) -> list[Json]:
    path = f"projects/{project}/zones/{request.zone}/disks/" if project else ""
    return [
        {key: path + disk.name, "mode": "READ_ONLY" if disk.read_only else "READ_WRITE"}
        for disk in request.spec.disks
    ]


def _duration(seconds: float) -> Json:
    return {"seconds": str(math.ceil(seconds))}


def _without_empty(body: Json) -> Json:
    return {key: value for key, value in body.items() if value}
