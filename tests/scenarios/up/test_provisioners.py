"""The same life, and the same mishaps, for every way to get a slice."""

import pytest

from support.stage import PROVISIONERS, steps
from support.sweeps import invariants

TRAIN = "train steps=30 checkpoint=2"

pytestmark = pytest.mark.parametrize("up", PROVISIONERS.values(), ids=PROVISIONERS)


def test_up_run_and_down_leave_nothing(tpuctl, up):
    assert tpuctl.ok(f"{up} --json").json["state"] == "ready"
    with tpuctl.unchanged():
        tpuctl.ok(up)

    assert tpuctl.ok("run -- train steps=3").out.startswith(steps(1, 3))
    assert {found["verdict"] for found in tpuctl.ok("gc --json").json["resources"]} == {"in-use"}

    tpuctl.ok("down")
    assert tpuctl.everything == []


@pytest.mark.slow
def test_the_controller_replaces_a_preempted_slice_and_the_run_resumes(tpuctl, up):
    tpuctl.ok(up)
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.until(lambda: tpuctl.checkpoint())
    first = tpuctl.slice

    tpuctl.sim.preempt(first)

    info = tpuctl.finish()
    assert (info.state, info.attempts) == ("succeeded", 2)
    assert tpuctl.ok("logs").out.count("step 1\n") == 1
    assert not [name for name in tpuctl.hardware if name.startswith(first)]
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.slow
def test_a_slice_lost_while_idle_is_cleaned_up_and_not_replaced(tpuctl, up):
    tpuctl.ok(up)

    tpuctl.sim.preempt(tpuctl.slice)
    tpuctl.wait(120)

    assert set(tpuctl.hardware) == {tpuctl.vm}
    assert tpuctl.ok("status --json").json["state"] == "lost"


@pytest.mark.slow
@pytest.mark.parametrize("parts", ["", "--tpu-only"])
def test_a_limit_deletes_all_that_bills_and_down_the_rest(tpuctl, up, parts):
    tpuctl.ok(f"{up} {parts} --idle 30s")

    tpuctl.wait(120)

    # A group cannot outlive its hosts to delete its template and policy, which are free.
    free = ("instanceTemplates", "resourcePolicies") if parts else ()
    assert len(tpuctl.hardware) == sum(len(tpuctl.state[kind]) for kind in free)
    tpuctl.ok("down")
    assert tpuctl.everything == []


@pytest.mark.slow
def test_the_controllers_agent_deletes_the_slice_when_the_controller_hangs(tpuctl, up):
    tpuctl.ok(f"{up} --ttl 60s")
    tpuctl.hosts.controller_hung = True
    for worker in range(len(tpuctl.ok("status --json").json["hosts"])):
        tpuctl.sim.power_off(tpuctl.slice, worker)

    tpuctl.wait(240)

    assert tpuctl.nodes == tpuctl.instances == tpuctl.state["queuedResources"] == []


@pytest.mark.slow
@pytest.mark.parametrize("command", ["down -y", "gc --delete"])
def test_without_its_record_every_piece_is_still_found_and_deleted(tpuctl, up, command):
    tpuctl.ok(up)
    tpuctl.lose_record()

    tpuctl.ok(command, TPUCTL_HOME=str(tpuctl.root / "elsewhere"))

    assert tpuctl.hardware == []


@pytest.mark.slow
def test_a_host_that_cannot_use_the_bucket_is_named_with_its_reason(tpuctl, up):
    tpuctl.fault("error", "objects.*", status=403, principal="*-tpu-*", times=None)

    result = tpuctl(f"{up} --boot-timeout 20s")

    assert result.code == 1
    assert "worker" in result.err and "cannot use gs://" in result.err
    assert tpuctl.everything == []
