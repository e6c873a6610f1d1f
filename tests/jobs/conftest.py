import sys

import pytest

from support import bundled

# On a host, trainlib sits in the job's working directory.
sys.path.append(str(bundled.JOBS))


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return bundled.sample(tmp_path_factory.mktemp("digits"))
