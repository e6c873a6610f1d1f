import pytest

from support.snapshot_hosts import gang_in


@pytest.fixture
def gang(tmp_path):
    with gang_in(tmp_path) as made:
        yield made


@pytest.fixture
def host(gang):
    return gang.start()
