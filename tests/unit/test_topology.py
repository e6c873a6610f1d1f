import math

import pytest

from tpuctl.catalog import topology as shapes
from tpuctl.catalog.sizes import SIZES, size_named


@pytest.mark.parametrize(
    ("size", "topology"),
    [
        ("v6e-1", "1x1"),
        ("v5e-8", "2x4"),
        ("v2-32", "4x4"),
        ("v6e-128", "8x16"),
        ("v5p-8", "2x2x1"),
        ("v4-64", "2x4x4"),
        ("tpu7x-256", "4x4x8"),
        ("v5p-512", "4x8x8"),
        ("v5p-2048", "8x8x16"),
        ("v5p-4096", "8x16x16"),
    ],
)
def test_the_default_topology_is_the_documented_one(size, topology):
    assert shapes.default_topology(size_named(size)) == topology


def test_every_size_has_a_topology_that_leads_back_to_it():
    for size in SIZES:
        topology = shapes.default_topology(size)

        assert math.prod(map(int, topology.split("x"))) == size.chips
        assert shapes.sized(size.generation, topology) == size
