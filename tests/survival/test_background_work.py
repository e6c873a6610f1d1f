"""Real agents tell work from idleness, each on its own host."""

import sys

import pytest

from support.process_cluster import ONE_HOST, TWO_HOSTS, until, up

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]

WORK = "until [ -e ~/stop ]; do head -c 500000 /dev/zero >~/part; sleep 0.2; done"


def test_work_under_nohup_keeps_the_cluster_and_a_sleeping_process_does_not(tpuctl):
    tpuctl(*up(TWO_HOSTS))
    tpuctl("exec", "--shell", "--", "nohup sleep 9999 >/dev/null 2>&1 &")
    tpuctl("exec", "--worker", "1", "--shell", "--", f"nohup sh -c '{WORK}' >/dev/null 2>&1 &")
    tpuctl("extend", "--idle", "10s")

    def held_by():
        (limit,) = tpuctl("status", "--json").json["limits"]
        return limit["held_by"]

    # By then the logins, which count for one idle period, are past on every machine.
    until(lambda: "SSH" not in (why := held_by()) and why.endswith("on worker 1"))
    (tpuctl.host_folder(1) / "home/tpuctl/stop").touch()
    until(lambda: not tpuctl.simulator.state()["nodes"])

    assert "idle" in tpuctl("status", "--json").json["reason"]


def test_a_command_that_only_prints_keeps_the_cluster(tpuctl):
    tpuctl(*up(ONE_HOST, "--tpu-only"))
    command = tpuctl.start("exec", "--shell", "--", "while sleep 1; do echo step; done")
    command.until_printed("step")

    tpuctl("extend", "--idle", "20s")

    command.until(lambda: "output of an SSH command on worker 0" in tpuctl("status").stdout)


def test_a_setup_that_hangs_is_stopped_and_named(tpuctl, tmp_path):
    (tmp_path / "hung").mkdir()
    (tmp_path / "hung/job.yaml").write_text("setup: sleep 9999\nrun: echo never\n")
    tpuctl(*up(TWO_HOSTS, "--tpu-only"))

    run = tpuctl("run", tmp_path / "hung", "--stall-timeout", "5s", "--json", exit_code=124).json

    assert run["reason"].startswith("setup stalled: workers 0, 1 printed nothing")
