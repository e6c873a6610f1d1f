import pytest

from support.process_cluster import Script, Survivor


@pytest.fixture
def tpuctl(tmp_path):
    with Survivor(tmp_path) as user:
        # One that is asked for by name stays, with its history, when the cloud is empty.
        user("sim", "start")
        yield user


@pytest.fixture
def job(tmp_path):
    script = Script(tmp_path)
    yield script
    # A failed test must not leave its run in the way of the next.
    script.release("over")
