"""The real gcloud is a second opinion on what a queued resource looks like."""

import pytest

from support.gcloud import Gcloud, needs_gcloud
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator

pytestmark = [pytest.mark.slow, needs_gcloud]

ZONE = "--zone=us-east5-a"
QUEUED = ("compute", "tpus", "queued-resources")
SHAPE = ("--node-id=pod", "--accelerator-type=v6e-16", "--runtime-version=v2-alpha-tpuv6e")


@pytest.fixture
def sim():
    simulator = Simulator(latencies={"nodes.create": 0, "nodes.delete": 0})
    with Server(simulator):
        yield simulator


@pytest.fixture
def gcloud(sim, tmp_path):
    return Gcloud(sim.environment(), tmp_path)


def test_gcloud_creates_lists_and_deletes_a_reserved_request(sim, gcloud):
    sim.add_reservation("us-east5-a", "ours", "v6e-16")
    gcloud(*QUEUED, "create", "ask", ZONE, *SHAPE, "--reserved", "--valid-until-duration=1h")

    row = gcloud(*QUEUED, "list", ZONE).splitlines()[1].split()
    assert row == ["ask", "us-east5-a", "1", "v6e-16", "ACTIVE"]

    gcloud(*QUEUED, "delete", "ask", ZONE, "--force")
    assert sim.state()["queuedResources"] == sim.state()["nodes"] == []
