"""A user's own test suite, with the fixture that installing tpuctl gives it."""

import subprocess
import sys

import pytest

THEIRS = """
import subprocess, sys
import tpuctl

def test_it(tpuctl_sim):
    tpuctl_sim.fault("stockout", "nodes.create", zone="us-central1-b")
    client = tpuctl.Client(project="my-real-project")
    with tpuctl.up(size="v2-8", region="us-central1", tpu_only=True, client=client) as cluster:
        assert cluster.status().zone == "us-central1-c"
        run = cluster.run(args=["sh", "-c", "echo $WORD > word.txt"], env={"WORD": "hello"})
        assert run.wait().state == "succeeded"
        assert (run.fetch() / "word.txt").read_text() == "hello\\n"
        listed = subprocess.check_output([sys.executable, "-m", "tpuctl", "runs"], text=True)
        assert run.id in listed and tpuctl_sim.resources()
    assert tpuctl_sim.resources() == []
"""


@pytest.mark.slow
def test_the_fixture_needs_no_set_up_and_ignores_the_users_own_settings(tmp_path, monkeypatch):
    (tmp_path / "test_theirs.py").write_text(THEIRS)
    monkeypatch.setenv("TPUCTL_SIZE", "v5p-1024")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "1 passed" in result.stdout, result.stdout + result.stderr
