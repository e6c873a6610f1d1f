"""A preempted slice's replacement is created while that slice is still being deleted."""

import pytest

from support.queue import places, running, up_pool
from support.stage import PROVISIONERS, UP_SMALL, Stage
from support.sweeps import invariants
from support.sweeps.pool_stories import assert_ends_by_itself, assert_safe
from tpuctl.protocol.limits import deadlines
from tpuctl.sim.compute.groups.group import Group

pytestmark = pytest.mark.slow

TRAIN = "run -d -- train steps=20 checkpoint=2"
DELETE = 90
LONG = pytest.mark.long


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


def train(tpuctl, up=UP_SMALL, run=TRAIN):
    """Returns the slice. From then on a deletion is slow."""
    if up:
        tpuctl.ok(up)
    tpuctl.ok(run)
    tpuctl.until(tpuctl.checkpoint)
    deletes = ("nodes", "instances", "instanceGroupManagers", "instanceTemplates")
    tpuctl.sim.latencies.update({f"{kind}.delete": DELETE for kind in deletes})
    return places(tpuctl, 1)[0][0]


def first(tpuctl, effect, name):
    return next(c.at for c in tpuctl.sim.history if c.effect == effect and name in c.resource)


def is_listed(tpuctl, name):
    return any(each.startswith(name) for each in tpuctl.hardware)


def second_attempt(tpuctl):
    tpuctl.until(lambda: tpuctl.has("orders/000001/0002/start.json"))
    return places(tpuctl, 1)[1]


def failures_seen(tpuctl):
    found = set()
    tpuctl.clock.on_tick.append(lambda: found.update(tpuctl.record.failures))
    return found


@pytest.mark.parametrize(
    "provisioner", ["node", *(pytest.param(p, marks=LONG) for p in ("queued", "group"))]
)
def test_the_run_resumes_before_the_lost_slice_is_gone(tpuctl, provisioner):
    old = train(tpuctl, PROVISIONERS[provisioner])

    tpuctl.sim.preempt(old)
    second_attempt(tpuctl)

    assert is_listed(tpuctl, old)
    assert tpuctl.finish().state == "succeeded"
    tpuctl.until(lambda: len(tpuctl.record.tpus) == 1)
    assert not is_listed(tpuctl, old)
    assert not tpuctl.record.status("tpu").lost_at
    assert invariants.machines_made(tpuctl)["tpu"] == 2
    assert_safe(tpuctl, 1)


def test_status_and_the_limits_count_one_slice(tpuctl):
    old = train(tpuctl, f"{UP_SMALL} --budget 5")
    before = tpuctl.ok("status --json").json
    (ends_at,) = (each.at for each in deadlines(tpuctl.record, None, tpuctl.clock.time()))

    tpuctl.sim.preempt(old)
    (new,) = second_attempt(tpuctl)
    tpuctl.wait(4)

    status, now = tpuctl.ok("status --json").json, tpuctl.clock.time()
    assert (status["state"], status["tpu"]["name"]) == ("ready", new)
    assert [each["predecessor"]["name"] for each in status["slices"]] == [old]
    assert status["hourly_price"] == before["hourly_price"]
    assert f"{old}, being deleted at no cost" in tpuctl.ok("status").out
    assert len(tpuctl.ok("top --json").json["hosts"]) == 1
    assert deadlines(tpuctl.record, None, now)[0].at >= ends_at


def test_a_notice_creates_and_deletes_nothing_until_google_has_stopped_the_slice(tpuctl):
    old = train(tpuctl)

    tpuctl.sim.preempt(old, notice=30)
    (new,) = second_attempt(tpuctl)

    stopped_at = first(tpuctl, "preempted", old)
    assert stopped_at <= first(tpuctl, "deleting", old)
    # The controller was looking at every turn, and not every five seconds.
    assert 0 <= first(tpuctl, "creating", new) - stopped_at <= 2


@LONG
def test_a_notice_that_comes_to_nothing_costs_no_slice(tpuctl):
    old = train(tpuctl)

    tpuctl.sim.preempt(old, notice=10**6)
    tpuctl.wait(200)
    before = tpuctl.sim.calls["nodes.get"]
    tpuctl.wait(50)

    assert tpuctl.sim.calls["nodes.get"] - before <= 11
    assert (tpuctl.slices, invariants.machines_made(tpuctl)["tpu"]) == ([old], 1)


@pytest.mark.parametrize("flags", ["", pytest.param("--queue", marks=LONG)])
def test_with_quota_for_one_slice_it_goes_in_turn_and_nothing_has_failed(tpuctl, flags):
    tpuctl.sim.set_quota("v2-8", 8)
    old = train(tpuctl, f"up -n bert --size v2-8 --spot --region us-central1 {flags}")
    zone, failures, asked = tpuctl.record.tpus[0].zone, failures_seen(tpuctl), creates(tpuctl)

    tpuctl.sim.preempt(old)
    tpuctl.wait(30)
    status = tpuctl.ok("status")
    tpuctl.until(lambda: not is_listed(tpuctl, old))
    tpuctl.wait(6)

    assert [tpu.zone for tpu in tpuctl.record.tpus] == [zone]
    assert "recovering" in status.out and "uota" not in status.out + status.err
    assert (failures, creates(tpuctl) - asked) == (set(), 2)
    assert tpuctl.finish().state == "succeeded"


