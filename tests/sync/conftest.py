import os

import pytest

from support.snapshot_hosts import gang_in
from tpuctl.agent.host import logins
from tpuctl.agent.sync.tree import Tree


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
    opened = {}

    def login(*paths):
        # Held open, so that no later file gets the inode.
        for path in paths:
            if path.stat().st_ino not in opened:
                opened[path.stat().st_ino] = os.open(path, os.O_RDONLY)

    monkeypatch.setattr(logins, "group_id", os.getegid)
    monkeypatch.setattr(logins, "made_by_login", lambda status: status.st_ino in opened)
    monkeypatch.setattr(Tree, "set_group", lambda tree, path, _: login(tree.root / path))
    yield login
    for descriptor in opened.values():
        os.close(descriptor)
