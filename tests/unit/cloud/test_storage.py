"""Buckets and their objects."""

import json
import re
import threading

import pytest

from tpuctl import errors
from tpuctl.protocol.bucket.store import Location, PreconditionFailed
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.resources import bucket
from tpuctl.sim.faults import Fault

RECORD = ClusterRecord("a", "id", "p", "me", "us-central1", 0.0, "")
SHELF = Location("shelf", "team/")
ROLE, MEMBER = "roles/storage.objectAdmin", "serviceAccount:hosts@example.com"


@pytest.fixture
def store(simulated):
    simulated.storage.create("shelf", "us-central1", {})
    return simulated.storage.store(SHELF)


def test_a_bucket_is_regional_private_and_keeps_nothing_deleted(cloud, script):
    script.answer({"name": "shelf"})

    cloud.storage.create("shelf", "us-central1", {"tpuctl-cluster": "bert"})

    body = json.loads(script.seen[0].body)
    assert script.seen[0].query["project"] == "my-project"
    assert (body["location"], body["storageClass"]) == ("us-central1", "STANDARD")
    assert body["labels"] == {"tpuctl-cluster": "bert"}
    assert body["iamConfiguration"]["uniformBucketLevelAccess"] == {"enabled": True}
    assert body["iamConfiguration"]["publicAccessPrevention"] == "enforced"
    assert int(body["softDeletePolicy"]["retentionDurationSeconds"]) == 0


@pytest.mark.parametrize(
    ("location", "placed", "regions"),
    [
        ("US-EAST5", [], ("us-east5",)),
        ("US", [], ()),
        ("NAM4", [], ("us-central1", "us-east1")),
        ("US", ["US-EAST5", "US-WEST1"], ("us-east5", "us-west1")),
    ],
)
def test_a_bucket_knows_the_regions_that_read_it_free(cloud, script, location, placed, regions):
    script.answer(
        {
            "name": "shelf",
            "location": location,
            "timeCreated": "2026-01-01T00:00:00.000Z",
            "customPlacementConfig": {"dataLocations": placed},
        }
    )

    assert cloud.storage.get("shelf").regions == regions


def test_a_grant_keeps_conditional_bindings_and_outlasts_a_rival_change(cloud, script):
    binding = {"role": ROLE, "members": [MEMBER], "condition": {"expression": "false"}}
    policy = {"version": 3, "etag": "CAE=", "bindings": [binding]}
    script.answer(policy, (412, {"error": {"message": "Precondition Failed"}}), policy)

    cloud.storage.grant("shelf", MEMBER, ROLE)

    written = json.loads(script.seen[-1].body)
    assert [seen.method for seen in script.seen] == ["GET", "PUT", "GET", "PUT"]
    assert (written["version"], written["etag"]) == (3, "CAE=")
    assert written["bindings"] == [binding, {"role": ROLE, "members": [MEMBER]}]


def test_a_grant_that_is_there_is_not_written_again(cloud, script):
    script.answer({"bindings": [{"role": ROLE, "members": [MEMBER]}]})

    cloud.storage.grant("shelf", MEMBER, ROLE)

    assert [seen.method for seen in script.seen] == ["GET"]


def test_a_write_on_an_old_generation_is_stale(store, clock):
    first = store.write("record.json", b"1", expect=0, note="one")
    clock.sleep(2)

    with pytest.raises(PreconditionFailed):
        store.write("record.json", b"2", expect=first + 1)

    assert [(e.path, e.generation, e.note) for e in store.entries("")] == [
        ("record.json", first, "one")
    ]


def test_a_write_whose_reply_is_lost_is_not_taken_for_a_rivals(store, sim):
    fault = sim.inject(Fault("lost-reply", "objects.insert"))

    generation = store.write("lease", b"mine", expect=0)

    assert fault.fired
    assert store.read("lease").generation == generation


def test_two_quick_writes_wait_out_the_limit_of_one_a_second(store):
    store.write("a", b"1")
    store.write("a", b"2")

    assert store.read("a").data == b"2"


def test_a_failed_download_leaves_the_old_file_and_nothing_else(store, tmp_path):
    (tmp_path / "model").write_text("old")

    with pytest.raises(errors.NotFound):
        store.download("missing", tmp_path / "model")

    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("model", "old")]


def test_a_file_with_the_longest_name_is_downloaded(store, tmp_path):
    name = "é" * 127
    store.write(name, b"data")

    store.download(name, tmp_path / name)

    assert (tmp_path / name).read_bytes() == b"data"


def test_a_bucket_with_objects_is_not_deleted(simulated, store):
    store.write("a", b"1")

    with pytest.raises(errors.Conflict):
        simulated.storage.delete("shelf")


def test_our_own_bucket_is_adopted_when_the_reply_is_lost(simulated, sim):
    sim.inject(Fault("lost-reply", "buckets.insert"))

    bucket.create(simulated, Location("tpuctl-a"), RECORD, {})

    assert simulated.storage.get("tpuctl-a").labels == {"tpuctl-cluster": "a", "tpuctl-owner": "me"}


def test_a_strangers_bucket_is_not_adopted(simulated, sim):
    sim.add_foreign_bucket("tpuctl-a")

    with pytest.raises(errors.Conflict, match=re.escape("Pick another --name")):
        bucket.create(simulated, Location("tpuctl-a"), RECORD, {})


def test_a_missing_object_sets_off_no_request_in_the_background(store, monkeypatch):
    mine, started = threading.current_thread(), []
    start = threading.Thread.start

    def noting(thread):
        if threading.current_thread() is mine:
            started.append(thread.name)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", noting)

    assert store.read("absent.json") is None
    assert started == []
