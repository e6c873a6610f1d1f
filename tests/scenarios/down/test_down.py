import shutil

import pytest

from support.stage import UP_SMALL
from tpuctl.protocol.bucket.store import Location


def kinds(items):
    return sorted(item["kind"] for item in items)


def test_down_leaves_nothing_and_a_second_changes_nothing(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train")

    result = tpuctl.ok("down --json").json

    assert kinds(result["deleted"]) == ["bucket", "tpu", "vm"]
    assert result["kept"] == result["remaining"] == tpuctl.everything == []
    (log,) = (tpuctl.root / "home/logs/bert").rglob("worker-0.log")
    assert log.read_text() == "step 1\nstep 2\nstep 3\n"
    with tpuctl.unchanged():
        assert tpuctl.ok("down --json").json["deleted"] == []
        assert tpuctl.ok("down -n bert").code == 0


def test_a_dry_run_deletes_nothing(tpuctl):
    tpuctl.ok(UP_SMALL)
    with tpuctl.unchanged():
        for command in ("down", "delete-tpu", "delete-vm"):
            assert "delete" in tpuctl.ok(f"{command} --dry-run").out


def test_unfetched_outputs_keep_the_bucket_until_they_are_fetched(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train")
    tpuctl.wait(15)

    result = tpuctl.ok("down")

    assert tpuctl.hardware == []
    assert "unfetched outputs of run 1" in result.out
    assert "a month" in result.out and "--purge" in result.out
    assert tpuctl.ok("status --json").json["state"] == "ended"
    with tpuctl.unchanged():
        assert kinds(tpuctl.ok("down --json").json["kept"]) == ["bucket"]

    tpuctl.ok("fetch --to here")
    assert (tpuctl.folder / "here/result.txt").read_text() == "3\n"
    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_checkpoints_go_only_with_purge_and_consent(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train checkpoint=1")
    assert "is still billing" in tpuctl("down --purge").err
    assert "checkpoints of run 1" in tpuctl.ok("down").out

    with tpuctl.unchanged():
        refused = tpuctl("down --purge")
    assert refused.code == 2 and "is still billing" not in refused.err
    tpuctl.ok("down --purge -y")

    assert tpuctl.everything == []


@pytest.mark.parametrize(("arguments", "kept"), [("", False), ("fail=0:1", True)])
def test_disposable_checkpoints_count_until_their_run_has_succeeded(tpuctl, arguments, kept):
    (tpuctl.folder / "job.yaml").write_text("run: train\nkeep_checkpoints: false\n")
    tpuctl.ok(UP_SMALL)
    tpuctl(f"run . -- checkpoint=1 {arguments}")

    tpuctl.ok("down")

    assert bool(tpuctl.buckets) == kept


@pytest.mark.parametrize("path", ["notes.txt", "reports/final.pdf", "runs/000001/logs/notes.txt"])
def test_a_file_that_the_user_put_there_keeps_the_bucket(tpuctl, path):
    bucket = tpuctl.ok(f"{UP_SMALL} --json").json["bucket"]
    tpuctl.storage().store(Location(bucket)).write(path, b"keep me")
    tpuctl.ok("run mnist")

    assert "1 file that tpuctl did not put there" in tpuctl.ok("down").out
    assert tpuctl.sim.read_object(bucket, path) == b"keep me"


def test_a_later_up_reuses_the_kept_bucket_but_not_its_unfinished_runs(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1000 checkpoint=2")
    tpuctl.ok("run -d -- train")
    tpuctl.wait(10)
    tpuctl.ok("down -y")

    tpuctl.ok("up -n bert --size v2-8")

    assert len(tpuctl.changes("buckets.insert")) == 1
    assert tpuctl.ok("run --json -- train").json["number"] == 3
    old = tpuctl.ok("logs 2 --json").json
    assert (old["state"], old["attempts"]) == ("cancelled", 0)


def test_a_live_run_needs_consent_and_gets_to_checkpoint(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1000 checkpoint=500")
    tpuctl.wait(10)

    with tpuctl.unchanged():
        refused = tpuctl("down")
    assert refused.code == 2 and "Run 1 has not finished" in refused.err

    assert "checkpoints of run 1" in tpuctl.ok("down -y").out
    assert tpuctl.hardware == []


def test_another_persons_cluster_needs_its_name_and_consent(tpuctl):
    tpuctl.ok(UP_SMALL, **tpuctl.colleague())

    with tpuctl.unchanged():
        assert "Other users have clusters: bert" in tpuctl.ok("down -y").err
        for line in ("down -n bert", UP_SMALL, "run -n bert -- train"):
            result = tpuctl(line)
            assert result.code == 2 and "belongs to ann@example.com" in result.err
    tpuctl.ok("down -n bert -y")

    assert tpuctl.everything == []


def test_with_two_clusters_down_asks_which(tpuctl):
    tpuctl.ok("create-vm -n one --zone us-central1-b")
    tpuctl.ok("create-vm -n two --zone us-central1-b")

    with tpuctl.unchanged():
        result = tpuctl("down -y")

    assert result.code == 2 and "one, two" in result.err


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "error", "call": "nodes.delete", "status": 403},
        {"kind": "error", "call": "nodes.get", "status": 503},
    ],
    ids=["refused", "blind"],
)
def test_down_says_what_may_still_bill_and_deletes_the_rest(tpuctl, fault):
    tpuctl.ok(UP_SMALL)
    node = tpuctl.node
    tpuctl.fault(**fault, times=None)

    result = tpuctl("down --json")

    assert result.code == 5 and node in result.err
    assert kinds(result.json["deleted"]) == ["vm"]
    assert kinds(result.json["remaining"]) == ["bucket", "tpu"]
    tpuctl.sim.clear_faults()
    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_down_deletes_the_hardware_when_the_bucket_refuses(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.fault("error", "objects.*", status=503, times=None)

    assert "to check for unfinished runs" in tpuctl("down").err
    result = tpuctl("down -y")

    assert result.code == 5
    assert tpuctl.hardware == []


@pytest.mark.parametrize("damage", ["deleted", "garbled"])
def test_down_finds_the_machines_by_label_when_the_record_is_lost(tpuctl, damage):
    store = tpuctl.storage().store(Location(tpuctl.ok(f"{UP_SMALL} --json").json["bucket"]))
    tpuctl.wait(2)
    store.delete("cluster.json") if damage == "deleted" else store.write("cluster.json", b"{oops")

    assert tpuctl.ok("status --json").json["state"] == "unknown"
    assert tpuctl(UP_SMALL).code == 1
    tpuctl.ok("down")

    assert tpuctl.everything == []


def test_a_zone_that_a_policy_hides_does_not_stop_a_down_without_a_record(tpuctl):
    store = tpuctl.storage().store(Location(tpuctl.ok(f"{UP_SMALL} --json").json["bucket"]))
    store.delete("cluster.json")
    hidden = {"status": 403, "message": "Location x is not found or access is unauthorized."}
    fault = tpuctl.fault("error", "queuedResources.list", zone="us-east5-a", times=None, **hidden)

    tpuctl.ok("down")

    assert fault.fired
    assert tpuctl.everything == []


def test_a_users_bucket_is_used_under_a_prefix_and_never_deleted(tpuctl):
    storage = tpuctl.storage()
    storage.create("my-data", "us-central1", {})
    storage.store(Location("my-data")).write("photos/cat.jpg", b"cat")

    result = tpuctl.ok("up -n bert --size v2-8 --bucket gs://my-data/work --json").json
    tpuctl.ok("run -- train")
    shutil.rmtree(tpuctl.root / "home")
    tpuctl.ok("down --purge -y")

    assert (result["url"], result["region"]) == ("gs://my-data/work/tpuctl/bert", "us-central1")
    assert tpuctl.everything == ["my-data"]
    assert tpuctl.objects == ["photos/cat.jpg"]
