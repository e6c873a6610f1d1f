"""The controller on a VM as Google boots it: the real uv, and nothing installed."""

import subprocess
import sys

import pytest

from support import loopback
from support.pythons import find_python
from tpuctl.protocol.packages import UV_VERSION
from tpuctl.resources.controller_wheel import REQUIREMENTS

pytestmark = [pytest.mark.slow, pytest.mark.installs]


def test_the_staged_wheel_and_pins_are_enough_to_start_it(cold_cloud, tmp_path, monkeypatch):
    # Its image has 3.13. Any version that runs these tests is the next best.
    python = find_python("3.13") or sys._base_executable
    # Only this download reaches the index, so that the controller itself stays on loopback.
    wheels = tmp_path / "wheels"
    download = ("download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", wheels)
    pip = (sys.executable, "-m", "pip", "--python", python)
    subprocess.run(
        [*pip, *download, "--requirement", REQUIREMENTS, f"uv=={UV_VERSION}"], check=True
    )
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), **loopback.DEAD_PROXY}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    _, tpuctl = cold_cloud(python)

    up = tpuctl("up", "--vm-only", "--zone", "us-central1-a", "--json").json

    assert [host["state"] for host in up["vm"]["hosts"]] == ["ready"]
    (venv,) = tpuctl.folder.glob("hosts/*/var/lib/tpuctl/controller/venv")
    commands = [process.info["cmdline"] or [] for process in tpuctl.host_processes()]
    assert any("tpuctl.cluster.controller" in command for command in commands)
    # Without this, the controller could have started on packages borrowed from the tests.
    assert list(venv.glob("lib/*/site-packages/google/cloud/storage/__init__.py"))
    assert list(venv.glob("lib/*/site-packages/tpuctl/cluster/controller/__main__.py"))
    subprocess.run([sys.executable, "-m", "uv", "pip", "check", "--python", venv], check=True)
