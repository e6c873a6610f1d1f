import pytest

from support.sweeps.walk import walk


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_walks_keep_every_promise(seed):
    assert walk(50, seed) >= 50
