"""Each classifier through `tpuctl run` on two simulated hosts, for a few steps and a resume."""

import csv
import json
import math

import pytest

from support import bundled
from support.real import Tpuctl

pytestmark = [pytest.mark.slow, pytest.mark.long]

# A step or two on tiny batches would never repay optimising the machine code.
QUICK = ("--env", "XLA_FLAGS=--xla_backend_optimization_level=0")
OUTPUTS = {"model.keras", "metrics.json", "curves.png", "confusion.png", "schedule.png"}


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with Tpuctl(tmp_path_factory.mktemp("classifiers")) as tpuctl:
        tpuctl("--sim", "up", "--zone", "us-east5-a", "--size", "v5p-16", "--tpu-only")
        yield tpuctl


def train_and_resume(tpuctl, job, data, *flags, then=3):
    """Train for two steps, resume until step `then`, and return that run's outputs and metrics."""
    run = ("--sim", "run", job, "--data", data, *QUICK, "--json")
    schedule = ("--", "--batch-size", "8", "--report-every", "9", *flags, "--steps")
    outputs = tpuctl.cwd / f"{job}-outputs"

    first = tpuctl(*run, *schedule, 2).json
    tpuctl(*run, "--resume", first["id"], "--to", outputs, *schedule, then)

    metrics = json.loads((outputs / "metrics.json").read_text())
    assert (metrics["hosts"], metrics["resumed_from_step"], metrics["steps"]) == (2, 2, then)
    assert metrics["weights_sha256"] == [metrics["weights_sha256"][0]] * 2
    assert math.isfinite(metrics["loss"])
    assert metrics["accuracy"] <= metrics["top_5_accuracy"] <= 1
    assert {path.name for path in outputs.iterdir()} >= OUTPUTS
    assert list(outputs.glob("tensorboard/events.out.tfevents.*"))
    return outputs, metrics


def test_mnist_takes_fashion_mnist(tpuctl):
    _, metrics = train_and_resume(tpuctl, "mnist", "fashion-mnist")

    assert "Sandal" in metrics["classes"]


def test_resnet_streams_encoded_images_with_no_room_to_cache_them(tpuctl, tmp_path):
    data = bundled.shades(tmp_path / "shades", encoded=True, train=20, test=7)

    _, metrics = train_and_resume(
        tpuctl, "resnet", data, "--cache-mb", "0", "--precision", "bfloat16"
    )

    assert (metrics["examples"], metrics["augmentation"]) == (7, "crop")
    assert (metrics["image_shape"], metrics["precision"]) == ([32, 32, 3], "bfloat16")


def test_efficientnet_labels_each_unlabelled_row_in_order(tpuctl, tmp_path):
    data = bundled.shades(tmp_path / "shades", classes=tuple("012"), train=9, test=5, unlabelled=11)

    # Compiling its step again would take each host longer than all else in this test.
    outputs, metrics = train_and_resume(tpuctl, "efficientnet", data, then=2)

    header, *rows = csv.reader((outputs / "submission.csv").read_text().splitlines())
    assert header == ["ImageId", "Label"]
    assert [int(row) for row, _ in rows] == list(range(1, 12))
    assert {label for _, label in rows} <= set("012")
    assert (metrics["examples"], metrics["augmentation"]) == (5, "shift")
