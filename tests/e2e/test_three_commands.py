"""The three commands, exactly as the README gives them, with real training on four hosts."""

import json
import re

import pytest
from PIL import Image

from support import plain_keras
from support.executable import EMPTY_CLOUD, Tpuctl
from support.waiting import eventually

pytestmark = pytest.mark.slow


def test_up_run_and_down_train_a_resnet_and_leave_nothing(tmp_path):
    with Tpuctl(tmp_path) as tpuctl:
        up_makes_a_slice_a_controller_and_a_bucket(tpuctl)
        run_trains_one_model_on_all_hosts(tpuctl)
        down_leaves_nothing(tpuctl)


def up_makes_a_slice_a_controller_and_a_bucket(tpuctl):
    up = tpuctl("--sim", "up", "--zone", "us-central1-f", "--size", "v2-32", "--preemptible")

    assert re.search(r"v2-32.*us-central1-f.*us-central1-a", up.stderr), up
    assert "Simulated" in up.stderr
    state = tpuctl.simulator.state()
    (node,), (vm,), (bucket,) = state["nodes"], state["instances"], state["buckets"]
    assert "/locations/us-central1-a/" in node["name"]
    assert (node["acceleratorType"], node["state"]) == ("v2-32", "READY")
    assert node["schedulingConfig"] == {"preemptible": True}
    assert len(node["networkEndpoints"]) == 4
    assert (vm["status"], bucket["location"]) == ("RUNNING", "US-CENTRAL1")
    assert len(tpuctl.objects("hosts/")) == 5, "four hosts and the controller have become ready"
    assert tpuctl.host_processes()


def run_trains_one_model_on_all_hosts(tpuctl):
    run = tpuctl.start("--sim", "run", "resnet")

    run.until_printed("loss")
    assert "Done:" not in run.stdout, "the log arrives as the job goes, and not at its end"
    run.finish()

    assert "Done:" in run.stdout
    assert len([name for name in tpuctl.objects("staged/data/") if ".tfrecord" in name]) >= 4
    assert [node["state"] for node in tpuctl.simulator.state()["nodes"]] == ["READY"]
    (outputs,) = (tpuctl.cwd / "tpuctl-runs").glob("*-resnet-*")
    metrics = json.loads((outputs / "metrics.json").read_text())
    assert metrics["accuracy"] >= 0.90
    assert metrics["weights_sha256"] == [metrics["weights_sha256"][0]] * 4
    # The saved model has the batch statistics too, or it would score far less.
    scores = plain_keras.scores(outputs / "model.keras", tpuctl.tmp)
    assert scores["loss"] == pytest.approx(metrics["loss"], rel=1e-3)
    with Image.open(outputs / "curves.png") as curves:
        darkest, lightest = curves.convert("L").getextrema()
    assert darkest < lightest


def down_leaves_nothing(tpuctl):
    tpuctl("--sim", "down")

    assert tpuctl.simulator.state() == EMPTY_CLOUD
    eventually(lambda: not tpuctl.host_processes())
    eventually(lambda: not list(tpuctl.simulator.hosts_folder.iterdir()))
    assert list(tpuctl.cwd.glob("tpuctl-runs/*/model.keras"))
