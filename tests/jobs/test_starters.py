"""The starters by hand, as on a laptop."""

import json
import os
import subprocess
import sys

import pytest

from support.libraries import library_path
from tpuctl.jobspec.starters import write_starter

pytestmark = pytest.mark.slow


JAX, KERAS = "jax", "keras"
TORCH = pytest.param("torch", marks=pytest.mark.libraries)
TENSORFLOW = pytest.param("tensorflow", marks=pytest.mark.libraries)


def train(name, folder, *words, **variables):
    if name not in (JAX, KERAS):
        variables["PYTHONPATH"] = str(library_path())
    command, environment = [sys.executable, "train.py", *words], os.environ | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


# The JAX starter does this among the survival tests. For Keras it would take half a minute.
@pytest.mark.parametrize(
    "name", [TORCH, pytest.param("tensorflow", marks=[*TENSORFLOW.marks, pytest.mark.long])]
)
def test_a_starter_resumes_and_learns(name, tmp_path):
    write_starter(name, tmp_path)

    runs = [train(name, tmp_path, "--steps", steps) for steps in ("100", "110")]

    assert [run.returncode for run in runs] == [0, 0], runs
    metrics = json.loads((tmp_path / "tpuctl-runs" / name / "metrics.json").read_text())
    assert (metrics["resumed_from_step"], metrics["steps"]) == (100, 110)
    # Ten steps from fresh weights would not get there.
    assert metrics["accuracy"] > 0.8


@pytest.mark.parametrize("name", [JAX, KERAS, TORCH, TENSORFLOW])
def test_a_starter_refuses_to_train_on_the_cpu_of_a_tpu_host(name, tmp_path):
    write_starter(name, tmp_path)

    run = train(name, tmp_path, TPUCTL_ON_TPU="1")

    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith("This TPU host shows no TPU.")
    assert not (tmp_path / "tpuctl-runs").exists()
