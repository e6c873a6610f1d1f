"""Queues, flex-start, reservations, Compute Engine's groups, and grants."""

import pytest

from support.stage import PROVISIONERS, short
from support.sweeps import invariants

pytestmark = pytest.mark.slow

B, C = "us-central1-b", "us-central1-c"
QUEUE, GROUP = PROVISIONERS["queued"], PROVISIONERS["group"]
WAITERS = {
    "queued": QUEUE,
    "group": f"{GROUP} --queue",
    "flex node": PROVISIONERS["flex-start"],
    "flex instance": f"{PROVISIONERS['flex-start']} --api compute",
    "flex group": "up -n bert --zone us-east5-a --size v5p-16 --flex-start --api compute",
}
waiters = pytest.mark.parametrize("up", WAITERS.values(), ids=WAITERS)


def sold_out(tpuctl, **more):
    for call in ("queuedResources.create", "instanceGroupManagers.insert", "instances.insert"):
        tpuctl.fault("stockout", call, resource="*-tpu-*", times=None, **more)


def request(tpuctl):
    (found,) = tpuctl.state["queuedResources"]
    return found


def provisioning(tpuctl):
    return [r for r in tpuctl.state["queuedResources"] if r["state"]["state"] == "PROVISIONING"]


@pytest.mark.parametrize(
    ("flags", "scheduling"),
    [
        ("", {}),
        ("--preemptible", {"preemptible": True}),
        ("--spot --preemptible", {"spot": True}),
        ("--reserved", {"reserved": True}),
    ],
)
def test_a_node_is_of_the_kind_that_was_asked_for(tpuctl, flags, scheduling):
    tpuctl.sim.add_reservation(B, "ours", "v2-8")

    tpuctl.ok(f"up -n bert --size v2-8 --zone {B} --tpu-only {flags}")

    assert tpuctl.nodes[0].get("schedulingConfig", {}) == scheduling


@pytest.mark.parametrize("size", ["v6e-8", "v6e-8 --api compute", "v6e-16 --api compute"])
def test_a_named_reservation_is_used_and_nothing_is_bought_when_it_is_full(tpuctl, size):
    tpuctl.sim.add_reservation(B, "ours", size.split()[0])
    flags = f"--zone {B} --size {size} --reservation ours --tpu-only"
    tpuctl.ok(f"up -n first {flags}")
    held = tpuctl.everything

    assert tpuctl(f"up -n second {flags} --wait 90s").code == 3

    assert tpuctl.everything == held


@pytest.mark.parametrize(("flags", "seconds"), [("", 6 * 3600), ("--wait 20m", 1200)])
def test_a_queued_resource_always_has_an_expiry(tpuctl, flags, seconds):
    tpuctl.ok(f"{QUEUE} {flags}")

    expiry = request(tpuctl)["queueingPolicy"]["validUntilDuration"]
    assert seconds - 5 <= float(expiry.rstrip("s")) <= seconds


@waiters
def test_one_request_keeps_its_place_until_there_is_room(tpuctl, up):
    sold_out(tpuctl)
    tpuctl.after(100, tpuctl.sim.clear_faults)

    result = tpuctl.ok(f"{up} --idle 30s --boot-timeout 20s --json")

    assert "in Google's queue" in result.err
    assert invariants.machines_made(tpuctl)["tpu"] == 1
    assert sum(i["seconds"] for i in result.json["spend"]["items"] if i["part"] == "tpu") < 10


@waiters
@pytest.mark.parametrize("ending", ["expiry", "ctrl-c", "down"])
def test_a_request_that_is_given_up_is_deleted(tpuctl, up, ending):
    sold_out(tpuctl)
    if ending == "ctrl-c":
        tpuctl.after(30, tpuctl.interrupt)

    if ending == "down":
        tpuctl.ok(f"{up} -d")
        assert tpuctl.ok("status --json").json["hourly_price"] < 0.1
        tpuctl.ok("down")
    else:
        assert tpuctl(f"{up} --wait 100s").code == (130 if ending == "ctrl-c" else 3)

    tpuctl.sim.clear_faults()
    tpuctl.wait(20)
    assert tpuctl.everything == []


