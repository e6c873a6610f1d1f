import json
from dataclasses import replace

import pytest

from support.stage import ME, UP_SMALL
from tpuctl import errors
from tpuctl.cloud.models import CreateRequest
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.hosts import CONFIG_KEY
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.resources import labels

pytestmark = pytest.mark.slow

ZONE = "us-central1-b"
MINE = labels.of_machine("old", labels.as_value(ME), "abcde")
ANNS = {**MINE, labels.OWNER: "ann"}


def verdicts(plan):
    return {found["kind"]: found["verdict"] for found in plan["resources"]}


def kinds(items):
    return sorted(item["kind"] for item in items)


def store(tpuctl):
    (bucket,) = tpuctl.buckets
    return tpuctl.storage().store(Location(bucket["name"]))


def abandon(tpuctl):
    """Halt the agents, which would otherwise clean up after themselves."""
    for name in [tpuctl.node, *(vm["name"] for vm in tpuctl.instances)]:
        tpuctl.sim.power_off(name)
    tpuctl.wait(2)


def end(tpuctl):
    ended = tpuctl.record.ended("its time was up", tpuctl.clock.time())
    store(tpuctl).write("cluster.json", encode(ended))


def make_node(tpuctl, name, marks=None, metadata=None):
    account, runtime = tpuctl.sim.default_service_account, "tpu-ubuntu2204-base"
    wanted = MachineSpec("tpu", "v2-8", runtime, 1, (ZONE,), 0.0, "spot")
    spec = CreateRequest(name, ZONE, wanted, account, marks or {}, metadata or {})
    tpuctl.session().cloud.tpu.creation(spec)()
    tpuctl.wait(2)


def make_twin(tpuctl, node, name, **marks):
    """A node as `node`'s cluster would have made it under this name, but with no agent."""
    tpuctl.hosts.broken.add(("tpu", 0))
    config = {**json.loads(node["metadata"][CONFIG_KEY]), "resource": name}
    make_node(tpuctl, name, node["labels"] | marks, {CONFIG_KEY: json.dumps(config)})


def test_an_empty_project_is_said_to_be_empty(tpuctl):
    assert "has no TPU" in tpuctl.ok("gc").out
    assert tpuctl.ok("gc --delete --json").json["deleted"] == []


def test_everything_is_listed_and_priced_but_what_is_not_ours_is_left_alone(tpuctl):
    sim = tpuctl.sim
    make_node(tpuctl, "handmade")
    make_node(tpuctl, "stopped")
    sim.preempt("stopped", state="STOPPED")
    spec = {"node": {"acceleratorType": "v2-32"}, "multisliceParams": {"nodeCount": 2}}
    sim.add_queued_resource("europe-west4-a", "waiting", tpu={"nodeSpec": [spec]})
    sim.add_instance_group("us-east5", "herd", targetSize=4)
    sim.add_disk(ZONE, "data", sizeGb=500)
    sim.add_disk("us-east5", "mirrored", type="diskTypes/hyperdisk-balanced-high-availability")
    sim.add_disk(ZONE, "anns", labels=ANNS)
    tpuctl.storage().create("tpuctl-lookalike", "us-central1", {})
    tpuctl.wait(700)
    sim.page_size = 1

    with tpuctl.unchanged():
        found = {r["name"]: r for r in tpuctl.ok("gc --json").json["resources"]}
        lines = tpuctl.ok("gc --delete -y").out.splitlines()

    assert {name: (r["kind"], r["state"], r["price"]) for name, r in found.items()} == {
        "handmade": ("tpu", "READY", 5.22),
        "stopped": ("tpu", "STOPPED", 0),
        "waiting": ("queued", "WAITING_FOR_RESOURCES", 0),
        "herd": ("group", "STABLE", 0),
        "data": ("disk", "UNATTACHED", 20),
        "mirrored": ("disk", "UNATTACHED", None),
        "anns": ("disk", "UNATTACHED", 0.4),
        "tpuctl-lookalike": ("bucket", "", None),
    }
    assert all(r["price_note"] for r in found.values())
    assert "$48.00/h" in found["waiting"]["price_note"]
    assert found.pop("anns")["verdict"] == "theirs"
    assert {r["verdict"] for r in found.values()} == {"foreign"}
    assert sim.calls["objects.list"] == 0
    row = ["disk", "data", ZONE, "UNATTACHED", "11m40s", "-", "$20.00/mo", "foreign"]
    assert row in [line.split()[:8] for line in lines]


