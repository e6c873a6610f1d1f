"""The real gcloud is a second opinion on what Google's wire looks like."""

import filecmp
import gzip
import random

import pytest

from support.gcloud import Gcloud, needs_gcloud
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator

pytestmark = [pytest.mark.slow, needs_gcloud]

ZONE = "--zone=us-central1-a"
TPU_VM = ("compute", "tpus", "tpu-vm")
INSTANCES = ("compute", "instances")


@pytest.fixture
def sim():
    simulator = Simulator()
    simulator.latencies.update(dict.fromkeys(simulator.latencies, 0))
    with Server(simulator):
        yield simulator


@pytest.fixture
def gcloud(sim, tmp_path):
    return Gcloud(sim.environment(), tmp_path)


def test_gcloud_creates_lists_describes_and_deletes_a_tpu_vm(sim, gcloud):
    shape = ("--accelerator-type=v2-32", "--version=tpu-ubuntu2204-base", "--preemptible")
    gcloud(*TPU_VM, "create", "pod", ZONE, *shape, "--labels=owner=ada")

    (listed,) = gcloud.json(*TPU_VM, "list", "--zone=-")
    described = gcloud.json(*TPU_VM, "describe", "pod", ZONE)
    assert listed["labels"] == {"owner": "ada"}
    assert (described["state"], len(described["networkEndpoints"])) == ("READY", 4)

    gcloud(*TPU_VM, "delete", "pod", ZONE)
    assert sim.state()["nodes"] == []


def test_gcloud_shows_why_a_zone_refuses_a_size(gcloud):
    shape = ("--accelerator-type=v2-32", "--version=tpu-ubuntu2204-base")

    result = gcloud.run(*TPU_VM, "create", "pod", "--zone=us-central1-f", *shape)

    assert result.returncode == 1
    assert "v2-32 was not found in zone us-central1-f" in result.stderr


def test_gcloud_creates_lists_describes_and_deletes_an_instance(sim, gcloud):
    image = ("--image-family=debian-13", "--image-project=debian-cloud")
    gcloud(*INSTANCES, "create", "vm", ZONE, "--machine-type=e2-small", *image, "--labels=a=b")
    gcloud(*INSTANCES, "create", "plain", ZONE)

    (listed,) = gcloud.json(*INSTANCES, "list", "--filter=labels.a=b")
    described = gcloud.json(*INSTANCES, "describe", "vm", ZONE)
    assert listed["name"] == "vm"
    assert described["status"] == "RUNNING"
    assert "e2-small" in gcloud(*INSTANCES, "list")

    gcloud(*INSTANCES, "delete", "vm", "plain", ZONE)
    assert sim.state()["instances"] == sim.state()["disks"] == []


def test_gcloud_creates_fills_reads_and_deletes_a_bucket(sim, gcloud, tmp_path):
    small, large = tmp_path / "small.txt", tmp_path / "large.bin"
    small.write_bytes(b"ends in a carriage return\r")
    large.write_bytes(bytes(range(256)) * 40_000)  # Enough for a resumable upload.
    gcloud("storage", "buckets", "create", "gs://shelf", "--location=us-central1", "-b")
    gcloud("storage", "cp", small, large, "gs://shelf/in/")

    (listed,) = gcloud.json("storage", "buckets", "list")
    described = gcloud.json("storage", "buckets", "describe", "gs://shelf")
    names = gcloud("storage", "ls", "gs://shelf/in/").split()
    gcloud("storage", "cp", "gs://shelf/in/large.bin", tmp_path / "copy.bin")
    assert (listed["name"], described["location"]) == ("shelf", "US-CENTRAL1")
    assert names == ["gs://shelf/in/large.bin", "gs://shelf/in/small.txt"]
    assert sim.read_object("shelf", "in/small.txt") == small.read_bytes()
    assert (tmp_path / "copy.bin").read_bytes() == large.read_bytes()

    gcloud("storage", "rm", "--recursive", "gs://shelf")
    assert sim.state()["buckets"] == []


def test_gcloud_lists_queued_resources_groups_and_disks(sim, gcloud):
    node = {"acceleratorType": "v2-8", "runtimeVersion": "tpu-ubuntu2204-base"}
    sim.add_queued_resource("us-central1-a", "wait", tpu={"nodeSpec": [{"node": node}]})
    sim.add_instance_group("us-central1-a", "mig", targetSize=4)
    sim.add_disk("us-central1-a", "spare", sizeGb=200)
    sim.add_disk("us-central1", "mirrored")

    (queued,) = gcloud.json("compute", "tpus", "queued-resources", "list", ZONE)
    (group,) = gcloud.json("compute", "instance-groups", "managed", "list")
    disks = gcloud.json("compute", "disks", "list")

    assert queued["state"]["state"] == "WAITING_FOR_RESOURCES"
    assert (group["name"], group["targetSize"]) == ("mig", 4)
    assert {disk["name"]: disk["sizeGb"] for disk in disks} == {"spare": "200", "mirrored": "10"}


def test_gcloud_uploads_a_large_file_in_parts_and_gets_it_back(sim, gcloud, tmp_path):
    # By default gcloud splits what is over 150 MiB.
    content = random.Random(0).randbytes(1_000_003) * 160
    (tmp_path / "model.bin").write_bytes(content)
    gcloud("storage", "buckets", "create", "gs://shelf", "--location=us-central1")

    gcloud("storage", "cp", str(tmp_path / "model.bin"), "gs://shelf/")
    gcloud("storage", "cp", "gs://shelf/model.bin", str(tmp_path / "back.bin"))

    assert sim.calls["objects.compose"] == 1
    assert sim.state()["objects"]["shelf"] == ["model.bin"]
    assert filecmp.cmp(tmp_path / "model.bin", tmp_path / "back.bin", shallow=False)


def test_gcloud_stores_a_file_gzipped_and_gets_it_back(sim, gcloud, tmp_path):
    (tmp_path / "a.csv").write_bytes(content := b"a,b\n" * 1000)
    gcloud("storage", "buckets", "create", "gs://shelf", "--location=us-central1")

    gcloud("storage", "cp", "--gzip-local-all", tmp_path / "a.csv", "gs://shelf/")
    gcloud("storage", "cp", "gs://shelf/a.csv", tmp_path / "back.csv")

    assert gzip.decompress(sim.read_object("shelf", "a.csv")) == content
    assert (tmp_path / "back.csv").read_bytes() == content


def test_gcloud_creates_lists_and_deletes_a_reserved_request(sim, gcloud):
    queued, zone = ("compute", "tpus", "queued-resources"), "--zone=us-east5-a"
    shape = ("--node-id=pod", "--accelerator-type=v6e-16", "--runtime-version=v2-alpha-tpuv6e")
    sim.add_reservation("us-east5-a", "ours", "v6e-16")
    gcloud(*queued, "create", "ask", zone, *shape, "--reserved", "--valid-until-duration=1h")

    row = gcloud(*queued, "list", zone).splitlines()[1].split()
    assert row == ["ask", "us-east5-a", "1", "v6e-16", "ACTIVE"]

    gcloud(*queued, "delete", "ask", zone, "--force")
    assert sim.state()["queuedResources"] == sim.state()["nodes"] == []
