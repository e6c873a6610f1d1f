import itertools
import logging
import random

import pytest

from support.stage import Stage


@pytest.fixture(autouse=True)
def repeatable(monkeypatch, caplog):
    """One request at a time and seeded jitter, so that "the nth request" means one thing."""
    monkeypatch.setattr("tpuctl.parallel.THREADS", 1)
    # Inline hosts do not boot from the zipapp, and parsing it in every reply is slow.
    monkeypatch.setattr("tpuctl.resources.bootstrap.agent_zipapp", bytes)
    caplog.set_level(logging.ERROR)
    random.seed(0)


@pytest.fixture
def new_stage(tmp_path):
    numbers = itertools.count()

    def make():
        random.seed(0)
        return Stage(tmp_path / str(next(numbers)), {"nodes.delete": 3}, pace=1)

    return make
