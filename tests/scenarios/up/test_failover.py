"""Each refusal gets its own reaction, in one region and across several."""

import pytest

from support.stage import ME, steps
from support.sweeps import invariants
from support.sweeps.traps import Kill, is_a

pytestmark = pytest.mark.slow

B, C, F, EUROPE = "us-central1-b", "us-central1-c", "us-central1-f", "europe-west4-a"
UP = "up -n bert --size v2-8 --spot"
TWO = f"{UP} --zone {B} --zone {C}"
FAR = f"{UP} --zone {B} --zone {EUROPE}"


def tried(tpuctl):
    return [m.resource.split("/")[3] for m in tpuctl.changes("nodes.create", "creating")]


def sold_out(tpuctl, **more):
    return tpuctl.fault("stockout", "nodes.create", **{"times": None, **more})


@pytest.mark.parametrize(
    ("kind", "how", "zones"),
    [
        ("stockout", {}, [B, C]),
        ("operation-error", {"code": 8, "message": "All our chips are spoken for."}, [B, C]),
        ("error", {"status": 429, "message": "The zone is out of stock for v2-8."}, [C]),
        ("error", {"status": 429, "message": "Insufficient quota to satisfy the request."}, [C]),
        ("operation-error", {"code": 7, "message": "This pool is not open to you."}, [B, C]),
        ("operation-error", {"code": 13, "message": "an internal error has occurred"}, [B, B, C]),
        ("operation-error", {"code": 14, "message": "Something gave way."}, [B, B, C]),
    ],
)
def test_a_refusal_in_any_words_leads_to_the_next_zone(tpuctl, kind, how, zones):
    tpuctl.fault(kind, "nodes.create", zone=B, times=None, **how)

    assert tpuctl.ok(f"{TWO} --json").json["zone"] == C

    assert tried(tpuctl) == zones
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.parametrize("words", ["Maximum number of CreateNode requests per minute", "Slow down"])
def test_a_rate_limit_is_waited_out_in_the_same_zone(tpuctl, words):
    tpuctl.fault("error", "nodes.create", status=429, message=words, times=12)
    began = tpuctl.clock.time()

    assert tpuctl.ok(f"{TWO} --json").json["zone"] == B

    assert tpuctl.clock.time() - began > 15 + 30


@pytest.mark.parametrize(("lost", "zone"), [(0, B), (9, C)])
def test_an_unclear_create_is_settled_before_the_next_zone_is_tried(tpuctl, lost, zone):
    """If it lands while it is still waited for it is kept, and otherwise deleted."""
    tpuctl.fault("timeout", "nodes.create", zone=B, times=lost)
    tpuctl.fault("late-commit", "nodes.create", zone=B, delay=95, times=None)

    assert tpuctl.ok(f"{TWO} --json").json["zone"] == zone

    assert B in tried(tpuctl)
    tpuctl.wait(150)
    assert len(tpuctl.nodes) == 1
    invariants.assert_no_duplicates(tpuctl)


def test_a_missing_permission_stops_the_search(tpuctl):
    fault = tpuctl.fault("error", "nodes.create", status=403, times=None)

    assert tpuctl(f"{FAR} --wait 1h").code == 4

    assert (fault.fired, tpuctl.everything) == (1, [])


def test_when_all_fails_a_table_says_why_and_nothing_is_left(tpuctl):
    sold_out(tpuctl, zone=B)
    tpuctl.sim.close_zone(C)
    tpuctl.sim.set_quota("v2-8", 0, zone=EUROPE)

    result = tpuctl(f"{TWO} --zone {EUROPE} --json")

    assert (result.code, tpuctl.everything) == (3, [])
    reasons = [(B, "no capacity"), (C, "closed"), (EUROPE, "quota")]
    assert [(row["zone"], row["reason"]) for row in result.json["zones"]] == reasons
    rows = [" ".join(line.split()) for line in result.err.splitlines()]
    assert all(any(row.startswith(f"{z} {why} ") for row in rows) for z, why in reasons)


def test_a_quota_error_names_what_holds_the_quota(tpuctl):
    tpuctl.sim.set_quota("v2-8", 16, zone=B)
    tpuctl.add_unowned_node("forgotten", B)
    tpuctl.ok(f"up -n other --size v2-8 --zone {B} --queue --tpu-only")

    result = tpuctl(f"up -n bert --size v2-8 --zone {B} --wait 1h")

    assert result.code == 3
    assert "TPU forgotten (v2-8, READY" in result.err
    assert "queued resource other-" in result.err


