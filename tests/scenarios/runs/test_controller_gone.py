"""Somebody deletes the controller VM, as from the console."""

import pytest

from support.stage import UP_SMALL, Stage, steps
from support.sweeps import invariants
from tpuctl.agent.watchdog.controller import RETRY_SECONDS
from tpuctl.protocol.notify import Notifier

pytestmark = pytest.mark.slow

RUN = "run -d --down -- train steps=400 checkpoint=5"


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        stage.ok(UP_SMALL)
        yield stage


@pytest.fixture
def warnings(monkeypatch):
    sent = []
    monkeypatch.setattr(Notifier, "no_controller", lambda _, record, run, why: sent.append(why))
    return sent


def start_run(tpuctl):
    tpuctl.ok(RUN)
    tpuctl.until(lambda: tpuctl.has("orders/*/start.json"))


def assert_finishes_and_nothing_bills(tpuctl):
    assert tpuctl.finish().state == "succeeded"
    assert tpuctl.ok("logs").out.endswith(steps(400, 400))
    tpuctl.until(lambda: not tpuctl.hardware)
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.parametrize("how", ["deleted", "stopped"])
def test_worker_0_replaces_it_and_the_run_survives_a_later_preemption(tpuctl, how):
    start_run(tpuctl)
    old = tpuctl.vm
    (tpuctl.sim.vanish if how == "deleted" else tpuctl.sim.preempt)(old)

    tpuctl.until(lambda: (vm := tpuctl.record.resource("vm")).name != old and vm.reported, 240)

    assert tpuctl.ok("status --json").json["state"] == "ready"
    invariants.assert_labeled(tpuctl)
    tpuctl.sim.preempt(tpuctl.slice)
    assert_finishes_and_nothing_bills(tpuctl)


def test_a_preemption_notice_replaces_it_at_once(tpuctl):
    start_run(tpuctl)
    tpuctl.sim.vanish(tpuctl.vm)

    tpuctl.sim.preempt(tpuctl.slice, notice=20)

    assert_finishes_and_nothing_bills(tpuctl)


@pytest.mark.parametrize("remedy", ["logs -f", UP_SMALL])
def test_with_nothing_left_alive_every_view_says_so_and_the_remedy_works(tpuctl, remedy):
    start_run(tpuctl)
    tpuctl.sim.vanish(tpuctl.vm)
    tpuctl.sim.preempt(tpuctl.slice)
    tpuctl.wait(10)

    status = tpuctl.ok("status --json").json

    assert (status["state"], status["hourly_price"]) == ("lost", 0)
    assert "controller VM is gone" in status["reason"]
    for run in (status["run"], *tpuctl.ok("runs --json").json, tpuctl.ok("logs --json").json):
        assert run["state"] == "queued" and "no controller" in run["reason"]
    assert "cannot run a job" in tpuctl("run -d -- train").err
    assert "no controller" in tpuctl("logs -f -n bert", **tpuctl.colleague()).err
    tpuctl.ok(remedy)
    assert_finishes_and_nothing_bills(tpuctl)


def test_an_idle_cluster_says_so_gets_no_new_controller_and_ends(tpuctl):
    tpuctl.ok("extend --idle 5m")
    tpuctl.sim.vanish(tpuctl.vm)

    status = tpuctl.ok("status")
    tpuctl.until(lambda: not tpuctl.hardware)

    assert "degraded" in status.out and "controller VM is gone" in status.out
    assert invariants.machines_made(tpuctl)["vm"] == 1


def test_delete_vm_is_not_undone_and_a_preemption_then_warns(tpuctl, warnings):
    start_run(tpuctl)
    tpuctl.ok("delete-vm")
    tpuctl.wait(150)
    tpuctl.sim.preempt(tpuctl.slice, notice=20)
    tpuctl.wait(20)

    assert tpuctl.instances == [] and "there is no controller VM" in warnings[0]


def test_a_refused_replacement_warns_and_is_tried_again_later(tpuctl, warnings):
    tpuctl.ok("run -d -- train steps=1000")
    refusal = tpuctl.fault("error", "instances.insert", status=403, times=1)
    tpuctl.sim.vanish(tpuctl.vm)

    tpuctl.until(lambda: refusal.fired)
    tpuctl.wait(RETRY_SECONDS - 10)
    assert tpuctl.instances == [] and "could not be replaced" in warnings[0]

    tpuctl.until(lambda: tpuctl.record.resource("vm").reported, 90)


@pytest.mark.parametrize("fault", ["lost-reply", "late-commit"])
def test_down_leaves_nothing_of_a_replacement_that_is_on_its_way(tpuctl, fault):
    start_run(tpuctl)
    injected = tpuctl.fault(fault, "instances.insert", delay=45)
    tpuctl.sim.vanish(tpuctl.vm)
    tpuctl.until(lambda: injected.fired)

    tpuctl.ok("down -y")

    invariants.assert_no_leak(tpuctl, linger=200)
    invariants.assert_no_duplicates(tpuctl)
