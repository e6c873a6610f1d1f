import pytest

from support.snapshot_hosts import gang_in
from tpuctl.agent.host import logins


@pytest.fixture
def gang(tmp_path):
    with gang_in(tmp_path) as made:
        yield made


@pytest.fixture
def host(gang):
    return gang.start()


@pytest.fixture
def login(monkeypatch):
    """Call it with the files that a login made. Only root could give them a real group."""
    inodes = set()
    monkeypatch.setattr(logins, "made_by_login", lambda status: status.st_ino in inodes)
    return lambda *paths: inodes.update(path.stat().st_ino for path in paths)
