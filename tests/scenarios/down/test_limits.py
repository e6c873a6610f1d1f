from datetime import UTC, datetime, time, timedelta

import pytest

from support.stage import UP, UP_SMALL, Stage

pytestmark = pytest.mark.slow

PROVISIONERS = {
    "controller": ("", lambda t: None),
    "tpu-only": ("--tpu-only", lambda t: None),
    "controller dead": ("", lambda t: t.sim.power_off(t.vm)),
    "controller hung": ("", lambda t: setattr(t.hosts, "controller_hung", True)),
}
each_provisioner = pytest.mark.parametrize(
    ("parts", "damage"), PROVISIONERS.values(), ids=PROVISIONERS
)


def seconds_until_gone(tpuctl, seconds=900):
    began = tpuctl.clock.time()
    with tpuctl.unchanged():
        tpuctl.until(lambda: not tpuctl.hardware, seconds)
    return tpuctl.clock.time() - began


def assert_ended(tpuctl, why):
    status = tpuctl.ok("status --json").json
    assert (status["state"], status["hourly_price"]) == ("ended", 0)
    assert why in status["reason"] and why in tpuctl.ok("status").out
    assert len(tpuctl.buckets) == 1
    return status


def test_an_idle_cluster_deletes_its_hardware_after_an_hour_by_default(tmp_path):
    with Stage(tmp_path, pace=30) as tpuctl:
        assert "deleted automatically after 1h idle" in tpuctl.ok(UP_SMALL).err
        tpuctl.wait(3500)
        assert len(tpuctl.hardware) == 3
        tpuctl.wait(400)

        assert tpuctl.hardware == []
        assert_ended(tpuctl, "idle for 1h")


@each_provisioner
def test_idleness_counts_from_the_end_of_the_last_run(tpuctl, parts, damage):
    tpuctl.ok(f"{UP_SMALL} --idle 30s {parts}")
    damage(tpuctl)
    tpuctl.ok("run -d -- train steps=60")

    assert 90 <= seconds_until_gone(tpuctl) <= 125
    assert tpuctl.run().state == "succeeded"
    assert_ended(tpuctl, "idle for 30s")


@each_provisioner
def test_ttl_stops_a_busy_cluster_after_letting_the_job_checkpoint(tpuctl, parts, damage):
    tpuctl.ok(f"{UP_SMALL} --ttl 1m {parts}")
    damage(tpuctl)
    tpuctl.ok("run -d -- train steps=1000 checkpoint=1000")

    assert 50 <= seconds_until_gone(tpuctl) <= 90
    assert tpuctl.checkpoint()
    assert "time limit" in tpuctl.run().reason
    assert_ended(tpuctl, "time limit")


def test_limits_hold_when_worker_0_and_the_controller_are_both_dead(tpuctl):
    tpuctl.ok(f"{UP} --ttl 30s")
    tpuctl.sim.power_off(tpuctl.vm)
    tpuctl.sim.power_off(tpuctl.node, 0)

    assert seconds_until_gone(tpuctl) <= 120


