"""Disturbs each write that a host makes to save a run's files, and expects no lost work."""

import pytest

from support.stage import UP_SMALL
from support.sweeps.saving import preempted_after, preempted_before, refused, reply_lost, sweep

pytestmark = pytest.mark.slow

TWO_HOSTS = "up -n bert --zone us-central1-a --size v5p-16 --spot"


@pytest.mark.parametrize("fault", [preempted_before, preempted_after, refused, reply_lost])
def test_one_host(new_stage, fault):
    assert sweep(new_stage, UP_SMALL, fault) >= 12


@pytest.mark.parametrize("fault", [preempted_after, refused])
def test_two_hosts(new_stage, fault):
    assert sweep(new_stage, TWO_HOSTS, fault) >= 12
