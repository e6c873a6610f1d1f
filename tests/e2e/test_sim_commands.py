import json
import subprocess
import sys

import pytest


def tpuctl(*words):
    command = [sys.executable, "-m", "tpuctl", *words]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_an_injected_stockout_is_listed_and_strikes():
    try:
        assert "stockout" in tpuctl("sim", "fault", "stockout", "--times", "0").stdout
        failed = tpuctl("up", "--sim", "--tpu-only", "--size", "v2-8", "--zone", "us-central1-b")

        assert failed.returncode == 3
        assert json.loads(tpuctl("sim", "fault", "--json").stdout)[0]["fired"] == 1
        assert "rolled back" in tpuctl("sim", "history").stdout
    finally:
        tpuctl("sim", "stop")
