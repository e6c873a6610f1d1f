"""Stored secrets go with their cluster, whatever happens on the way."""

import pytest

from support.secrets import VALUE, add_lookalike, names, plan, watch
from support.stage import UP_SMALL
from support.sweeps.traps import Pause, is_a
from tpuctl import errors
from tpuctl.protocol.bucket.store import Location

pytestmark = pytest.mark.slow

UP = f"{UP_SMALL} --tpu-only"


@pytest.fixture
def up(tpuctl):
    tpuctl.ok(UP)
    return tpuctl


def secrets_in(items):
    return [item["name"] for item in items if item["kind"] == "secret"]


def verdicts(stage, **who):
    found = stage.ok("gc --json", **who).json["resources"]
    return [resource["verdict"] for resource in found if resource["kind"] == "secret"]


def end_unattended(stage):
    stage.ok("extend --ttl 3m")
    stage.until(lambda: not stage.nodes)


def test_down_lists_and_removes_the_clusters_secrets_and_no_others(up):
    plan(up, {"HF_TOKEN": "", "OTHER": ""}, OTHER="another").apply()
    ours, marks = names(up), up.state["secrets"][0]["labels"]
    others = ["copy-of-ours", "mine", "tpuctl-bert-other-HF_TOKEN"]
    add_lookalike(up, others[0], marks)
    up.sim.setup.add_secret(others[1], VALUE)
    add_lookalike(up, others[2], marks | {"tpuctl-id": "other"})
    up.sim.page_size = 1

    assert secrets_in(up.ok("down --dry-run --json").json["deletes"]) == ours
    assert secrets_in(up.ok("down --json").json["deleted"]) == ours
    assert sorted(up.everything) == others


def test_a_cluster_without_secrets_never_calls_secret_manager(tpuctl):
    calls = watch(tpuctl)

    for line in (UP, "run -- train", "down", "down"):
        tpuctl.ok(line)
    tpuctl.fault("error", "nodes.create", status=400)

    assert tpuctl(UP).code != 0
    assert calls == []


def test_secrets_stay_until_the_last_part_goes(tpuctl):
    tpuctl.ok(UP_SMALL)
    plan(tpuctl).apply()

    tpuctl.ok("delete-tpu")
    assert len(names(tpuctl)) == 1
    tpuctl.ok("delete-vm")
    assert tpuctl.everything == []


@pytest.mark.parametrize(
    ("call", "status"), [("secretmanager.secrets.list", 403), ("secretmanager.secrets.delete", 503)]
)
def test_down_exits_5_and_keeps_the_record_while_a_secret_may_remain(up, call, status):
    plan(up).apply()
    up.fault("error", call, status=status, times=None)

    stuck = up("down --json")

    assert (stuck.code, up.nodes) == (5, [])
    assert len(secrets_in(stuck.json["remaining"])) == 1
    assert up.record.has_secrets
    up.sim.clear_faults()
    up.ok("down")
    assert up.everything == []


@pytest.mark.parametrize("case", ["lost", "lost with the slice", "damaged with the slice"])
def test_they_are_found_without_a_record(up, case):
    plan(up).apply()
    if "slice" in case:
        up.sim.vanish(up.node)
    up.lose_record()
    if "damaged" in case:
        up.storage().store(Location(up.buckets[0]["name"])).write("cluster.json", b"{")

    up.ok("down -y")

    assert up.everything == []


def test_a_secret_stored_after_down_made_its_plan_goes_too(up):
    down = up.client().plan_down("bert")
    plan(up).apply()

    down.apply()

    assert up.everything == []


def ending(suffix):
    return lambda request: request.method == "POST" and request.target.endswith(suffix)


@pytest.mark.parametrize(
    "moment",
    [is_a("cluster.json"), ending("-HF_TOKEN"), ending(":setIamPolicy"), ending(":addVersion")],
    ids=["record", "create", "grant", "value"],
)
def test_a_down_at_any_point_of_storing_leaves_nothing(up, moment):
    planned = plan(up)
    up.traps["user"] = Pause(moment, meanwhile=lambda: up.ok("down"))

    with pytest.raises(errors.NoCluster):
        planned.apply()

    assert up.everything == []
    assert up.changes("secretmanager.secrets.addVersion") == []


def test_after_an_unattended_end_none_is_added_and_the_next_up_clears_them(up):
    plan(up).apply()
    late = plan(up, {"OTHER": ""}, OTHER="another")
    end_unattended(up)

    with pytest.raises(errors.NoCluster), up.unchanged():
        late.apply()
    assert len(names(up)) == 1
    up.ok(UP)
    assert names(up) == []


def test_gc_deletes_only_your_own_and_only_once_their_cluster_has_ended(up):
    plan(up).apply()
    up.sim.setup.add_secret("mine", VALUE)
    ann = up.colleague()
    assert verdicts(up) == ["in-use"]
    end_unattended(up)

    assert (verdicts(up), verdicts(up, **ann)) == (["orphaned"], ["theirs"])
    assert up.ok("gc --delete --json", **ann).json["deleted"] == []
    assert len(secrets_in(up.ok("gc --delete --json").json["deleted"])) == 1
    assert up.everything == ["mine"]


def test_a_refused_listing_is_a_gap_only_for_someone_who_stored_secrets(up):
    planned = plan(up)
    up.fault("error", "secretmanager.secrets.list", status=403, times=None)
    assert up("gc").code == 0

    planned.apply()

    assert up("gc").code == 4