def test_a_hard_stop_does_not_need_the_bucket(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --ttl 30s")
    tpuctl.fault("error", "objects.*", times=None)

    assert seconds_until_gone(tpuctl) <= 60
    tpuctl.sim.clear_faults()
    assert_ended(tpuctl, "time limit")
    assert "has expired" in tpuctl(UP_SMALL).err


@pytest.mark.parametrize("dead", [0, 2])
def test_with_no_controller_a_dead_host_does_not_keep_the_slice_for_ever(tmp_path, dead):
    with Stage(tmp_path, pace=30) as tpuctl:
        tpuctl.ok(f"{UP} --tpu-only")
        tpuctl.sim.power_off(tpuctl.node, dead)
        tpuctl.ok("run -d -- train")
        tpuctl.wait(2000)
        assert tpuctl.nodes
        tpuctl.wait(500)

        assert_ended(tpuctl, f"worker {dead} sent no heartbeat")
        assert tpuctl.run().state == "failed"


def test_hosts_that_lose_the_bucket_go_idle_only_well_after_their_job_ends(tmp_path):
    with Stage(tmp_path, pace=30) as tpuctl:
        tpuctl.ok(f"{UP_SMALL} --tpu-only --idle 5m")
        tpuctl.ok("run -d -- train steps=900 quiet=1")
        tpuctl.wait(120)
        tpuctl.fault("error", "objects.*", status=403, times=None)
        tpuctl.wait(2400)
        assert tpuctl.nodes
        tpuctl.wait(600)

        assert tpuctl.nodes == []


def test_a_slow_grant_is_not_idleness(tmp_path):
    with Stage(tmp_path, {"iam.grant": 420}, pace=10) as tpuctl:
        roles = ["roles/tpu.admin", "roles/compute.instanceAdmin.v1"]
        tpuctl.sim.set_roles(tpuctl.sim.default_service_account, roles)
        sleep = tpuctl.clock.sleep
        tpuctl.clock.sleep = lambda seconds: sleep(max(seconds, 10))

        tpuctl.ok(f"{UP_SMALL} --idle 2m")

        assert tpuctl.changes("instances.delete") == tpuctl.changes("nodes.delete") == []


def test_one_refused_probe_is_not_a_missing_right(tpuctl):
    tpuctl.sim.disable_service("cloudresourcemanager.googleapis.com")
    fault = tpuctl.fault("error", "instances.delete", status=403)

    tpuctl.ok(f"{UP_SMALL} --ttl 1h")

    assert fault.fired


def test_limits_are_armed_by_the_create_request(tmp_path):
    with Stage(tmp_path, pace=4) as tpuctl:
        tpuctl.fault("error", "objects.*", status=403, times=None, principal="bert-*")
        tpuctl.kill_after("instances.insert", f"{UP_SMALL} --ttl 6m --boot-timeout 1m")
        tpuctl.wait(4)

        assert 350 <= seconds_until_gone(tpuctl) <= 500


def test_a_budget_holds_across_recoveries_and_is_not_overspent(tpuctl):
    tpuctl.ok(f"{UP} --budget 1")
    tpuctl.ok("run -d -- train steps=1000 checkpoint=5")
    tpuctl.wait(60)
    tpuctl.sim.preempt(tpuctl.node)

    seconds_until_gone(tpuctl)

    spend = assert_ended(tpuctl, "budget of $1.00")["spend"]
    times = [
        m.at
        for m in tpuctl.sim.history
        if "/nodes/" in m.resource and m.effect in ("created", "preempted")
    ]
    billed = times[1] - times[0] + tpuctl.changes("nodes.delete", "deleted")[-1].at - times[2]
    assert 0.85 <= billed * 24 / 3600 <= 1
    assert spend["total"] == pytest.approx(billed * 24 / 3600, abs=0.08)


def test_ttl_holds_while_waiting_for_capacity(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --ttl 2m")
    tpuctl.ok("run -d -- train steps=1000")
    tpuctl.fault("stockout", "nodes.create", times=None)
    tpuctl.sim.preempt(tpuctl.node)

    assert seconds_until_gone(tpuctl) <= 130


@pytest.mark.parametrize("kind", ["", "--queue --wait 1m"])
def test_a_run_does_not_wait_for_capacity_for_ever(tpuctl, monkeypatch, kind):
    monkeypatch.setattr("tpuctl.protocol.limits.REPLACE_TIMEOUT_SECONDS", 300.0)
    tpuctl.ok(f"{UP_SMALL} {kind}")
    tpuctl.ok("run -d -- train steps=1000")
    tpuctl.wait(20)
    tpuctl.fault("stockout", "queuedResources.create" if kind else "nodes.create", times=None)
    tpuctl.sim.preempt(tpuctl.node)

    assert 300 <= seconds_until_gone(tpuctl) <= 500

    assert_ended(tpuctl, "no replacement was available")
    assert tpuctl.ok("runs --json").json[0]["state"] == "failed"


def grant(tpuctl, days):
    """Returns when it ends."""
    last = datetime.fromtimestamp(tpuctl.clock.time(), UTC).date() + timedelta(days)
    (tpuctl.folder / "tpuctl.toml").write_text(
        f'[grant]\nzone = "us-central1-b"\ngeneration = "v2"\nkind = "spot"\nuntil = {last}'
    )
    return datetime.combine(last + timedelta(1), time(), UTC).timestamp()


@each_provisioner
def test_a_busy_cluster_ends_before_its_grant_does(tpuctl, parts, damage):
    end = grant(tpuctl, 0)
    tpuctl.clock.sleep(end - 400 - tpuctl.clock.time())
    tpuctl.ok(f"{UP_SMALL} {parts}")
    tpuctl.ok("run -d -- train steps=1000")
    damage(tpuctl)

    tpuctl.until(lambda: not tpuctl.nodes)

    assert end - 100 <= tpuctl.clock.time() <= end + 20
    seconds_until_gone(tpuctl)
    assert_ended(tpuctl, "grant ran out")


def test_another_up_takes_in_a_renewed_grant(tpuctl):
    end = grant(tpuctl, 0)
    tpuctl.clock.sleep(end - 300 - tpuctl.clock.time())
    assert "grant" in [limit["limit"] for limit in tpuctl.ok(f"{UP_SMALL} --json").json["limits"]]
    grant(tpuctl, 30)

    tpuctl.ok(UP_SMALL)

    tpuctl.wait(400)
    assert tpuctl.nodes


def test_a_budget_counts_the_boot_disks_that_compute_engine_bills_apart(tpuctl):
    up = "up -n bert --size v6e-16 --zone us-east5-a --tpu-only --json"
    without = tpuctl.ok(f"{up} --dry-run").json["hourly_price"]

    tpuctl.ok(f"{up} --api compute --budget 5")
    tpuctl.wait(10)

    tpu, *_ = tpuctl.ok("status --json").json["spend"]["items"]
    assert tpu["hourly"] == pytest.approx(without + 4 * 100 * 0.10 / 730, abs=0.001)


@each_provisioner
@pytest.mark.parametrize("job", ["train", "train fail=0:3"])
def test_a_detached_run_with_down_takes_the_hardware_and_keeps_the_bucket(
    tpuctl, parts, damage, job
):
    tpuctl.ok(f"{UP_SMALL} {parts}")
    damage(tpuctl)
    tpuctl.ok(f"run -d --down -- {job}")

    assert seconds_until_gone(tpuctl) <= 40
    assert_ended(tpuctl, "--down")
    assert "step 3" in tpuctl.ok("logs").out
    tpuctl.hosts.controller_hung = False
    assert tpuctl.ok(f"{UP_SMALL} --json").json["state"] == "ready"


def test_an_attached_run_with_down_fetches_and_leaves_nothing(tpuctl):
    tpuctl.ok(UP_SMALL)

    result = tpuctl("run --down --json --to out -- train fail=0:3")

    assert result.code == 3 and result.json["down"]["remaining"] == []
    assert list((tpuctl.folder / "out").rglob("worker-0.log"))
    assert tpuctl.everything == []


def test_run_with_down_spares_a_newer_cluster_of_the_same_name(tpuctl):
    def meanwhile():
        tpuctl.until(lambda: not tpuctl.hardware)
        tpuctl.ok(UP_SMALL)

    tpuctl.ok(UP_SMALL)
    tpuctl.pause_before("fetched.json", meanwhile)

    assert "already down" in tpuctl.ok("run --down -- train").err
    assert len(tpuctl.hardware) == 3


def test_down_waits_for_the_runs_queued_behind_it(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d --down -- train steps=10")
    assert "is deleted after this run" in tpuctl.ok("run -d -- train steps=10").err

    seconds_until_gone(tpuctl)

    assert [tpuctl.run(number).state for number in (1, 2)] == ["succeeded", "succeeded"]


def test_extend_moves_a_limit_once_every_host_has_heard(tpuctl):
    tpuctl.ok(f"{UP} --ttl 30s")
    with tpuctl.unchanged():
        assert "would be" in tpuctl.ok("extend --ttl 2m --dry-run").out

    tpuctl.ok("extend --ttl 2m --idle off")
    tpuctl.fault("error", "objects.*", times=None)

    assert 110 <= seconds_until_gone(tpuctl) <= 150


def test_extend_names_a_host_that_has_not_heard(tpuctl):
    tpuctl.ok(UP)
    tpuctl.sim.power_off(tpuctl.node, 3)

    result = tpuctl("extend --idle 2h")

    assert result.code == 1 and "worker 3" in result.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("extend", "No limit was given"),
        ("extend --ttl 5", "with a unit"),
        ("extend --budget -1", "above zero"),
        ("extend --budget nan", "above zero"),
        ("extend --budget 0.01", "immediately"),
        ("up -n bert --notify hooks.example", "URL"),
    ],
)
def test_a_bad_limit_changes_nothing(tpuctl, line, words):
    tpuctl.ok(UP_SMALL)
    tpuctl.wait(20)
    with tpuctl.unchanged():
        result = tpuctl(line)

    assert result.code == 2 and words in result.err


def test_repeating_up_does_not_move_the_end_but_a_new_limit_does(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --ttl 1h --budget 20")
    with tpuctl.unchanged():
        tpuctl.ok(f"{UP_SMALL} --ttl 1h --budget 20")

    limits = tpuctl.ok(f"{UP_SMALL} --ttl off --json").json["limits"]

    assert [(limit["limit"], limit["value"]) for limit in limits] == [
        ("idle", 3600),
        ("budget", 20),
    ]


def test_status_itemises_the_spend_and_says_when_each_limit_falls(tpuctl):
    tpuctl.ok(f"{UP} --ttl 2h --budget 12")
    tpuctl.wait(60)

    text, data = tpuctl.ok("status").out, tpuctl.ok("status --json").json

    tpu, vm = data["spend"]["items"]
    assert tpu["cost"] == pytest.approx(0.40, abs=0.03) and "upper bound" in tpu["price_note"]
    assert 0 < vm["cost"] < 0.001
    assert [limit["limit"] for limit in data["limits"] if limit["falls_at"]] == [
        "idle",
        "ttl",
        "budget",
    ]
    assert "deleted in 1h 58m" in text and "deleted in 27 min" in text


@pytest.mark.parametrize("limit", ["--ttl 1h", "--budget 5", ""])
def test_a_limit_that_the_hosts_could_not_keep_fails_up(tpuctl, limit):
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, [])
    began = tpuctl.clock.time()

    result = tpuctl(f"{UP_SMALL} {limit}")

    assert result.code == 4 and "may not delete" in result.err
    assert tpuctl.clock.time() < began + 60, "no grant is on its way, so none is waited for"
    assert tpuctl.everything == []


def test_up_waits_for_a_new_role_that_lets_the_hosts_delete_themselves(tpuctl):
    tpuctl.sim.latencies["iam.grant"] = 40
    tpuctl.ok("doctor --fix -y")
    tpuctl.sim.latencies["iam.grant"] = 1

    assert "permission to delete" in tpuctl.ok(f"{UP_SMALL} --idle 1m").err
    tpuctl.until(lambda: not tpuctl.hardware)


def test_hosts_that_may_not_delete_themselves_need_idle_off(tpuctl):
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, [])

    tpuctl.ok(f"{UP_SMALL} --idle off")

    assert tpuctl("extend --ttl 1h").code == tpuctl("run --down -- train").code == 4
    tpuctl.ok("run -- train")


def test_a_slice_that_was_lost_unwatched_stops_spending(tpuctl):
    tpuctl.ok(f"{UP} --tpu-only --budget 1")
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.wait(3000)

    assert tpuctl.ok("status --json").json["spend"]["total"] < 0.2
    assert tpuctl.ok("up -n bert --json").json["state"] == "ready"
