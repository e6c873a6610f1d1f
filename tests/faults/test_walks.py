import pytest

from support.sweeps.adoption import AdoptionWalk
from support.sweeps.pool_walk import PoolWalk
from support.sweeps.walk import OneSliceWalk, walk


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 2, 3))]
)
def test_random_walks_keep_every_promise(seed):
    assert walk(OneSliceWalk, 50, seed) >= 50


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PoolWalk, AdoptionWalk])
@pytest.mark.parametrize(
    ("count", "seed"), [(12, 0), *(pytest.param(50, s, marks=pytest.mark.long) for s in (1, 2, 3))]
)
def test_so_do_those_of_a_pool_and_of_an_adopted_tpu(kind, count, seed):
    assert walk(kind, count, seed) >= count
