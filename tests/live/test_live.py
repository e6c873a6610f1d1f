"""Up, run and down in a real Google Cloud project. It spends money: see docs/development.md."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from support.real import EXECUTABLE
from tpuctl.config.names import login_name
from tpuctl.resources import labels

# The limit leaves out the fixtures, so that it never cuts the sweep short.
pytestmark = [pytest.mark.live, pytest.mark.timeout(3600, func_only=True)]

PREFIX = "tpuctl-live-"


@pytest.fixture
def tpuctl(request, tmp_path):
    # Any other -m replaces the default of "not live", and so could select this by accident.
    if request.config.option.markexpr != "live":
        pytest.skip("spends money, so it runs only with exactly -m live")
    project = os.environ.get("TPUCTL_LIVE_PROJECT")
    if not project:
        pytest.fail("Set TPUCTL_LIVE_PROJECT to the project that will be billed.", pytrace=False)

    def call(*words):
        done = subprocess.run(
            [EXECUTABLE, "--project", project, "--json", *words],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"tpuctl {' '.join(words)}: {done.stdout}"
        return json.loads(done.stdout)

    return call


@pytest.fixture
def options():
    zone = os.environ.get("TPUCTL_LIVE_ZONE")
    size = os.environ.get("TPUCTL_LIVE_SIZE") or "v5litepod-1"
    return ("--size", size, *(("--zone", zone) if zone else ()))


@pytest.fixture
def name(tpuctl, options):
    """A cluster name of this test's own, which is swept up however the test ends."""
    own = PREFIX + secrets.token_hex(4)
    plan = tpuctl("up", "--name", own, *options, "--dry-run")
    me = labels.as_value(plan["account"] or login_name())

    # First, since what a killed test left is billing now, and may hold the quota.
    mine = [cluster["name"] for cluster in tpuctl("ls") if cluster["owner"] == me]
    sweep(tpuctl, [each for each in mine if each.startswith(PREFIX)])
    yield own
    # By name, as a listing may be the very thing that is failing.
    sweep(tpuctl, [own])


def sweep(tpuctl, names):
    failures = []
    for each in names:
        try:
            tpuctl("down", "--name", each, "--purge", "--yes")
        except AssertionError as failure:
            failures.append(f"{each} MAY STILL BE BILLING. {failure}")
    assert not failures, "\n".join(failures)


def test_up_run_and_down_train_mnist_and_leave_nothing(tpuctl, options, name):
    up = tpuctl("up", "--name", name, *options)
    assert up["state"] == "ready"
    assert {host["state"] for host in up["hosts"]} == {"ready"}

    run = tpuctl("run", "mnist", "--name", name)
    metrics = json.loads(Path(run["outputs"], "metrics.json").read_text())
    assert metrics["accuracy"] >= 0.90
    assert metrics["platform"] == ("cpu" if up["simulated"] else "tpu")
    assert metrics["weights_sha256"] == [metrics["weights_sha256"][0]] * len(up["hosts"])

    down = tpuctl("down", "--name", name)
    assert sorted(item["kind"] for item in down["deleted"]) == ["bucket", "tpu", "vm"]
    assert down["kept"] == down["remaining"] == []
    assert name not in [cluster["name"] for cluster in tpuctl("ls")]