def test_a_live_cluster_is_in_use_and_only_its_stray_goes(tpuctl):
    tpuctl.ok(UP_SMALL)
    cluster = tpuctl.everything
    assert set(verdicts(tpuctl.ok("gc --json").json).values()) == {"in-use"}
    make_twin(tpuctl, tpuctl.nodes[0], "stray")

    result = tpuctl.ok("gc --delete --json").json

    assert [item["name"] for item in result["deleted"]] == ["stray"]
    assert tpuctl.everything == cluster


def test_an_ended_cluster_goes_whole_and_its_logs_are_saved(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train")
    abandon(tpuctl)
    end(tpuctl)

    with tpuctl.unchanged():
        assert "its time was up" in tpuctl.ok("gc").out
        plan = tpuctl.ok("gc --delete --dry-run --json").json
        assert tpuctl.ok("gc --delete -y --json", **tpuctl.colleague()).json["deleted"] == []
    result = tpuctl.ok("gc --delete --json").json

    assert plan["dry_run"]
    assert kinds(plan["deletes"]) == kinds(result["deleted"]) == ["bucket", "tpu", "vm"]
    assert tpuctl.everything == []
    (log,) = (tpuctl.root / "home/logs/bert").rglob("worker-0.log")
    assert log.read_text() == "step 1\nstep 2\nstep 3\n"


def test_a_job_saves_before_its_slice_goes_and_then_the_bucket_is_kept(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok("run -d -- train steps=900 checkpoint=800")
    tpuctl.wait(15)
    end(tpuctl)
    tpuctl.sim.latencies["nodes.delete"] = 0

    result = tpuctl.ok("gc --delete --json").json

    assert (kinds(result["deleted"]), kinds(result["spared"])) == (["tpu"], ["bucket"])
    assert tpuctl.checkpoint()
    assert verdicts(tpuctl.ok("gc --json").json) == {"bucket": "kept"}


def test_machines_without_a_record_go_at_once_and_the_bucket_after_ten_minutes(tpuctl):
    tpuctl.ok(UP_SMALL)
    abandon(tpuctl)
    store(tpuctl).delete("cluster.json")

    assert kinds(tpuctl.ok("gc --delete --json").json["deleted"]) == ["tpu", "vm"]
    tpuctl.wait(600)
    tpuctl.fault("unreachable", "nodes.list", zone=ZONE)
    assert verdicts(tpuctl("gc --json").json) == {"bucket": "unknown"}
    assert kinds(tpuctl.ok("gc --delete --json").json["deleted"]) == ["bucket"]
    assert tpuctl.everything == []


def test_a_machine_of_an_earlier_cluster_goes_but_a_run_on_it_needs_consent(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok("run -d -- train steps=900")
    tpuctl.wait(10)
    abandon(tpuctl)
    store(tpuctl).write("cluster.json", encode(replace(tpuctl.record, id="newer", resources=())))

    with tpuctl.unchanged():
        refused = tpuctl("gc --delete")
    tpuctl.ok("gc --delete -y")

    assert (refused.code, "Run 1 is running" in refused.err) == (2, True)
    assert tpuctl.hardware == []
    assert tpuctl.record.tombstone is None


@pytest.mark.parametrize(
    ("up", "run", "verdict"),
    [("--tpu-only", False, "orphaned"), ("--tpu-only", True, "in-use"), ("", False, "in-use")],
)
def test_a_preempted_node_goes_only_if_nothing_will_replace_it(tpuctl, up, run, verdict):
    tpuctl.ok(f"{UP_SMALL} {up}")
    tpuctl.hosts.controller_hung = True
    if run:
        tpuctl.ok("run -d -- train steps=900")
    tpuctl.sim.preempt(tpuctl.node, stagger=0)

    assert verdicts(tpuctl.ok("gc --json").json)["tpu"] == verdict
    tpuctl.ok("gc --delete")
    assert bool(tpuctl.nodes) == (verdict == "in-use")


@pytest.mark.parametrize(("fault", "code"), [(403, 4), (503, 1), ("damaged", 1), ("newer", 1)])
def test_a_record_that_cannot_be_read_proves_nothing(tpuctl, fault, code):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    abandon(tpuctl)
    if fault in (403, 503):
        tpuctl.fault("error", "objects.get", status=fault, times=None)
    else:
        store(tpuctl).write("cluster.json", b"{" if fault == "damaged" else b'{"format": 99}')
    tpuctl.wait(700)

    with tpuctl.unchanged():
        listing, deletion = tpuctl("gc --json"), tpuctl("gc --delete -y")

    assert (listing.code, deletion.code) == (code, 5)
    assert verdicts(listing.json) == {"tpu": "unknown", "bucket": "unknown"}


def test_labels_alone_do_not_say_where_to_look_for_the_record(tpuctl):
    make_node(tpuctl, "bare", MINE)

    with tpuctl.unchanged():
        assert tpuctl("gc --delete -y").code == 5


@pytest.mark.parametrize(
    ("kind", "call", "status", "what", "codes"),
    [
        ("unreachable", "nodes.list", 503, "TPUs", (1, 5)),
        ("unreachable", "instances.aggregatedList", 503, "VMs", (1, 5)),
        ("unreachable", "disks.aggregatedList", 503, "disks", (1, 5)),
        ("unreachable", "instanceGroupManagers.*", 503, "instance groups", (1, 5)),
        ("error", "queuedResources.list", 403, "queued resources", (4, 5)),
    ],
)
def test_a_zone_that_was_not_read_is_not_empty(tpuctl, kind, call, status, what, codes):
    tpuctl.sim.add_disk("us-east5-a", "left", labels=MINE)
    tpuctl.fault(kind, call, zone=ZONE, status=status, times=None)

    listing, deletion = tpuctl("gc --json"), tpuctl("gc --delete")

    assert (listing.code, deletion.code) == codes
    assert [gap["zone"] for gap in listing.json["unread"]] == [ZONE]
    assert f"Could not list {what} in {ZONE}." in deletion.err
    assert tpuctl.everything == []


def test_a_zone_that_a_policy_hides_is_not_empty(tpuctl):
    hidden = {"status": 403, "message": f"Location {ZONE} is not found or access is unauthorized."}
    tpuctl.fault("error", "queuedResources.list", zone=ZONE, times=None, **hidden)

    listing = tpuctl("gc --json")

    assert [gap["zone"] for gap in listing.json["unread"]] == [ZONE]
    assert listing.code != 0


def test_a_disabled_api_is_named_and_the_others_are_still_listed(tpuctl):
    tpuctl.sim.add_disk(ZONE, "data")
    tpuctl.sim.disable_service("tpu.googleapis.com")

    result = tpuctl("gc")

    assert (result.code, "data" in result.out) == (4, True)
    assert "gcloud services enable tpu.googleapis.com" in result.err


def test_nothing_is_an_orphan_at_any_moment_of_an_up_or_a_recovery(tpuctl):
    seen = []

    def look():
        now = len(tpuctl.changes("nodes.create") + tpuctl.changes("instances.insert"))
        if now not in [count for count, _ in seen]:
            seen.append((now, tpuctl.client().plan_gc().deletes))

    tpuctl.clock.on_tick.append(look)
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=900")
    tpuctl.sim.preempt(tpuctl.node)
    tpuctl.until(lambda: len(tpuctl.changes("nodes.create", "created")) == 2)

    assert len(seen) >= 4
    assert {deletes for _, deletes in seen} == {()}


def test_a_cluster_that_comes_up_while_gc_lists_is_not_taken_for_an_orphan(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    abandon(tpuctl)
    record, bucket = tpuctl.record, store(tpuctl)
    bucket.delete("cluster.json")
    # The listing is held up by a retry, and meanwhile the record appears.
    fault = tpuctl.fault("error", "nodes.list", times=4)
    tpuctl.when(lambda: fault.fired == 4, lambda: bucket.write("cluster.json", encode(record)))

    assert verdicts(tpuctl.ok("gc --json").json) == {"tpu": "in-use", "bucket": "in-use"}


def test_what_changes_hands_after_the_plan_is_spared(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    abandon(tpuctl)
    end(tpuctl)
    tpuctl.sim.add_disk(ZONE, "left", labels=MINE)
    plan = tpuctl.client().plan_gc()
    node, name = tpuctl.nodes[0], tpuctl.node
    tpuctl.sim.vanish(name)
    make_twin(tpuctl, node, name, **{labels.OWNER: "ann"})
    tpuctl.session().cloud.compute.delete_disk(ZONE, "left")
    tpuctl.sim.add_disk(ZONE, "left", labels=ANNS)

    with tpuctl.unchanged():
        result = plan.apply(yes=True)

    assert sorted(item.kind for item in result.spared) == ["bucket", "disk", "tpu"]


def test_the_owner_is_checked_again_after_waiting_for_a_job(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok("run -d -- train steps=900")
    tpuctl.wait(10)
    abandon(tpuctl)
    end(tpuctl)
    node, name = tpuctl.nodes[0], tpuctl.node
    tpuctl.sim.latencies["nodes.create"] = 0

    def hand_over():
        tpuctl.sim.vanish(name)
        make_twin(tpuctl, node, name, **{labels.OWNER: "ann"})

    tpuctl.after(10, hand_over)
    result = tpuctl("gc --delete -y")

    assert (result.code, "do not name you" in result.err) == (5, True)
    assert tpuctl.changes("nodes.delete") == []


def test_a_bucket_that_a_new_cluster_took_after_the_plan_is_spared(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    end(tpuctl)
    tpuctl.until(lambda: not tpuctl.nodes)
    plan = tpuctl.client().plan_gc()
    tpuctl.ok(f"{UP_SMALL} --tpu-only")

    with tpuctl.unchanged():
        assert [item.kind for item in plan.apply().spared] == ["bucket"]


def test_a_refused_delete_exits_5_after_the_rest_has_gone(tpuctl):
    tpuctl.ok(UP_SMALL)
    abandon(tpuctl)
    end(tpuctl)
    tpuctl.sim.add_disk(ZONE, "left", labels=MINE)
    tpuctl.fault("error", "nodes.delete", status=403, times=None)

    result = tpuctl("gc --delete --json")

    assert result.code == 5
    assert kinds(result.json["deleted"]) == ["disk", "vm"]
    assert kinds(result.json["remaining"]) == ["bucket", "tpu"]
    tpuctl.sim.clear_faults()
    tpuctl.ok("gc --delete")
    assert tpuctl.everything == []


def test_a_disk_counts_as_deleted_only_once_it_is_seen_gone(tpuctl):
    tpuctl.sim.add_disk(ZONE, "left", labels=MINE)
    plan = tpuctl.client().plan_gc()
    tpuctl.fault("error", "disks.get", skip=1, times=None)

    with pytest.raises(errors.StillBilling, match="disk left"):
        plan.apply()


def test_ctrl_c_says_what_may_still_bill_and_deletes_no_more(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    abandon(tpuctl)
    end(tpuctl)
    tpuctl.sim.add_disk(ZONE, "left", labels=MINE)

    def interrupt():
        raise KeyboardInterrupt

    tpuctl.when(lambda: tpuctl.changes("nodes.delete"), interrupt)
    result = tpuctl("gc --delete --json")

    assert (result.code, kinds(result.json["remaining"])) == (5, ["bucket", "disk", "tpu"])
    assert "left" in tpuctl.hardware
