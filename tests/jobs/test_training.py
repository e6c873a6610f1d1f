"""Real training on CPU, with a process for each host."""

import importlib.util
import re
import shutil
import signal

import psutil
import pytest

from support import bundled, plain_keras
from support.waiting import eventually

pytestmark = pytest.mark.slow

# Real hosts have several devices each. With three, the held-out images also need padding.
TWO_HOSTS = {"hosts": 2, "JAX_NUM_CPU_DEVICES": "3"}


def finish(workers):
    for worker in workers:
        assert worker.exit_code() == 0, worker.log
    return workers[0].metrics


def listening_addresses(workers):
    return [
        connection.laddr.ip.removeprefix("::ffff:")
        for worker in workers
        for connection in psutil.Process(worker.process.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]


@pytest.fixture(scope="module")
def trained(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with bundled.running("mnist", folder, data=digits, **TWO_HOSTS) as workers:
        eventually(lambda: workers[0].has_printed("Running on"), timeout=600)
        addresses = listening_addresses(workers)
        finish(workers)
    return workers, addresses


class TestMnistOnTwoHosts:
    def test_it_learns_and_ends_with_equal_weights(self, trained):
        (leader, _), _ = trained
        metrics = leader.metrics

        assert metrics["accuracy"] >= 0.90
        assert (metrics["hosts"], metrics["devices"], metrics["rehearsal"]) == (2, 6, True)
        assert metrics["resumed_from_step"] == 0
        first, second = metrics["weights_sha256"]
        assert first == second

    def test_plain_keras_gets_the_reported_scores_from_the_saved_model(self, trained):
        (leader, _), _ = trained

        scores = plain_keras.scores(leader.outputs / "model.keras", leader.home)

        assert leader.metrics["examples"] == 1000
        assert leader.metrics["accuracy"] == pytest.approx(scores["accuracy"], abs=0.0011)
        assert leader.metrics["loss"] == pytest.approx(scores["loss"], rel=1e-4)

    def test_worker_0_alone_writes_and_prints_and_only_our_own_lines(self, trained):
        (leader, other), _ = trained

        written = sorted(path.name for path in leader.outputs.iterdir())
        assert written == [
            *("confusion.png", "curves.png", "metrics.json", "model.keras", "schedule.png"),
            "tensorboard",
        ]
        assert (leader.outputs / "curves.png").read_bytes().startswith(b"\x89PNG")
        openings = {line.split()[0] for line in leader.log.splitlines()}
        assert openings == {
            *("Simulation:", "Running", "Data:", "Model:", "Training", "step"),
            *("Done:", "Speed:", "Wrote"),
        }
        assert (other.log, other.checkpoints, other.outputs.exists()) == ("", [], False)

    def test_the_coordinator_and_gloo_listen_on_loopback_only(self, trained):
        _, addresses = trained

        assert len(addresses) >= 3
        assert set(addresses) == {"127.0.0.1"}

    def test_sigterm_stops_all_at_one_step_and_resuming_loses_nothing(
        self, trained, digits, tmp_path
    ):
        with bundled.running(
            "mnist", tmp_path, "--checkpoint-every", "2", data=digits, **TWO_HOSTS
        ) as workers:
            leader, other = workers
            eventually(lambda: leader.checkpoints or leader.has_printed("Done"), timeout=600)
            # To one host only: a notice never reaches all of them within the same step.
            other.signal(signal.SIGTERM)
            assert [worker.exit_code() for worker in workers] == [143, 143]
        (step,) = {int(re.search(r"Stopped at step (\d+)", each.log)[1]) for each in workers}
        assert leader.checkpoints[-1] == f"step-{step:09d}.npz"
        assert [path.name for path in leader.outputs.iterdir()] == ["tensorboard"]

        with bundled.running("mnist", tmp_path, data=digits, **TWO_HOSTS) as workers:
            resumed = finish(workers)

        assert f"Resumed from the checkpoint of step {step}." in workers[0].log
        uninterrupted = trained[0][0].metrics
        own = {"resumed_from_step": step, "images_per_second": resumed["images_per_second"]}
        assert resumed == uninterrupted | own


def test_an_error_on_one_host_ends_it_without_waiting_for_the_others(digits, tmp_path):
    damaged = shutil.copytree(digits, tmp_path / "damaged")
    for shard in damaged.glob("test-*"):
        shard.write_bytes(shard.read_bytes()[:-10])

    with bundled.running("mnist", tmp_path, data=[digits, damaged], hosts=2) as (_, other):
        assert other.exit_code() == 1

    assert re.fullmatch(r"Error: The data's test-\S+ is truncated or damaged at .*\n", other.log)


def test_a_classifier_refuses_images_that_are_all_of_one_class(tmp_path):
    data = bundled.shades(tmp_path / "data", classes=("image",), train=6, test=3)

    with bundled.running("mnist", tmp_path, data=data) as [host]:
        assert host.exit_code() == 1

    assert "a folder for each class" in host.log


@pytest.mark.skipif(bool(importlib.util.find_spec("libtpu")), reason="libtpu must never be loaded")
def test_a_real_tpu_host_refuses_to_train_on_its_cpu(digits, tmp_path):
    with bundled.running("mnist", tmp_path, data=digits, TPUCTL_ON_TPU="1") as [host]:
        assert host.exit_code() == 1

    assert "Worker 0 of this v2-32 shows no TPU devices" in host.log
    assert "Traceback" not in host.log
