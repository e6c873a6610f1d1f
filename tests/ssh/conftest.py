import contextlib

import pytest

from support.sshd import HostAccess, Sshd


@pytest.fixture
def sshd(tmp_path):
    with contextlib.closing(Sshd(tmp_path)) as server:
        yield server


@pytest.fixture
def access(sshd):
    return HostAccess(sshd)
