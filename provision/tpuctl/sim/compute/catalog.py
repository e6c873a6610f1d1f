"""Compute's read-only resources: the project, zones, machine types and public images."""

import re

from tpuctl.sim.compute.listing import aggregated_response, link, list_response
from tpuctl.sim.compute.machine_types import MACHINE_TYPES, UBUNTU_22, UBUNTU_24, MachineType
from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import lookup, not_found
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.zones import ZONES, region_of
from tpuctl.sim.iam.auth import DEFAULT_SERVICE_ACCOUNT

IMAGE_GB = 10

_IMAGES = {
    ("debian-cloud", "debian-12"): "debian-12-bookworm-v20261013",
    ("debian-cloud", "debian-13"): "debian-13-trixie-v20261013",
    ("debian-cloud", "debian-13-arm64"): "debian-13-trixie-arm64-v20261013",
    ("ubuntu-os-accelerator-images", UBUNTU_22): f"{UBUNTU_22}-v20261013",
    ("ubuntu-os-accelerator-images", UBUNTU_24): f"{UBUNTU_24}-v20261013",
    ("ubuntu-os-cloud", "ubuntu-2204-lts"): "ubuntu-2204-jammy-v20261013",
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): "ubuntu-2404-noble-amd64-v20261013",
}
_IMAGE_PATH = re.compile(
    r"projects/([^/]+)/(?:(?:global/images/family|zones/[^/]+/imageFamilyViews)/([^/]+)"
    r"|global/images/([^/]+))$"
)


def find_image(cloud: Cloud, reference: str) -> Json | None:
    """Resolve the path or URL of an image, or of an image family."""
    requested = _IMAGE_PATH.search(reference)
    for (project, family), name in _IMAGES.items():
        if requested and requested.groups() in ((project, family, None), (project, None, name)):
            return {
                "kind": "compute#image",
                "name": name,
                "family": family,
                "status": "READY",
                "architecture": "ARM64" if "arm64" in family else "X86_64",
                "diskSizeGb": str(IMAGE_GB),
                "selfLink": link(cloud, f"projects/{project}/global/images/{name}"),
            }
    return None


class Catalog:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud

    def handlers(self) -> dict[str, Handler]:
        cloud = self._cloud
        return {
            "projects.get": self._project,
            "zones.get": lambda call: self._zone(call.zone),
            "zones.list": lambda call: list_response(
                cloud, call, "zone", {zone: self._zone(zone) for zone in ZONES}
            ),
            "machineTypes.get": lambda call: lookup(self._machine_types(call.zone), call),
            "machineTypes.list": lambda call: list_response(
                cloud, call, "machineType", self._machine_types(call.zone)
            ),
            "machineTypes.aggregatedList": lambda call: aggregated_response(
                cloud, call, "machineType", self._machine_types(*ZONES), ["zones"]
            ),
            "images.get": self._image,
            "images.getFromFamily": self._image,
            "imageFamilyViews.get": lambda call: {"image": self._image(call)},
        }

    def _project(self, call: Call) -> Json:
        items = [{"key": key, "value": text} for key, text in self._cloud.common_metadata.items()]
        metadata = {"kind": "compute#metadata", "fingerprint": PROJECT_NUMBER}
        return {
            "kind": "compute#project",
            "id": "4000000000000000001",
            "name": PROJECT,
            "commonInstanceMetadata": metadata | ({"items": items} if items else {}),
            "defaultServiceAccount": DEFAULT_SERVICE_ACCOUNT,
            "defaultNetworkTier": "PREMIUM",
            "selfLink": link(self._cloud, call.resource),
        }

    def _zone(self, zone: str) -> Json:
        return {
            "kind": "compute#zone",
            "name": zone,
            "status": "UP",
            "region": link(self._cloud, f"projects/{PROJECT}/regions/{region_of(zone)}"),
            "selfLink": link(self._cloud, f"projects/{PROJECT}/zones/{zone}"),
        }

    def _machine_types(self, *zones: str) -> dict[str, Json]:
        offered = {
            f"projects/{PROJECT}/zones/{zone}/machineTypes/{machine.name}": _describe(machine, zone)
            for zone in zones
            for machine in MACHINE_TYPES.values()
            if machine.is_offered(zone)
        }
        return {name: it | {"selfLink": link(self._cloud, name)} for name, it in offered.items()}

    def _image(self, call: Call) -> Json:
        if image := find_image(self._cloud, call.resource):
            return image
        raise not_found("compute", call.resource)


def _describe(machine: MachineType, zone: str) -> Json:
    body: Json = {
        "kind": "compute#machineType",
        "name": machine.name,
        "guestCpus": machine.cpus,
        "memoryMb": int(machine.gigabytes * 1024),
        "isSharedCpu": machine.name in ("e2-micro", "e2-small", "e2-medium"),
        "zone": zone,
    }
    if machine.chips:
        series = machine.name.partition("-")[0]
        body["accelerators"] = [
            {"guestAcceleratorType": series, "guestAcceleratorCount": machine.chips}
        ]
    # The field is optional, so a client cannot count on seeing X86_64.
    return body | ({"architecture": "ARM64"} if machine.architecture == "ARM64" else {})
