import itertools
import logging
import random

import pytest

from support.stage import Stage


@pytest.fixture(autouse=True)
def repeatable(caplog):
    """Seeded jitter, so that "the nth request" means one thing."""
    caplog.set_level(logging.ERROR)
    random.seed(0)


@pytest.fixture
def new_stage(tmp_path):
    numbers = itertools.count()

    def make():
        random.seed(0)
        return Stage(tmp_path / str(next(numbers)), {"nodes.delete": 3}, pace=1, sweep=True)

    return make