@pytest.mark.parametrize(("scope", "zone"), [("in region us-central1", EUROPE), ("globally", None)])
def test_a_wider_quota_skips_the_zones_that_share_it(tpuctl, scope, zone):
    words = f"Quota 'TPUS' exhausted. Limit 8 {scope}"
    tpuctl.fault("error", "nodes.create", status=429, message=words)

    result = tpuctl(f"{TWO} --zone {EUROPE} --json")

    assert (result.code, result.json.get("zone")) == (0 if zone else 3, zone)
    assert tried(tpuctl) == ([zone] if zone else [])


def test_in_another_region_the_bucket_and_the_controller_come_along(tpuctl):
    sold_out(tpuctl, zone=B)

    result = tpuctl.ok(f"{FAR} --json")

    assert (result.json["zone"], result.json["vm"]["zone"]) == (EUROPE, EUROPE)
    assert [bucket["location"] for bucket in tpuctl.buckets] == ["EUROPE-WEST4"]
    assert f"If there is no capacity, tpuctl tries {EUROPE} ($4.95/h)" in result.err
    assert tpuctl.ok("run -- train steps=2").out == steps(1, 2)
    with tpuctl.unchanged():
        tpuctl.ok(FAR)


def test_with_no_place_given_every_region_is_tried_cheapest_first(tpuctl):
    sold_out(tpuctl)

    result = tpuctl(UP)

    assert (result.code, tpuctl.everything) == (3, [])
    assert tried(tpuctl)[0] == EUROPE
    assert set(tried(tpuctl)) == {EUROPE, B, C, F, "asia-east1-c"}
    assert len(tpuctl.changes("instances.insert", "creating")) == 1


def test_a_bucket_of_ones_own_keeps_the_search_in_its_region(tpuctl):
    tpuctl.storage().create("mine", "us-central1", {})
    sold_out(tpuctl)

    assert tpuctl(f"{UP} --bucket mine").code == 3
    assert set(tried(tpuctl)) == {B, C, F}
    assert "--allow-egress" in tpuctl(f"{FAR} --bucket mine").err


@pytest.mark.parametrize("up", [TWO, FAR])
def test_wait_keeps_trying_and_is_not_idleness(tpuctl, up):
    sold_out(tpuctl, times=6)

    result = tpuctl.ok(f"{up} --wait 1h --idle 30s --boot-timeout 20s --json")

    assert (result.json["state"], len(tried(tpuctl))) == ("ready", 7)
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.parametrize("up", [TWO, FAR])
def test_a_wait_that_runs_out_fails_on_time_and_leaves_nothing(tpuctl, up):
    sold_out(tpuctl)
    began = tpuctl.clock.time()

    assert tpuctl(f"{up} --wait 150s").code == 3

    assert 150 <= tpuctl.clock.time() - began < 200
    assert tpuctl.everything == []


@pytest.mark.parametrize("up", [TWO, FAR, f"{TWO} --queue"])
def test_detached_the_controller_waits_and_a_queued_run_starts_when_the_slice_comes(tpuctl, up):
    tpuctl.fault("stockout", "*.create", times=None)
    assert tpuctl.ok(f"{up} --wait 6h -d --idle 1m --json").json["state"] == "starting"
    tpuctl.wait(200)
    tpuctl.ok("run -d -- train steps=3")
    assert "for a v2-8, until" in tpuctl.ok("status").out

    tpuctl.sim.clear_faults()

    assert tpuctl.finish().state == "succeeded"
    invariants.assert_no_duplicates(tpuctl)


def test_a_detached_wait_that_runs_out_ends_the_cluster_and_fails_its_run(tpuctl):
    sold_out(tpuctl)
    tpuctl.ok(f"{TWO} --wait 2m -d")
    tpuctl.ok("run -d -- train")

    tpuctl.wait(200)

    assert tpuctl.hardware == []
    assert f"{C}  no capacity" in tpuctl.ok("status").out
    assert tpuctl.run().state == "failed"


