import pytest

from support.libraries import library_path
from support.process_cluster import ClusterUser


@pytest.fixture
def tpuctl(tmp_path):
    """A user whose simulated hosts have the libraries, as they have all of tpuctl's packages."""
    with ClusterUser(tmp_path) as user:
        user.environment["PYTHONPATH"] = str(library_path())
        yield user
