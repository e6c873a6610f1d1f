import pytest

from support.stage import Stage


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage
