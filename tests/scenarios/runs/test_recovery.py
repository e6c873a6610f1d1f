import re

import pytest

from support.stage import ME, UP, UP_SMALL, steps

pytestmark = pytest.mark.slow

TRAIN = "train steps=40 checkpoint=5"


def started(tpuctl, attempt):
    tpuctl.until(lambda: tpuctl.has(f"runs/*/logs/{attempt:04d}/*"))


def created(tpuctl):
    return tpuctl.changes("nodes.create", "creating")


@pytest.mark.parametrize(
    "strike",
    [
        lambda t: t.sim.preempt(t.node),
        lambda t: t.sim.preempt(t.node, state="TERMINATED"),
        lambda t: t.sim.vanish(t.node),
    ],
    ids=["preempted", "terminated", "vanished"],
)
def test_the_controller_replaces_a_lost_slice_with_the_laptop_closed(tpuctl, strike):
    tpuctl.ok(UP)
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.wait(15)

    with tpuctl.unchanged():
        strike(tpuctl)
        run = tpuctl.finish()

    (node,) = tpuctl.nodes
    assert (run.state, run.attempts) == ("succeeded", 2)
    assert "/us-central1-a/" in node["name"] and node["schedulingConfig"] == {"spot": True}
    first, second = tpuctl.ok("logs --json").json["logs"]
    assert first["text"].startswith(steps(1, 10))
    assert second["text"] == steps(11, 40)


@pytest.mark.parametrize("parts", ["", "--tpu-only"])
def test_an_attached_run_carries_on_with_each_stored_line_once(tpuctl, parts):
    tpuctl.ok(f"{UP} {parts}")
    tpuctl.after(15, lambda: tpuctl.sim.preempt(tpuctl.node))

    result = tpuctl.ok(f"run -- {TRAIN}")

    assert result.out == tpuctl.ok("logs").out
    assert result.out.endswith(steps(11, 40))
    assert re.search(r"Attempt 1 was interrupted: TPU \S+ was preempted", result.err)
    assert (created(tpuctl)[-1].principal == ME) == bool(parts)


