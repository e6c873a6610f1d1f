"""The metrics that real libraries log are read back as the libraries themselves report them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.libraries import library_path
from support.snapshot_hosts import gang_in
from tpuctl.assets import JOBS
from tpuctl.runs.metrics.names import matching
from tpuctl.runs.metrics.reader import RunMetrics

pytestmark = [pytest.mark.slow, pytest.mark.libraries]

SCRIPT = Path(__file__).parent / "scripts/log_metrics.py"
OFFLINE = {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true", "JAX_PLATFORMS": "cpu"}


def saved_metrics(folder, scratch):
    with gang_in(scratch) as gang:
        host = gang.start()
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            host.write(f"code/{file.relative_to(folder)}", file.read_bytes())
        host.end()
        return RunMetrics(gang.cloud.bucket(), gang.saved, succeeded=True).final()


@pytest.mark.parametrize(
    ("framework", "loggers"), [pytest.param("tensorflow", 4, marks=pytest.mark.long), ("torch", 5)]
)
def test_each_loggers_last_values_are_read(tmp_path, framework, loggers):
    path = f"{library_path()}:{JOBS}"
    variables = {**OFFLINE, "PYTHONPATH": path, "KERAS_BACKEND": "tensorflow"}
    done = subprocess.run(
        [sys.executable, SCRIPT, framework],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    expected = json.loads(done.stdout.splitlines()[-1])

    assert len(expected) == loggers
    for logger, last in expected.items():
        found = saved_metrics(tmp_path / logger, tmp_path / "hosts" / logger)
        read = {wanted: [found[name] for name in matching(wanted, found)] for wanted in last}
        assert read == {name: [pytest.approx(value)] for name, value in last.items()}, logger
        assert not {"weights", "note", "picture"} & found.keys()