def test_several_zones_share_the_wait_and_never_queue_at_once(tpuctl):
    sold_out(tpuctl, zone=B)

    assert tpuctl.ok(f"{QUEUE} --zone {C} --wait 4m --json").json["zone"] == C

    first, second = tpuctl.changes("queuedResources.create", "creating")
    assert 120 <= second.at - first.at < 140
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.parametrize("ending", ["ctrl-c", "down"])
def test_the_end_of_provisioning_is_waited_for_so_that_the_node_can_be_deleted(tpuctl, ending):
    tpuctl.sim.latencies["nodes.create"] = 40 * 60
    if ending == "down":
        tpuctl.kill_after("queuedResources.create", f"{QUEUE} --tpu-only")
        tpuctl.until(lambda: provisioning(tpuctl))
        result = tpuctl.ok("down")
    else:
        tpuctl.when(lambda: provisioning(tpuctl), tpuctl.interrupt)
        result = tpuctl(f"{QUEUE} --tpu-only")
        assert result.code == 130

    assert "will not delete it before that is done" in result.err
    assert tpuctl.everything == []


def test_a_waiting_request_is_found_with_no_record_and_no_machine(tpuctl):
    sold_out(tpuctl)
    tpuctl.kill_after("queuedResources.create", f"{QUEUE} --tpu-only")
    tpuctl.lose_record()

    tpuctl.ok("down -y")

    assert tpuctl.everything == []


def test_a_replacement_leaves_the_queue_when_its_run_is_cancelled(tpuctl):
    tpuctl.ok(QUEUE)
    tpuctl.ok("run -d -- train steps=500")
    sold_out(tpuctl)
    first = tpuctl.slice
    tpuctl.sim.preempt(first)
    tpuctl.until(lambda: [r for r in tpuctl.state["queuedResources"] if short(r["name"]) != first])

    tpuctl.ok("cancel")

    assert tpuctl.until(lambda: not tpuctl.state["queuedResources"], seconds=30)


@pytest.mark.parametrize("up", [up for name, up in WAITERS.items() if "flex" in name])
def test_a_run_outlives_the_end_of_a_flex_start_loan(tpuctl, up):
    tpuctl.ok(f"{up} --max-run-duration 10m")
    tpuctl.wait(580)

    result = tpuctl.ok("run --json -- train steps=40 checkpoint=2")

    assert (result.json["state"], result.json["attempts"]) == ("succeeded", 2)


def test_flex_start_goes_where_it_is_offered_at_its_own_price(tpuctl):
    plan = tpuctl.ok("up --size v6e-8 --flex-start --dry-run --json").json

    assert (plan["zone"], plan["steps"][0]["hourly_price"]) == ("us-east5-a", 10.8)


@pytest.mark.parametrize(("size", "hosts"), [("tpu7x-8", 1), ("tpu7x-32", 4)])
def test_tpu7x_comes_from_compute_engine_unasked(tpuctl, size, hosts):
    status = tpuctl.ok(f"up -n bert --size {size} --json").json

    assert (status["api"], status["zone"]) == ("compute", C)
    assert [host["worker"] for host in status["hosts"]] == list(range(hosts))
    assert len(tpuctl.state["instanceGroupManagers"]) == (hosts > 1)


def test_without_a_wait_a_group_that_finds_no_room_is_deleted_and_the_next_zone_tried(tpuctl):
    sold_out(tpuctl, zone="us-east5-a")

    status = tpuctl.ok("up --size v6e-16 --api compute --region us-east5 --json").json

    assert status["zone"] == "us-east5-b"
    assert len(tpuctl.state["instanceTemplates"]) == len(tpuctl.state["resourcePolicies"]) == 1
    invariants.assert_no_duplicates(tpuctl)


def test_a_group_short_of_quota_does_not_wait_and_names_the_holders(tpuctl):
    tpuctl.sim.set_quota("TPUS_PER_TPU_FAMILY", 8)
    tpuctl.ok(GROUP.replace("bert", "first"))

    result = tpuctl(f"{GROUP} --queue")

    assert result.code == 3
    assert result.err.count("VM first-") == 2
    assert not [name for name in tpuctl.everything if "bert" in name]


GRANT = """
[[grant]]
zones = ["us-east1-d", "europe-west4-a"]
generations = ["v6e"]
kinds = ["spot"]

[[grant]]
zones = ["us-central1-f"]
generations = ["v2"]
kinds = ["on-demand", "preemptible"]
"""


