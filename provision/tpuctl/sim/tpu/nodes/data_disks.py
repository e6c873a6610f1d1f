"""Validates a node's data disks. Google names only pd-balanced; we accept any Persistent Disk."""

import re

from tpuctl.sim.compute.disks import Disks
from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Json, last_segment
from tpuctl.sim.core.errors import not_simulated
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.tpu.catalog import Size
from tpuctl.sim.tpu.errors import bad_request

_PATH = re.compile(r"zones/([^/]+)/disks/[^/]+")


def validate(requested: list[Json], zone: str) -> list[Json]:
    """Return each disk with its full name and its mode."""
    disks: dict[str, Json] = {}
    for disk in requested:
        if disk.get("workerIds"):
            raise not_simulated("data disks for some workers only")
        source = disk.get("sourceDisk", "")
        path = _PATH.fullmatch(validation.relative(source)) if "projects/" in source else None
        if path is None:
            raise bad_request(f'"{source}" is not the full path of a disk in this project.')
        if path[1] != zone:
            raise bad_request(f'The disk "{source}" is not in the node\'s zone, {zone}.')
        name = f"projects/{PROJECT}/{path[0]}"
        if name in disks:
            raise bad_request(f'The disk "{source}" is given twice.')
        mode = "READ_ONLY" if disk.get("mode") == "READ_ONLY" else "READ_WRITE"
        disks[name] = {"sourceDisk": name, "mode": mode}
    return list(disks.values())


def problem(disks: Disks, wanted: list[Json], size: Size) -> str | None:
    """Return why these disks cannot be attached now, if so."""
    for disk in wanted:
        name = disk["sourceDisk"]
        if name not in disks.by_name:
            return f'The field "SourceDisk" cannot be "{name}": requested resource not found'
        kind = last_segment(disks.by_name[name].get("type", ""))
        if not _supports(size, kind):
            return f'A disk of type "{kind}" cannot be attached to "{size.name}".'
        if conflict := disks.conflict(name, disk["mode"], machines=size.hosts):
            return conflict
    return None


def _supports(size: Size, kind: str) -> bool:
    if size.family.type == "V6E":
        return kind in ("hyperdisk-balanced", "hyperdisk-ml")
    if kind == "hyperdisk-ml":
        return size.family.type in ("V5LITE_POD", "V5P")
    return kind.startswith("pd-")
