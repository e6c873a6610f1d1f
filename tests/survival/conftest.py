import pytest

from support.process_cluster import ClusterUser
from support.shell_job import ShellJob


@pytest.fixture
def tpuctl(tmp_path):
    with ClusterUser(tmp_path) as user:
        # One that is asked for by name stays, with its history, when the cloud is empty.
        user("sim", "start")
        yield user


@pytest.fixture
def job(tmp_path):
    with ShellJob(tmp_path) as job:
        yield job
