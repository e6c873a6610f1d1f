"""What Compute offers: the project, its zones, machine types and public images."""

import re
from collections.abc import Mapping
from types import MappingProxyType

from tpuctl.sim.call import Call, Handler, Json, last_segment
from tpuctl.sim.compute.listing import link, listed
from tpuctl.sim.errors import missing
from tpuctl.sim.geography import ZONES, is_ai_zone, region_of
from tpuctl.sim.iam import DEFAULT_SERVICE_ACCOUNT
from tpuctl.sim.world import PROJECT, PROJECT_NUMBER, World

IMAGE_GB = 10

# Virtual CPUs and megabytes.
_MACHINE_TYPES = MappingProxyType(
    {
        "e2-micro": (2, 1024),
        "e2-small": (2, 2048),
        "e2-medium": (2, 4096),
        "e2-standard-2": (2, 8192),
        "e2-standard-4": (4, 16384),
        "e2-standard-8": (8, 32768),
        "n1-standard-1": (1, 3840),
        "n1-standard-2": (2, 7680),
        "n2-standard-2": (2, 8192),
        "n2d-standard-2": (2, 8192),
        "t2d-standard-1": (1, 4096),
    }
)
_IMAGES = MappingProxyType(
    {
        ("debian-cloud", "debian-12"): "debian-12-bookworm-v20261013",
        ("debian-cloud", "debian-13"): "debian-13-trixie-v20261013",
        ("ubuntu-os-cloud", "ubuntu-2204-lts"): "ubuntu-2204-jammy-v20261013",
        ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): "ubuntu-2404-noble-amd64-v20261013",
    }
)
_IMAGE_PATH = re.compile(
    r"projects/([^/]+)/(?:(?:global/images/family|zones/[^/]+/imageFamilyViews)/([^/]+)"
    r"|global/images/([^/]+))$"
)


def machine_types(zone: str) -> Mapping[str, tuple[int, int]]:
    return {} if is_ai_zone(zone) else _MACHINE_TYPES


def find_image(world: World, reference: str) -> Json | None:
    """Resolve the path or URL of an image, or of an image family."""
    asked = _IMAGE_PATH.search(reference)
    for (project, family), name in _IMAGES.items():
        if asked and asked.groups() in ((project, family, None), (project, None, name)):
            return {
                "kind": "compute#image",
                "name": name,
                "family": family,
                "status": "READY",
                "architecture": "X86_64",
                "diskSizeGb": str(IMAGE_GB),
                "selfLink": link(world, f"projects/{project}/global/images/{name}"),
            }
    return None


class Catalogue:
    def __init__(self, world: World) -> None:
        self._world = world

    def handlers(self) -> dict[str, Handler]:
        world = self._world
        return {
            "projects.get": self._project,
            "zones.get": lambda call: self._zone(call.zone),
            "zones.list": lambda call: listed(
                world, call, "zone", {zone: self._zone(zone) for zone in ZONES}
            ),
            "machineTypes.get": self._machine_type,
            "machineTypes.list": lambda call: listed(
                world, call, "machineType", self._machine_types(call.zone)
            ),
            "images.get": self._image,
            "images.getFromFamily": self._image,
            "imageFamilyViews.get": lambda call: {"image": self._image(call)},
        }

    def _project(self, call: Call) -> Json:
        return {
            "kind": "compute#project",
            "id": "4000000000000000001",
            "name": PROJECT,
            "commonInstanceMetadata": {"kind": "compute#metadata", "fingerprint": PROJECT_NUMBER},
            "defaultServiceAccount": DEFAULT_SERVICE_ACCOUNT,
            "defaultNetworkTier": "PREMIUM",
            "selfLink": link(self._world, call.resource),
        }

    def _zone(self, zone: str) -> Json:
        return {
            "kind": "compute#zone",
            "name": zone,
            "status": "UP",
            "region": link(self._world, f"projects/{PROJECT}/regions/{region_of(zone)}"),
            "selfLink": link(self._world, f"projects/{PROJECT}/zones/{zone}"),
        }

    def _machine_types(self, zone: str) -> dict[str, Json]:
        folder = f"projects/{PROJECT}/zones/{zone}/machineTypes"
        return {
            name: {
                "kind": "compute#machineType",
                "name": name,
                "guestCpus": cpus,
                "memoryMb": megabytes,
                "isSharedCpu": "standard" not in name,
                "zone": zone,
                "selfLink": link(self._world, f"{folder}/{name}"),
            }
            for name, (cpus, megabytes) in machine_types(zone).items()
        }

    def _machine_type(self, call: Call) -> Json:
        if found := self._machine_types(call.zone).get(last_segment(call.resource)):
            return found
        raise missing("compute", call.resource)

    def _image(self, call: Call) -> Json:
        if image := find_image(self._world, call.resource):
            return image
        raise missing("compute", call.resource)
