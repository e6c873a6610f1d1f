import contextlib

import pytest

from support.sshd import Gate, Sshd


@pytest.fixture
def sshd(tmp_path):
    with contextlib.closing(Sshd(tmp_path)) as server:
        yield server


@pytest.fixture
def gate(sshd):
    return Gate(sshd)
