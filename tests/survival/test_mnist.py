"""Real training outlasts three preemptions with the laptop closed."""

import json
import re

import pytest

from support.process_cluster import ONE_HOST, until, up

pytestmark = [pytest.mark.slow, pytest.mark.long]

# The pace keeps the end of the 250 steps far from every preemption, however fast the machine.
SCHEDULE = ("--checkpoint-every", "25", "--pace", "0.1")


def test_mnist_preempted_three_times_resumes_each_time_and_learns(tpuctl, tmp_path):
    tpuctl(*up(ONE_HOST))
    tpuctl("run", "mnist", "-d", "--", *SCHEDULE)

    for attempt, notice in ((1, 0), (2, 8), (3, 0)):
        until(lambda n=attempt: tpuctl.objects(f"orders/000001/{n:04d}/start"))
        earlier = set(tpuctl.checkpoints(1))
        until(lambda earlier=earlier: set(tpuctl.checkpoints(1)) - earlier)
        tpuctl.simulator.preempt(tpuctl.node, notice=notice)
    until(lambda: tpuctl.objects("orders/000001/0004/verdict"))

    first, *replacements = tpuctl.changes("nodes.create", "created")
    assert len(replacements) == len(tpuctl.changes("sim.preempt", "preempted")) == 3
    assert first["principal"] not in {change["principal"] for change in replacements}
    tpuctl.assert_never_two_slices()

    run = tpuctl("fetch", "--to", tmp_path / "out", "--json").json
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    log = tpuctl("logs").stdout
    resumed = [int(step) for step in re.findall(r"Resumed from the checkpoint of step (\d+)", log)]
    assert (run["state"], run["attempts"]) == ("succeeded", 4)
    assert metrics["accuracy"] >= 0.90
    assert len(resumed) == 3
    assert 0 < resumed[0] < resumed[1] < resumed[2] < metrics["steps"] == 250
    assert metrics["resumed_from_step"] == resumed[2]
    assert log == (tmp_path / "out/tpuctl-logs/worker-0.log").read_text()
    assert (log.count("Model: "), log.count("Done: ")) == (4, 1)

    tpuctl("down")
    tpuctl.assert_nothing_is_left()
