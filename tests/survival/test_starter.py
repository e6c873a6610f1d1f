"""The JAX starter joins two hosts with a bare `initialize()`, saves on SIGTERM, and resumes."""

import json
import re

import pytest

from support.process_cluster import TWO_HOSTS, up

pytestmark = pytest.mark.slow

# The first attempt neither ends nor saves until it is signalled, and then waits for the test.
RUN = """run: |
  if [ "$TPUCTL_ATTEMPT" = 1 ]; then
    python train.py --steps 1000000000 --save-every 1000000000 || echo "Left with $?."
    until [ -e "{steps}" ]; do sleep 0.1; done
    exit 1
  fi
  python train.py --steps "$(cat "{steps}")"
"""


def test_the_jax_starter_resumes_on_two_hosts_from_where_a_signal_stopped_it(tpuctl, tmp_path):
    pytest.importorskip("jax")
    tpuctl("init", "jax")
    file, steps = tpuctl.cwd / "job.yaml", tmp_path / "steps"
    file.write_text(file.read_text().replace("run: python train.py\n", RUN.format(steps=steps)))
    tpuctl(*up(TWO_HOSTS, "--tpu-only"))
    run = tpuctl.start("run", ".", "--max-restarts", "1", "--json")
    run.until_printed("Training on 2 cpu device(s) of 2 host(s).")

    # Not the host that writes, which has to hear of it from this one.
    tpuctl.program("train.py", "-w1-").terminate()
    run.until_printed("Left with 143.")
    run.until(lambda: tpuctl.checkpoints(1))
    (saved,) = map(int, re.findall(r"Saved step (\d+)", run.stderr))
    (tmp_path / "next").write_text(str(saved + 100))
    (tmp_path / "next").rename(steps)

    assert run.finish().json["attempts"] == 2
    (metrics,) = (json.loads(path.read_text()) for path in tpuctl.cwd.rglob("metrics.json"))
    assert (metrics["resumed_from_step"], metrics["steps"]) == (saved, saved + 100)
    assert metrics["accuracy"] > 0.8
