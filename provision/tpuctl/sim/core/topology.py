"""TPU topologies such as `4x4` and `2x2x4`, for both the TPU and Compute APIs."""

import math
from collections.abc import Mapping


def chips_in(topology: str) -> int:
    return math.prod(_sides(topology))


def is_made_of_cubes(topology: str) -> bool:
    """Whether it is AxBxC in ascending multiples of 4. That Google takes them all is a guess."""
    sides = _sides(topology)
    return len(sides) == 3 and sides == sorted(sides) and not any(side % 4 for side in sides)


def tpu_env(topology: str, hosts: int, values: Mapping[str, object]) -> str:
    """The `tpu-env` metadata value: the slice's shape, and these values."""
    x, y, z = [*_sides(topology), 1][:3]
    shape = {
        "HOST_BOUNDS": f"{x // 2},{y // 2},{z}" if hosts > 1 else "1,1,1",
        "TOPOLOGY": topology,
    }
    return "".join(f"{key}: '{value}'\n" for key, value in sorted({**shape, **values}.items()))


def _sides(topology: str) -> list[int]:
    return [int(side) for side in topology.split("x")]