def test_with_egress_allowed_the_controller_tries_every_region(tpuctl):
    sold_out(tpuctl, zone=B)
    sold_out(tpuctl, zone=EUROPE, times=2)

    tpuctl.ok(f"{FAR} --wait 1h -d --allow-egress")

    tpuctl.until(lambda: tpuctl.record.status("tpu").established)
    status = tpuctl.ok("status --json").json
    assert (status["zone"], status["region"]) == (EUROPE, "us-central1")
    assert status["tpu"]["hourly_price"] == 4.95
    assert tpuctl.changes("nodes.create", "creating")[-1].principal != ME


def test_ctrl_c_in_an_up_that_only_joined_a_detached_wait_leaves_it_waiting(tpuctl):
    sold_out(tpuctl)
    tpuctl.ok(f"{TWO} --wait 1h -d")
    tpuctl.after(10, tpuctl.interrupt)

    assert tpuctl(TWO).code == 130

    tpuctl.sim.clear_faults()
    assert tpuctl.until(lambda: tpuctl.record.status("tpu").established, seconds=120)


@pytest.mark.parametrize("moment", [3, 8, 30])
def test_down_ends_a_search_across_regions_at_any_moment(tpuctl, moment):
    sold_out(tpuctl)
    # Not from a tick of the clock, in which time would stand still for `down`.
    sleep, due = tpuctl.clock.sleep, tpuctl.clock.time() + moment

    def sleep_or_go_down(seconds):
        if tpuctl.clock.time() >= due:
            tpuctl.clock.sleep = sleep
            assert tpuctl.ok("status --json").json["state"] == "starting"
            tpuctl.ok("down")
            tpuctl.sim.clear_faults()
        sleep(seconds)

    tpuctl.clock.sleep = sleep_or_go_down

    result = tpuctl(f"{FAR} --wait 1h")

    assert (result.code, "was deleted while" in result.err) == (1, True)
    assert tpuctl.everything == []


def test_a_colleague_cannot_take_the_name_during_a_search(tpuctl):
    sold_out(tpuctl, times=2)
    theirs = []
    tpuctl.after(30, lambda: theirs.append(tpuctl(FAR, **tpuctl.colleague())))

    tpuctl.ok(f"{FAR} --wait 1h")

    assert "is taken" in theirs[0].err


def test_a_search_that_was_killed_is_begun_anew(tpuctl):
    sold_out(tpuctl, zone=B)
    assert tpuctl.kill(FAR, Kill(is_a("buckets.insert"), 1))

    assert tpuctl.ok(f"{FAR} --json").json["zone"] == EUROPE

    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_ttl_counts_from_the_start_of_the_search(tpuctl):
    sold_out(tpuctl, times=3)
    began = tpuctl.clock.time()

    tpuctl.ok(f"{FAR} --wait 1h --ttl 5m")

    assert tpuctl.record.limits.ends_at == began + 300


def test_a_bucket_that_holds_work_keeps_the_search_in_its_region(tpuctl):
    tpuctl.ok(FAR)
    tpuctl.ok("run -- train checkpoint=1")
    tpuctl.ok("down")
    sold_out(tpuctl, zone=B)

    result = tpuctl(FAR)

    assert (result.code, "only us-central1 will be tried" in result.err) == (3, True)
    assert tpuctl.checkpoint()


@pytest.mark.parametrize(
    ("up", "fault"),
    [
        (TWO, {"kind": "stockout", "call": "instances.insert", "times": 5}),
        (FAR, {"kind": "error", "call": "nodes.list", "skip": 1, "times": 5}),
    ],
)
def test_a_wait_outlasts_other_troubles_too(tpuctl, up, fault):
    sold_out(tpuctl, times=1)
    injected = tpuctl.fault(**fault)

    tpuctl.ok(f"{up} --wait 1h")

    assert injected.fired == 5


@pytest.mark.parametrize("zones", [f"--zone {B}", f"--zone {B} --zone {C} --zone {F}"])
def test_other_zones_for_a_wait_that_is_under_way_are_refused_not_ignored(tpuctl, zones):
    sold_out(tpuctl)
    tpuctl.ok(f"{TWO} --wait 1h -d")
    ends = tpuctl.record.status("tpu").wait_until

    assert "The zone being tried is" in tpuctl(f"{UP} {zones} --wait 1h -d").err
    tpuctl.ok(f"{TWO} --wait 1m -d")

    assert tpuctl.record.status("tpu").wait_until == ends
