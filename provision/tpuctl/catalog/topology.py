"""How a slice's chips are arranged, and what Compute Engine calls its hosts."""

import math
import re

from tpuctl.catalog.sizes import SIZES, Size, generation_named, size_named
from tpuctl.errors import BadInput

_CUBIC = ("v4", "v5p", "tpu7x")
_SMALL_CUBES = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4"}
_IMAGES = "projects/ubuntu-os-accelerator-images/global/images/family/"

COMPUTE_GENERATIONS = ("v5p", "v6e", "tpu7x")


def default_topology(size: Size) -> str:
    chips = size.chips
    if size.generation not in _CUBIC:
        side = 2 ** (int(math.log2(chips)) // 2)
        return f"{side}x{chips // side}"
    if chips in _SMALL_CUBES:
        return _SMALL_CUBES[chips]
    # Larger slices are built of 4x4x4 cubes, and the nearer a cube the shorter their paths.
    cubes = chips // 64
    sides = (
        (a, b, cubes // (a * b))
        for a in range(1, cubes + 1)
        for b in range(a, cubes // a + 1)
        if cubes % (a * b) == 0 and a * b * b <= cubes
    )
    return "x".join(str(4 * side) for side in min(sides, key=sum))


def sized(name: str | None, topology: str) -> Size:
    """The size that a topology makes of a generation, or of a size that must agree with it."""
    generation = name and (generation_named(name) or size_named(name).generation)
    if not name or not generation:
        raise BadInput(
            "--topology needs a generation.",
            cause=f"{topology} alone does not say which TPU is meant.",
            remedy=f"Add --size, as in --size {'v5p' if topology.count('x') > 1 else 'v6e'} "
            f"--topology {topology}.",
        )
    is_shape = re.fullmatch(r"\d{1,9}(x\d{1,9}){1,2}", topology)
    sides = [int(side) for side in topology.split("x")] if is_shape else []
    alike = (s for s in SIZES if s.generation == generation and s.chips == math.prod(sides))
    size = next(alike, None) if sides else None
    free = size and generation in _CUBIC and size.chips >= 64
    if size and (
        topology == default_topology(size)
        or (free and len(sides) == 3 and sides == sorted(sides) and not any(s % 4 for s in sides))
    ):
        if generation_named(name) or size_named(name) == size:
            return size
        raise BadInput(
            f"--topology {topology} is not a {size_named(name).name}.",
            cause=f"It has {size.chips} chips, which is a {size.name}.",
            remedy=f"Give --size {generation} and let the topology decide, or leave it out.",
        )
    usual = [default_topology(s) for s in SIZES if s.generation == generation]
    raise BadInput(
        f"A {generation} cannot have the topology {topology!r}.",
        cause=f"The usual ones are {', '.join(usual[:8])}"
        + ("; larger ones rise in multiples of four." if generation in _CUBIC else "."),
        remedy="Pick one of those, or leave out --topology.",
    )


def host_type(size: Size) -> str:
    if size.generation == "v6e":
        return f"ct6e-standard-{size.chips // size.hosts}t"
    return {"v5p": "ct5p-hightpu-4t", "tpu7x": "tpu7x-standard-4t"}[size.generation]


def image(size: Size, given: str | None) -> str:
    """`given` is a family of Google's TPU images, or the path of any image."""
    if given and "/" in given:
        return given
    usual = size.runtime if size.api == "compute" else "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
    return _IMAGES + (given or usual)