def test_an_attached_run_stands_in_for_a_dead_controller(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.power_off(tpuctl.vm)
    tpuctl.after(15, lambda: tpuctl.sim.preempt(tpuctl.node))

    assert tpuctl.ok(f"run --json -- {TRAIN}").json["attempts"] == 2


def test_on_a_notice_the_job_saves_and_its_exit_0_is_not_success(tpuctl):
    tpuctl.ok(UP)
    tpuctl.ok("run -d -- train steps=40 checkpoint=1000")
    tpuctl.wait(15)

    tpuctl.sim.preempt(tpuctl.node, notice=30)

    assert tpuctl.finish().state == "succeeded"
    logs = tpuctl.ok("logs")
    assert logs.out == steps(1, 40)
    assert logs.err.count("was interrupted") == 1


def test_a_job_that_leaves_with_0_just_before_the_agent_sees_the_notice_is_resumed(tpuctl):
    tpuctl.ok(UP_SMALL)
    # The job prints its only line and exits in one step of the agent.
    tpuctl.when(
        lambda: tpuctl.has("runs/*/logs/*"), lambda: tpuctl.sim.preempt(tpuctl.node, notice=30)
    )

    run = tpuctl.ok("run --json -- train steps=1").json

    assert (run["state"], run["attempts"]) == ("succeeded", 2)


def test_a_job_that_leaves_with_0_before_announced_maintenance_is_resumed_after_it(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.announce_maintenance(tpuctl.node, due=True)
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.wait(120)
    assert tpuctl.ok("logs").out == steps(1, 40), "the announcement stops no job"
    assert not tpuctl.has("orders/*/0002/*")

    tpuctl.sim.announce_maintenance(tpuctl.node, due=False)

    run = tpuctl.finish()
    assert (run.state, run.attempts) == ("succeeded", 2)


def test_recovery_waits_for_capacity_in_the_zone_that_up_allowed(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --idle 1m")
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.fault("stockout", "nodes.create", times=None)
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(300)

    waiting = tpuctl.ok("status --json").json
    assert waiting["state"] == "recovering" and "no more capacity" in waiting["reason"]
    assert tpuctl(UP_SMALL).code == 3
    tpuctl.sim.clear_faults()

    assert tpuctl.finish().state == "succeeded"
    assert all("/us-central1-b/" in change.resource for change in created(tpuctl))


def test_recovery_moves_to_another_allowed_zone(tpuctl):
    tpuctl.ok("up -n bert --size v2-8 --spot --region us-central1")
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.fault("stockout", "nodes.create", zone="us-central1-b", times=None)
    tpuctl.sim.preempt(tpuctl.node)

    assert tpuctl.finish().state == "succeeded"
    assert "/us-central1-c/" in tpuctl.nodes[0]["name"]


def test_preemption_may_strike_during_setup_and_during_the_recovery(tpuctl):
    tpuctl.ok(UP)
    tpuctl.sim.latencies.update({"nodes.create": 10, "boot": 10})
    tpuctl.ok(f"run -d -- {TRAIN} setup=10")
    tpuctl.wait(3)
    tpuctl.sim.preempt(tpuctl.node)
    for number, state in ((2, "CREATING"), (3, "READY")):
        tpuctl.until(
            lambda n=number, s=state: len(created(tpuctl)) == n and tpuctl.nodes[0]["state"] == s
        )
        tpuctl.sim.preempt(tpuctl.node)

    assert tpuctl.finish().state == "succeeded"
    assert len(created(tpuctl)) == 4
    assert tpuctl.ok("logs").out == steps(1, 40)


def test_up_tries_again_when_preempted_while_creating(tpuctl):
    tpuctl.sim.latencies["nodes.create"] = 10
    tpuctl.when(lambda: tpuctl.nodes, lambda: tpuctl.sim.preempt(tpuctl.node))

    assert tpuctl.ok(f"{UP_SMALL} --json").json["state"] == "ready"
    assert len(created(tpuctl)) == 2


@pytest.mark.parametrize("worker", [0, 2])
def test_a_host_reboot_costs_an_attempt_and_not_the_slice(tpuctl, worker):
    tpuctl.ok(UP)
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.wait(15)

    tpuctl.sim.reboot(tpuctl.node, worker)

    run = tpuctl.finish()
    assert (run.state, run.attempts, len(created(tpuctl))) == ("succeeded", 2, 1)


def test_a_controller_that_restarts_in_mid_recovery_finishes_it(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.latencies["nodes.create"] = 20
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.until(lambda: len(created(tpuctl)) == 2)

    tpuctl.sim.reboot(tpuctl.vm)

    assert tpuctl.finish().state == "succeeded"
    assert len(created(tpuctl)) == 2


def test_a_slice_lost_with_no_run_is_cleaned_up_and_not_replaced(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(60)

    assert tpuctl.nodes == [] and len(created(tpuctl)) == 1
    status = tpuctl.ok("status --json").json
    assert status["state"] == "lost" and "was preempted" in status["reason"]
    assert "was preempted" in tpuctl("run -- train").err
    assert tpuctl.ok(f"{UP_SMALL} --json").json["state"] == "ready"


@pytest.mark.parametrize("delay", [1, 3, 5, 7])
def test_up_just_after_a_preemption_gets_a_slice_whatever_the_controller_does(tpuctl, delay):
    tpuctl.ok(UP_SMALL)
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(delay)

    tpuctl.ok(UP_SMALL)
    tpuctl.wait(20)

    assert [node["state"] for node in tpuctl.nodes] == ["READY"]


def test_preemptions_with_progress_between_them_are_unlimited(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=60 checkpoint=2")
    for attempt in range(1, 9):
        started(tpuctl, attempt)
        tpuctl.wait(3)
        tpuctl.sim.preempt(tpuctl.node)

    run = tpuctl.finish()
    assert (run.state, run.attempts) == ("succeeded", 9)


def test_a_loop_without_progress_ends_with_its_reason(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=60")
    for attempt in range(1, 6):
        started(tpuctl, attempt)
        tpuctl.sim.preempt(tpuctl.node)

    run = tpuctl.finish()
    tpuctl.wait(30)

    assert (
        run.state == "failed" and "5 times in a row without storing a new checkpoint" in run.reason
    )
    assert tpuctl.nodes == []


def test_replacements_that_never_boot_end_the_cluster(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --boot-timeout 10s")
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.hosts.broken.add(("tpu", 0))
    tpuctl.sim.preempt(tpuctl.node)

    run = tpuctl.finish(seconds=1500)
    tpuctl.until(lambda: not tpuctl.hardware)

    assert run.state == "failed" and re.search("5 tries in a row.*worker 0", run.reason)


def test_cancel_during_a_wait_for_capacity_ends_the_wait(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok(f"run -d -- {TRAIN}")
    tpuctl.fault("stockout", "nodes.create", times=None)
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(20)

    assert tpuctl.ok("cancel --json").json["state"] == "cancelled"
    tpuctl.sim.clear_faults()
    tpuctl.wait(90)

    assert tpuctl.nodes == []