@pytest.fixture
def granted(tpuctl):
    (tpuctl.folder / "tpuctl.toml").write_text(GRANT)
    return tpuctl


def test_under_a_grant_the_tpu_is_free_and_the_rest_is_priced(granted):
    granted.fault("stockout", "nodes.create", zone="us-east1-d")

    granted.ok("up --size v6e-8 --spot", CLOUDSDK_COMPUTE_ZONE=B)
    granted.wait(30)

    status = granted.ok("status --json").json
    assert (status["zone"], status["hourly_price"]) == ("europe-west4-a", 0.023)
    assert [item["cost"] > 0 for item in status["spend"]["items"]] == [False, True]


@pytest.mark.parametrize(
    "flags",
    [
        "--size v6e-8",
        "--size v5e-8 --spot",
        "--size v6e-8 --spot --api compute",
        "--size v6e-8 --spot --region us-east5",
        f"--size v6e-8 --spot --zone us-east1-d --zone {B}",
        "--size v2-32 --preemptible --zone us-central1-f",
    ],
)
def test_anything_outside_a_grant_needs_paid(granted, flags):
    with granted.unchanged():
        refused, plan = granted(f"up {flags}"), granted.ok(f"up {flags} --paid --dry-run --json")

    assert refused.code == 2 and "--paid" in refused.err
    prices = (plan.json["steps"][0], *plan.json["fallbacks"])
    assert any(price["hourly_price"] > 0 for price in prices)


def test_a_grants_stock_out_never_leads_to_a_paid_zone(granted):
    granted.fault("stockout", "nodes.create", times=None)

    result = granted("up --size v2-8 --region us-central1 --json")

    assert [row["zone"] for row in result.json["zones"]] == ["us-central1-f"]


@pytest.mark.parametrize(
    "text",
    [f'project = "other"\n{GRANT}', f'{GRANT}project = "other"', f"{GRANT}until = 2026-01-31"],
)
def test_a_grant_that_is_over_or_another_projects_makes_nothing_free(tpuctl, text):
    (tpuctl.folder / "tpuctl.toml").write_text(text)
    line = "up --size v2-8 --project sim-project --zone us-central1-f"

    assert "--paid" in tpuctl(line).err
    assert tpuctl.ok(f"{line} --paid --dry-run --json").json["hourly_price"] > 1


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("grant = true", "not a table"),
        ('[grant]\nzones = ["us-east1-d"]\nkinds = ["spot"]', "no generations"),
        ('[grant]\nzone = "us-east1-d"\ngeneration = "v9"\nkind = "spot"', "'v9'"),
        ('[grant]\nzones = "us-east1-d"\ngenerations = "v6e"\nkinds = "cheap"', "'cheap'"),
        (GRANT + 'size = "v6e-8"', "above its heading"),
    ],
)
def test_a_wrong_grant_is_refused(tpuctl, text, says):
    (tpuctl.folder / "tpuctl.toml").write_text(text)

    result = tpuctl("up --size v6e-8 --spot")

    assert result.code == 2 and says in result.err


def test_a_lost_slice_is_asked_for_again_as_it_was_and_never_paid_for_by_surprise(granted):
    granted.ok("up -n bert --size v6e-8 --spot")
    granted.ok("delete-tpu")
    (granted.folder / "tpuctl.toml").unlink()

    assert "--paid" in granted("create-tpu -n bert --size v6e-8").err
    status = granted.ok("create-tpu -n bert --json").json

    assert (status["size"], status["capacity"], status["hourly_price"]) == ("v6e-8", "spot", 0.023)
    assert (
        sum(r["price"] for r in granted.ok("gc --json").json["resources"] if r["kind"] == "tpu")
        == 0
    )


def test_a_group_that_is_filled_long_after_its_up_was_killed_deletes_itself(tpuctl):
    sold_out(tpuctl)
    tpuctl.sim.latencies["capacity.retry"] = 3600
    line = f"{GROUP} --queue --wait 2m --tpu-only --idle off"
    tpuctl.kill_after("instanceGroupManagers.insert", line)
    tpuctl.wait(60)
    tpuctl.sim.clear_faults()

    tpuctl.wait(3700)

    assert tpuctl.changes("instanceGroupManagers.delete", "deleted")
    assert tpuctl.instances == []
