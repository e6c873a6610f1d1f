import pytest

from support.shell_job import ShellJob


@pytest.fixture
def job(tmp_path):
    with ShellJob(tmp_path) as job:
        yield job