def creates(tpuctl):
    return tpuctl.sim.calls["nodes.create"] + tpuctl.sim.calls["queuedResources.create"]


@pytest.mark.parametrize("flags", ["--spot --data-disk corpus", "--reserved"])
def test_what_only_one_slice_can_hold_is_not_asked_for_twice(tpuctl, flags):
    tpuctl.sim.add_disk("us-central1-b", "corpus", type="pd-balanced")
    tpuctl.sim.add_reservation("us-central1-b", "ours", "v2-8")
    old = train(tpuctl, f"up -n bert --zone us-central1-b --size v2-8 {flags}")

    tpuctl.sim.preempt(old, state="TERMINATED")
    second_attempt(tpuctl)

    assert (is_listed(tpuctl, old), creates(tpuctl)) == (False, 2)


@LONG
def test_a_slice_that_someone_deletes_may_still_bill_so_it_goes_first(tpuctl):
    old = train(tpuctl, run="run -d -- train steps=200 checkpoint=2")

    tpuctl.as_owner("DELETE", f"us-central1-b/nodes/{old}")
    second_attempt(tpuctl)

    assert not is_listed(tpuctl, old)
    invariants.assert_no_duplicates(tpuctl)


@LONG
def test_a_failed_group_whose_other_vms_still_run_goes_first(tpuctl, monkeypatch):
    old = train(tpuctl, PROVISIONERS["group"], run="run -d -- train steps=200 checkpoint=2")
    # Google's docs do not say that the others stop when one VM does.
    monkeypatch.setattr(Group, "_stop_the_rest", lambda _: None)
    monkeypatch.setattr(Group, "preempt", lambda group, **how: group._by_rank()[1].preempt(**how))

    tpuctl.sim.preempt(old)
    new = second_attempt(tpuctl)[0]

    group = "instanceGroupManagers/"
    assert first(tpuctl, "deleted", group + old) <= first(tpuctl, "created", group + new)
    invariants.assert_no_duplicates(tpuctl)


def test_no_slice_is_made_for_a_run_that_was_cancelled_meanwhile(tpuctl):
    old = train(tpuctl)

    tpuctl.sim.preempt(old, stagger=0)
    tpuctl.ok("cancel")
    tpuctl.until(lambda: not tpuctl.nodes)

    assert creates(tpuctl) == 1


def test_the_next_run_does_not_overtake_the_one_that_lost_its_slice(tpuctl):
    old = train(tpuctl)
    tpuctl.ok("run -d -- train steps=2")

    tpuctl.sim.preempt(old)
    tpuctl.finish(2)

    assert [job.attempt for job in tpuctl.hosts.jobs] == [1, 2, 1]


def test_if_the_controller_goes_too_the_new_slice_resumes_the_run_and_leaves_nothing(tpuctl):
    old = train(tpuctl, f"{UP_SMALL} --idle 2m")
    tpuctl.fault("error", "nodes.delete", status=503, times=None)
    tpuctl.fault("error", "instances.insert", status=503, times=None)

    tpuctl.sim.preempt(old)
    tpuctl.until(lambda: len(tpuctl.nodes) == 2)
    tpuctl.sim.vanish(tpuctl.vm)

    assert tpuctl.finish().state == "succeeded"
    assert is_listed(tpuctl, old)
    tpuctl.sim.clear_faults()
    assert_ends_by_itself(tpuctl, 1200)


@pytest.mark.parametrize("record", ["kept", pytest.param("lost", marks=LONG)])
def test_down_deletes_both(tpuctl, record):
    old = train(tpuctl)
    tpuctl.fault("error", "nodes.delete", status=503, times=None)
    tpuctl.sim.preempt(old)
    second_attempt(tpuctl)
    tpuctl.sim.power_off(tpuctl.vm)
    tpuctl.sim.clear_faults()
    if record == "lost":
        tpuctl.lose_record()

    tpuctl.ok("down -y")

    invariants.assert_no_leak(tpuctl)


def test_a_gang_gets_its_missing_slice_early(tpuctl):
    up_pool(tpuctl, 2)
    old = train(tpuctl, "", "run -d --slices 2 -- train steps=20 checkpoint=2")

    tpuctl.sim.preempt(old)
    second_attempt(tpuctl)

    assert is_listed(tpuctl, old)
    assert tpuctl.finish().state == "succeeded"
    assert_safe(tpuctl, 2)


def test_in_a_pool_a_free_slice_takes_the_run_and_none_is_made(tpuctl):
    up_pool(tpuctl, 2)
    old = train(tpuctl, "")

    tpuctl.sim.preempt(old)

    assert (tpuctl.finish().state, creates(tpuctl)) == ("succeeded", 2)


@LONG
def test_a_slice_whose_quota_a_replacement_has_borrowed_waits_for_it(tpuctl):
    tpuctl.sim.set_quota("v2-8", 16)
    up_pool(tpuctl, 2, f"{UP_SMALL} --idle 1m")
    old = train(tpuctl, "", "run -d -- train steps=900 checkpoint=2")
    tpuctl.until(lambda: len(tpuctl.nodes) == 1)
    failures = failures_seen(tpuctl)
    tpuctl.sim.preempt(old)
    tpuctl.until(lambda: len(tpuctl.nodes) == 2)

    tpuctl.ok(TRAIN)
    running(tpuctl, 2)

    assert (failures, creates(tpuctl)) == (set(), 5)
    assert_safe(tpuctl, 2)
